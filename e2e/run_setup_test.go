package e2e

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

// afterMounts is the command line that runs a script of mounts in a mount namespace of its own, and
// then argv there as u.
func afterMounts(u lab.User, script string, argv ...string) []string {
	script += ` && exec "$@"`
	if u.ID == 0 {
		return slices.Concat([]string{"unshare", "-m", "sh", "-c", script, "sh"}, argv)
	}
	id := strconv.Itoa(u.ID)
	return slices.Concat([]string{"unshare", "-Urm", "sh", "-c", script, "sh", "unshare", "--map-user", id, "--map-group", id}, argv)
}

// failing is the command line that runs argv with a system call made to fail, as "call:error=ERRNO".
func failing(fault string, argv ...string) []string {
	call, _, _ := strings.Cut(fault, ":")
	return slices.Concat([]string{"strace", "-f", "--seccomp-bpf", "-qq", "-o", os.DevNull, "-e", "trace=" + call, "-e", "inject=" + fault}, argv)
}

func wantNoStart(t *testing.T, result lab.Result, texts ...string) {
	t.Helper()
	if result.Code != 125 || result.Stdout != "" || !strings.HasPrefix(result.Stderr, "postern: ") {
		t.Errorf("want exit 125 with a message, and no command: %v", result)
	}
	for _, text := range texts {
		if !strings.Contains(result.Stderr, text) {
			t.Errorf("want %q in: %v", text, result)
		}
	}
}

func TestAFailedSetUpStepStopsTheCommand(t *testing.T) {
	lab.Need(t, "strace")
	eachUser(t, func(t *testing.T, u lab.User) {
		faults := map[string]string{
			"close_range:error=ENOSYS":    "Linux 5.12",
			"socketpair:error=EMFILE":     "socket pair",
			"unshare:error=ENOMEM":        "namespace",
			"sendto:error=EOPNOTSUPP":     "not supported",
			"setns:error=EIO":             "link",
			"listen:error=EIO":            "input/output",
			"mount:error=EIO:when=1":      "/proc",
			"mount:error=EIO:when=2":      "hide /run",
			"seccomp:error=EIO":           "filter",
			"open_tree:error=EIO":         "input/output",
			"move_mount:error=EIO:when=3": "input/output",
			"mount_setattr:error=EIO":     "input/output",
			"chdir:error=EIO":             "chdir",
		}
		if hasLandlock() {
			faults["landlock_add_rule:error=EIO"], faults["landlock_restrict_self:error=EIO"] = "Landlock", "Landlock"
		}
		for fault, text := range faults {
			wantNoStart(t, u.Run(t, failing(fault, runShell("echo ran")...)...), text)
		}
	})
}

// Each limit lets the namespaces before it be made: a user namespace for init and one for the
// command, a network for the sandbox and one for the gateway, and so on.
func TestANamespaceLimitStopsTheCommand(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"user=0", "user=1", "net=0", "net=1", "mnt=0", "mnt=1", "pid=0"} {
		kind, n, _ := strings.Cut(limit, "=")
		script := "echo " + n + " > /proc/sys/user/max_" + kind + `_namespaces && exec "$@"`
		result := lab.Root.Run(t, append([]string{"unshare", "-Ur", "sh", "-c", script, "sh"}, runShell("echo ran")...)...)
		wantNoStart(t, result, "user.max_"+kind+"_namespaces")
	}
}

// Under Ubuntu's restriction the user namespace is made, and then nothing is permitted in it.
func TestAppArmorIsNamedWithItsRemedy(t *testing.T) {
	t.Parallel()
	lab.Need(t, "strace")
	const restrict = "mount -t tmpfs none /proc/sys/kernel && echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	for _, argv := range [][]string{runShell("echo ran"), {"postern", "doctor"}} {
		result := lab.Plain.Run(t, afterMounts(lab.Plain, restrict, failing("unshare:error=EPERM", argv...)...)...)
		for _, text := range []string{"AppArmor", "userns,", "apparmor_parser -r", lab.Binary()} {
			if result.Code == 0 || strings.Contains(result.Stdout, "ran\n") || !strings.Contains(result.Stdout+result.Stderr, text) {
				t.Errorf("want a failure with %q: %v", text, result)
			}
		}
	}
}

func TestResolvConfInEveryForm(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h, node := lab.NewHost(t), lab.NewNode(t)
		go forwardDNS(node.ListenUDP(t, "127.0.0.53:53"))
		settings := "search " + h.Domain + "\noptions ndots:2\n"
		direct, stub := "nameserver "+lab.DNSAddr.String()+"\n"+settings, "nameserver 127.0.0.53\n"+settings
		inRun := filepath.Join(u.Runtime, lab.Unique("stub-resolv.conf"))
		lab.Must(t, os.WriteFile(inRun, []byte(stub), 0o644))

		for form, create := range map[string]func(path string) error{
			"a file":              func(path string) error { return os.WriteFile(path, []byte(direct), 0o644) },
			"a symlink":           func(path string) error { return os.Symlink(lab.File(t, "resolv.conf", direct), path) },
			"a loopback stub":     func(path string) error { return os.WriteFile(path, []byte(stub), 0o644) },
			"a symlink into /run": func(path string) error { return os.Symlink(".."+inRun, path) },
		} {
			etc := lab.TempDir(t)
			lab.Must(t, create(filepath.Join(etc, "resolv.conf")))
			// Other tests' mounts were copied into this namespace too, and vanish as those end.
			script := `state() { grep -e ' /etc' -e ' /run ' -e resolv /proc/self/mountinfo; cat /etc/resolv.conf; ls -l /etc; }; before=$(state)
				postern run --allow ` + h.Name + ` -- sh -c 'cat /etc/resolv.conf; getent ahostsv4 www; echo >> /etc/resolv.conf'
				[ "$before" = "$(state)" ]`
			got := u.In(node).Run(t, afterMounts(u, "mount --bind "+etc+" /etc", "sh", "-c", script)...).OK(t)
			if !strings.HasPrefix(got, "nameserver 192.0.0.1\n"+settings+h.Addr.String()) {
				t.Errorf("%s: got %q", form, got)
			}
		}
		wantNoStart(t, u.Run(t, afterMounts(u, "mount --bind "+lab.TempDir(t)+" /etc", runShell("echo ran")...)...), "touch /etc/resolv.conf")
	})
}

// forwardDNS is a stub resolver, until its socket is closed.
func forwardDNS(stub *net.UDPConn) {
	message := make([]byte, 4096)
	for {
		n, client, err := stub.ReadFrom(message)
		if err != nil {
			return
		}
		upstream, err := lab.Node.Dial("udp", net.JoinHostPort(lab.DNSAddr.String(), "53"))
		if err != nil {
			return
		}
		_, _ = upstream.Write(message[:n])
		n, _ = upstream.Read(message)
		_, _ = stub.WriteTo(message[:n], client)
		_ = upstream.Close()
	}
}
