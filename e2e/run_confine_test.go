package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/jail"
	"github.com/postern-sh/postern/internal/lab"
)

func hasLandlock() bool { return jail.LandlockABI() >= jail.LandlockSockets }

// eachConfinement runs a test as each user, with Landlock where the kernel has it, and without.
func eachConfinement(t *testing.T, test func(t *testing.T, u lab.User, landlock bool, flags ...string)) {
	eachUser(t, func(t *testing.T, u lab.User) {
		t.Run("default", func(t *testing.T) { test(t, u, hasLandlock()) })
		t.Run("nested", func(t *testing.T) { test(t, u, false, "--nested") })
	})
}

// listenUnix makes a socket that every user may connect to.
func listenUnix(t *testing.T, path string) string {
	t.Helper()
	l, err := net.Listen("unix", path)
	lab.Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	if path[0] != '@' {
		lab.Must(t, os.Chmod(path, 0o777))
	}
	return path
}

func TestUnixSocketsOutsideAndInside(t *testing.T) {
	if paths, ok := lab.Child(); ok {
		listenUnix(t, paths[0])
		for _, path := range paths {
			if _, err := net.Dial("unix", path); err == nil {
				fmt.Printf("reached <%s>\n", path)
			}
		}
		return
	}
	self := lab.Self(t)
	eachConfinement(t, func(t *testing.T, u lab.User, landlock bool, flags ...string) {
		dir := lab.TempDir(t)
		inRun := func() string { return listenUnix(t, "/run/"+lab.Unique("socket")) }
		named := []string{inRun(), listenUnix(t, dir+"/named")}
		outside := []string{
			inRun(), listenUnix(t, u.Runtime+"/"+lab.Unique("bus")), listenUnix(t, dir+"/with space"),
			listenUnix(t, "@"+lab.Unique("abstract")), dir + "/renamed",
		}
		lab.Must(t, os.Rename(listenUnix(t, dir+"/temporary"), dir+"/renamed"))
		s := u.Sandbox(t, append(flags, "--socket", named[0], "--socket", named[1])...)
		outside = append(outside, inRun(), listenUnix(t, u.Runtime+"/"+lab.Unique("later")))
		if landlock {
			outside = append(outside, listenUnix(t, dir+"/later"))
		}

		paths := slices.Concat([]string{dir + "/inside"}, named, outside)
		inside, unconfined := s.Run(slices.Concat(self, paths)...).OK(t), u.Run(t, slices.Concat(self, paths)...).OK(t)
		for _, path := range paths {
			reached := "reached <" + path + ">"
			if strings.Contains(inside, reached) == slices.Contains(outside, path) || !strings.Contains(unconfined, reached) {
				t.Errorf("%s:\ninside: %s\nunconfined: %s", path, inside, unconfined)
			}
		}
	})
}

