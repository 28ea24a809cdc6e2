package jail

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func TestSeccompFilter(t *testing.T) {
	vm, err := bpf.NewVM(seccompFilter(abis()))
	if err != nil {
		t.Fatal(err)
	}
	check := func(name string, want unix.Errno, arch, number, arg0, arg1 uint32) {
		t.Helper()
		data := make([]byte, 64) // the VM loads big-endian words, where the kernel loads native ones
		for offset, word := range map[int]uint32{offsetArch: arch, offsetNumber: number, offsetArg0: arg0, offsetArg1: arg1} {
			binary.BigEndian.PutUint32(data[offset:], word)
		}
		result := unix.SECCOMP_RET_ALLOW
		if want != 0 {
			result = unix.SECCOMP_RET_ERRNO | int(want)
		}
		if got, err := vm.Run(data); got != result || err != nil {
			t.Errorf("%s on %#x: got %#x, %v; want %#x", name, arch, got, err, result)
		}
	}
	for _, a := range abis() {
		check("read", 0, a.arch, 3, unix.AF_VSOCK, unix.TIOCSTI)
		check("an internet socket", 0, a.arch, a.socket, unix.AF_INET, 0)
		check("a vsock", unix.EAFNOSUPPORT, a.arch, a.socket, unix.AF_VSOCK, 0)
		check("the window's size", 0, a.arch, a.ioctl, 0, unix.TIOCGWINSZ)
		check("typing", unix.EPERM, a.arch, a.ioctl, 0, unix.TIOCSTI)
		check("pasting", unix.EPERM, a.arch, a.ioctl, 0, unix.TIOCLINUX)
		check("io_uring", unix.ENOSYS, a.arch, unix.SYS_IO_URING_SETUP, 0, 0)
		check("request_key", unix.ENOSYS, a.arch, a.requestKey, 0, 0)
		check("an x32 call", unix.ENOSYS, a.arch, x32Bit|a.socket, unix.AF_VSOCK, 0)
		if a.socketcall != 0 {
			check("socket by socketcall", unix.ENOSYS, a.arch, a.socketcall, socketcallSocket, 0)
			check("connect by socketcall", 0, a.arch, a.socketcall, 3, 0)
		}
	}
	check("another architecture", unix.ENOSYS, unix.AUDIT_ARCH_S390X, 3, 0, 0)
}

func TestEnvironment(t *testing.T) {
	e := Environment{
		Set:          []string{"KEY=stand-in", "SSL_CERT_FILE=/bundle"},
		Placeholders: map[string]string{"long-secret": "stand-in", "1": "one"},
	}
	got := e.Apply([]string{
		"KEY=long-secret", "COPY=Bearer long-secret", "PIN=1", "SHLVL=10", "SSL_CERT_FILE=/old", "PROXY=kept",
		"HTTPS_PROXY=http://u:p@proxy", "no_proxy=x", "npm_config_proxy=x", "POSTERN_TOKEN=t",
	})
	want := []string{"COPY=Bearer stand-in", "PIN=one", "SHLVL=10", "PROXY=kept", "KEY=stand-in", "SSL_CERT_FILE=/bundle"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestResolvConfKeepsAllButServers(t *testing.T) {
	got := sandboxResolvConf("# stub\r\nnameserver 127.0.0.53\r\n\r\n  search\ta.test  b.test\r\noptions ndots:5 edns0")
	if want := "nameserver 192.0.0.1\nsearch a.test b.test\noptions ndots:5 edns0\n"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestHostsKeepsOnlyWhatIsLocal(t *testing.T) {
	const local = "# comment\n\n127.0.0.1 localhost\n::1 localhost\n0.0.0.0 ads.test\n"
	got := sandboxHosts("\ufeff10.20.0.4 wiki\r\n"+local+" 10.20.0.5\tdb.corp # box\r198.51.100.10 box.corp box", "Box")
	if want := local + "127.0.1.1 box.corp box"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestSocketPaths(t *testing.T) {
	got := socketPaths(`Num       RefCount Protocol Flags    Type St Inode Path
0000000000000000: 00000002 00000000 00010000 0001 01   812 /tmp/with space/s
0000000000000000: 00000003 00000000 00000000 0001 03 20813 /tmp/with space/s
0000000000000000: 00000002 00000000 00010000 0001 01 20814 @abstract /name
0000000000000000: 00000002 00000000 00010000 0001 01 20815 relative
0000000000000000: 00000003 00000000 00000000 0001 03 20816
`)
	if diff := cmp.Diff([]string{"/tmp/with space/s"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestParseMounts(t *testing.T) {
	got := parseMounts("36 35 98:0 /run/a.sock /mnt/a\\040b rw master:1 - tmpfs none rw\n")
	if len(got) != 1 || got[0] != (mountEntry{root: "/run/a.sock", point: "/mnt/a b", kind: "tmpfs"}) {
		t.Errorf("got %+v", got)
	}
}

func TestSSHIncludes(t *testing.T) {
	dir := t.TempDir()
	want := []string{filepath.Join(dir, "a.conf"), filepath.Join(dir, "b"), filepath.Join(dir, "c")}
	for _, path := range want {
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got := sshIncludes("# Include c\nInclude "+dir+"/*.conf missing\n\n  include=\"b\" c\r\nHost b\n", dir)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