func TestOtherWaysOutAreClosed(t *testing.T) {
	if _, ok := lab.Child(); ok {
		if _, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0); !errors.Is(err, unix.EAFNOSUPPORT) {
			t.Errorf("vsock: %v", err)
		}
		if _, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 0, 0, 0); errno != unix.ENOSYS {
			t.Errorf("io_uring: %v", errno)
		}
		// Unfiltered, this would be ENOTTY. The kernel ignores the request's high bits.
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, 0, unix.TIOCSTI|1<<32, 0); errno != unix.EPERM {
			t.Errorf("TIOCSTI: %v", errno)
		}
		return
	}
	self := lab.Self(t)
	eachConfinement(t, func(t *testing.T, u lab.User, _ bool, flags ...string) {
		u.Run(t, slices.Concat([]string{"postern", "run"}, flags, self)...).OK(t)

		// Each line prints only if something that must fail succeeds.
		const script = `ls /proc/$$/fd; exec 2>/dev/null
			grep -l 'postern[^a]run' /proc/[0-9]*/cmdline | grep -v "/$$/"
			for way in root/ cwd/ fd/3; do ls /proc/1/$way; done
			for mount in /run /proc /etc/resolv.conf; do umount -l $mount && echo unmounted $mount; done
			for file in /proc/sys/kernel/core_pattern /proc/sysrq-trigger /sys/kernel; do [ -w $file ] && echo writable $file; done
			mount -o remount,bind,rw /proc/sys && echo remounted
			ip link set eth0 down && echo changed the link
			true`
		cmd := u.Command(runShell(script, flags...)...)
		inherited, err := os.Open(lab.File(t, "inherited", ""))
		lab.Must(t, err)
		defer inherited.Close()
		cmd.ExtraFiles = []*os.File{inherited, nil, inherited}
		if got := u.Launch(t, cmd).Wait().OK(t); got != "0\n1\n2\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestPosternsOwnFilesAreOutOfReach(t *testing.T) {
	eachConfinement(t, func(t *testing.T, u lab.User, _ bool, flags ...string) {
		u = u.Fresh(t)
		s := u.Sandbox(t, flags...)
		u.Sandbox(t) // a later run, with sockets of its own
		state := filepath.Join(u.Home, ".local/state/postern")
		lab.Must(t, errors.Join(os.MkdirAll(state, 0o700), os.WriteFile(state+"/made-later", nil, 0o644)))

		const list = `find "$HOME" "$XDG_RUNTIME_DIR" \( -type f -o -type s \) -path '*/postern/*' | sort`
		before := u.Run(t, "sh", "-c", list).OK(t)
		if !strings.Contains(before, "ca.pem") || !strings.Contains(before, "bundle.pem") {
			t.Fatalf("outside there is only:\n%s", before)
		}
		got := s.Run("sh", "-c", list+` | grep -vF "$(dirname "$SSL_CERT_FILE")/"; exec 2>/dev/null
			for dir in .local .local/share .local/share/postern .local/state .cache; do mv $dir $dir.moved && echo moved $dir; done
			for dir in .local/share .local/state .cache "$XDG_RUNTIME_DIR"; do touch $dir/postern/planted; done
			[ -s "$SSL_CERT_FILE" ] || echo no bundle
			[ -w "$SSL_CERT_FILE" ] && echo the bundle is writable
			true`).OK(t)
		if after := u.Run(t, "sh", "-c", list).OK(t); got != "" || after != before {
			t.Errorf("inside: %s\nbefore:\n%s\nafter:\n%s", got, before, after)
		}
	})
}

// A command can take the user's own rights from a directory, and give them back in a later run.
func TestALockedDirectoryUncoversNoKey(t *testing.T) {
	t.Parallel()
	parent := lab.TempDir(t)
	lab.Must(t, lab.Plain.Own(parent))
	other := lab.Plain.Serve(t, "--state", parent+"/above/state")
	other.Postern.Stop()
	u := other.User.With("XDG_DATA_HOME=" + parent + "/data")
	u.Run(t, "sh", "-c", "cp "+parent+"/above/state/key .local/state/postern/").OK(t)
	for above, key := range map[string]string{
		parent + "/above": "/state/key", u.Home + "/.local/state": "/postern/key", parent + "/data": "/postern/ca.pem",
	} {
		u.Run(t, runShell("chmod 0 "+above)...).OK(t)
		script := runShell("chmod 700 " + above + "; cat " + above + key + "; true")
		if got := u.Run(t, script...); got.Code != jail.StatusFailed || got.Stdout != "" || !strings.Contains(got.Stderr, above) {
			t.Errorf("with %s locked: %+v", above, got)
		}
		lab.Must(t, os.Chmod(above, 0o700))
		if got := u.Run(t, script...).OK(t); got != "" {
			t.Errorf("inside: %q", got)
		}
	}
	if lab.RealRoot() { // as after su, with root's variables
		closed := lab.TempDir(t)
		lab.Must(t, os.Chmod(closed, 0o700))
		u.With("XDG_CACHE_HOME="+closed).Run(t, runShell("true")...).OK(t)
	}
}

func TestAPlainUsersCommandHasNoCapabilities(t *testing.T) {
	t.Parallel()
	const none = "0000000000000000\n"
	script := `grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status | cut -f2`
	if got := lab.Plain.Run(t, runShell(script)...).OK(t); got != strings.Repeat(none, 4) {
		t.Errorf("got %q", got)
	}
}

func TestKeysUnderOtherSettingsAndAProxyPasswordAreHidden(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		u = u.Fresh(t)
		u.Run(t, "postern", "ca").OK(t)
		config := lab.File(t, "config.yaml", "upstream_proxy: http://user:password@"+lab.NewHost(t).AddrPort(3128)+"\n")
		script := "cat .local/share/postern/* " + config + "; true"
		if got := u.Run(t, "sh", "-c", script).OK(t); !strings.Contains(got, "PRIVATE KEY") || !strings.Contains(got, "password") {
			t.Fatalf("outside: %q", got)
		}
		if got := u.With("XDG_DATA_HOME="+u.Home+"/other").Run(t, runShell(script, "--config", config)...).OK(t); got != "" {
			t.Errorf("inside: %q", got)
		}
	})
}

func TestEverydayFileWorkIsUnhindered(t *testing.T) {
	eachConfinement(t, func(t *testing.T, u lab.User, _ bool, flags ...string) {
		lab.Need(t, "python3")
		// mv would hide a failed rename by copying.
		u.Fresh(t).Run(t, runShell(`mkdir a b && touch a/file && ln a/file .cache/link &&
			python3 -c 'import os; os.rename("a/file", "b/file"); os.rename("b", ".local/share/b")' &&
			touch "$XDG_RUNTIME_DIR/file" /run/lock/file`, flags...)...).OK(t)
	})
}

func TestProgramsAndWorkUnderRunStayVisible(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		u = u.Fresh(t)
		got := u.Run(t, "sh", "-c", `cd "$XDG_RUNTIME_DIR" && mkdir -p version/bin work && ln -s version current && touch work/file &&
			echo 'ls; ls ..' > version/bin/tool && chmod +x version/bin/tool && touch unrelated &&
			cd work && PATH=$XDG_RUNTIME_DIR/current/bin:$PATH postern run -- tool`).OK(t)
		u.Run(t, "sh", "-c", `ln -s "$XDG_DATA_HOME" "$XDG_RUNTIME_DIR/data" &&
			PATH=$XDG_RUNTIME_DIR/data:$PATH postern run -- sh -c 'cd "$XDG_RUNTIME_DIR/data/postern" && [ ! -e ca.pem ]'`).OK(t)
		if !strings.HasPrefix(got, "file\n") || strings.Contains(got, "unrelated") {
			t.Errorf("got %q", got)
		}
	})
}

func TestSSHAcceptsRootsConfiguration(t *testing.T) {
	t.Parallel()
	lab.Need(t, "ssh")
	lab.NeedRoot(t)
	dir, nested := lab.TempDir(t), lab.File(t, "nested.conf", "Port 2222\n")
	lab.Must(t, errors.Join(
		os.WriteFile(dir+"/ssh_config", []byte("Include /etc/ssh/*.conf\n"), 0o644),
		os.Symlink(lab.File(t, "first.conf", "Include "+nested+"\n"), dir+"/first.conf")))
	// Real root must make the mount, for its files to be root's when Postern looks at them.
	asPlain := []string{"setpriv", "--reuid", "plain", "--regid", "plain", "--clear-groups", "env", "-i", "PATH=" + os.Getenv("PATH"), "HOME=" + lab.Plain.Home, "XDG_RUNTIME_DIR=" + lab.Plain.Runtime}
	argv := slices.Concat([]string{"env", "-C", "/"}, asPlain, runShell("ssh -G example.com"))
	if got := lab.Root.Run(t, afterMounts(lab.Root, "mount --bind "+dir+" /etc/ssh", argv...)...).OK(t); !strings.Contains(got, "\nport 2222\n") {
		t.Errorf("got %q", got)
	}
}

func TestRootCanChownAndUseApt(t *testing.T) {
	t.Parallel()
	lab.Need(t, "apt-get")
	lab.NeedRoot(t)
	h := lab.NewHost(t).Web(nil)
	for _, flags := range [][]string{{"--allow", h.Name}, {"--allow", h.Name, "--nested"}} {
		dir := lab.TempDir(t)
		// apt fetches as the user _apt, and says so if it cannot.
		result := lab.Root.Run(t, runShell(`cd `+dir+` && touch file && chown 1234:5678 file && stat -c %u:%g file &&
			/usr/lib/apt/apt-helper -qq -o Acquire::http::Proxy=DIRECT -o Acquire::EnableSrvRecords=false download-file http://`+h.Name+`/ $PWD/fetched && cat fetched`, flags...)...)
		if result.OK(t) != "1234:5678\n"+h.Greeting() || result.Stderr != "" {
			t.Error(result)
		}
	}
}

func TestNestedLetsACommandRunBubblewrap(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bwrap", "curl")
	h := lab.NewHost(t).Web(nil)
	bwrap, curl := "bwrap --ro-bind / / --dev /dev --unshare-pid --proc /proc ", "curl -s https://"+h.Name
	if got := lab.Plain.Run(t, runShell(bwrap+curl, "--nested", "--allow", h.Name)...).OK(t); got != h.Greeting() {
		t.Errorf("bubblewrap inside: %q", got)
	}
	around := bwrap + "--tmpfs $HOME --tmpfs $XDG_RUNTIME_DIR postern run --allow " + h.Name + " -- " + curl
	if got := lab.Plain.Run(t, "sh", "-c", around).OK(t); got != h.Greeting() {
		t.Errorf("bubblewrap around: %q", got)
	}
}
