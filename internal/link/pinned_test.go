package link

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/lab/skip"
)

// pinDir returns a directory whose pins go when the test ends.
func pinDir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		skip.Lacks(t, "root: "+err.Error())
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func emptyNamespace(t *testing.T, path string) string {
	t.Helper()
	if err := InNewNamespace(func() error { return pin(path) }); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustCreate(t testing.TB, o Options) *Link {
	t.Helper()
	l, err := Create(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { release(l) })
	return l
}

// release closes what the death of a node would.
func release(l *Link) {
	l.Sockets.Close()
	l.Close()
}

func assertRemoved(t *testing.T, dir string) {
	t.Helper()
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	if _, err := os.Stat(dir); err == nil || strings.Contains(string(mounts), dir) {
		t.Errorf("something is left of %s", dir)
	}
}

func TestLinksOutliveTheirNode(t *testing.T) {
	root := pinDir(t)
	for name, o := range map[string]Options{
		"new":      {},
		"borrowed": {Netns: emptyNamespace(t, root+"/container")},
		"pod":      {Netns: emptyNamespace(t, root+"/pause"), Interface: "net1", Address: netip.MustParsePrefix("10.244.0.7/24")},
	} {
		t.Run(name, func(t *testing.T) {
			o.Dir = filepath.Join(root, name)
			release(mustCreate(t, o))
			l, err := Reopen(o.Dir)
			if err != nil {
				t.Fatal(err)
			}
			sandbox, err := openNetns(l.NamespacePath)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = unix.Close(sandbox) }()
			sendFrom(t, sandbox, "tcp", "198.51.100.7:443")
			awaitReadable(t, l.Sockets.TCP)

			fds, err := l.Inside.Sockets(unix.AF_INET, unix.SOCK_STREAM, MaxBatch+1)
			if err != nil || len(fds) != MaxBatch {
				t.Errorf("%d sockets inside: %v", len(fds), err)
			}
			for _, fd := range fds {
				if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: l.Address.Addr().As4()}); err != nil {
					t.Errorf("a socket is not inside: %v", err)
				}
				_ = unix.Close(fd)
			}

			release(l)
			if _, err := l.Inside.Sockets(unix.AF_INET, unix.SOCK_STREAM, 1); err == nil {
				t.Error("a closed link still makes sockets")
			}
			if err := errors.Join(Remove(o.Dir), Remove(o.Dir)); err != nil {
				t.Fatal(err)
			}
			assertRemoved(t, o.Dir)
			mustCreate(t, o)
		})
	}
}

func TestTapReopens(t *testing.T) {
	dir := pinDir(t) + "/vm"
	release(mustCreate(t, Options{Dir: dir, Tap: true}))
	l, err := Reopen(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer release(l)
	if l.Tap != TapDevice || l.MTU != TapMTU || !slices.Equal(l.Inside.Addrs, []netip.Addr{SandboxAddr}) {
		t.Errorf("got %+v", l)
	}
}

func TestCreateRefuses(t *testing.T) {
	root := pinDir(t)
	linked := mustCreate(t, Options{Dir: root + "/first"})
	for want, o := range map[string]Options{
		"the node's own":           {Netns: "/proc/self/ns/net"},
		"another network":          {Netns: linked.NamespacePath, Interface: "eth1"},
		"null is not a network":    {Netns: "/dev/null"},
		"uts is not a network":     {Netns: "/proc/self/ns/uts"},
		"no such file":             {Netns: root + "/missing"},
		"not absolute":             {Netns: "netns"},
		"127.0.0.2 is not an IPv4": {Address: netip.MustParsePrefix("127.0.0.2/8")},
		"fd00::2 is not an IPv4":   {Address: netip.MustParsePrefix("fd00::2/64")},
		"cannot name an interface": {Interface: "../all"},
		"its own namespace":        {Tap: true, Netns: linked.NamespacePath},
	} {
		o.Dir = root + "/second"
		if _, err := Create(o); !errors.Is(err, ErrUnfit) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		assertRemoved(t, o.Dir)
	}
	if _, err := Create(Options{Dir: root + "/first"}); !errors.Is(err, os.ErrExist) {
		t.Errorf("a directory in use: %v", err)
	}
	if err := CheckAlone(linked.NamespacePath, SandboxDevice); err != nil {
		t.Errorf("the refusals harmed the first link: %v", err)
	}
}

func TestCheckAloneSeesALaterNetwork(t *testing.T) {
	l := mustCreate(t, Options{Dir: pinDir(t) + "/a"})
	err := InNamespace(int(l.inside.Fd()), func() error {
		return netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth1"}, PeerName: "eth2"})
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := CheckAlone(l.NamespacePath, SandboxDevice); err == nil {
		t.Error("it passed")
	}
}

func TestBrokenLinksAreGone(t *testing.T) {
	unpin := func(path string) error { return unix.Unmount(path, unix.MNT_DETACH) }
	for name, damage := range map[string]func(o Options) error{
		"killed before the record": func(o Options) error { return os.Remove(filepath.Join(o.Dir, recordFile)) },
		"killed in the record":     func(o Options) error { return os.Truncate(filepath.Join(o.Dir, recordFile), 5) },
		"rebooted":                 func(o Options) error { return unpin(filepath.Join(o.Dir, gatewayPin)) },
		"the container ended":      func(o Options) error { return unpin(o.Netns) },
		"the path was reused":      func(o Options) error { return unix.Mount("/proc/self/ns/net", o.Netns, "", unix.MS_BIND, "") },
	} {
		t.Run(name, func(t *testing.T) {
			root := pinDir(t)
			o := Options{Dir: root + "/link", Netns: emptyNamespace(t, root+"/container")}
			release(mustCreate(t, o))
			if err := damage(o); err != nil {
				t.Fatal(err)
			}
			if _, err := Reopen(o.Dir); !errors.Is(err, ErrGone) {
				t.Errorf("got %v", err)
			}
			if err := Remove(o.Dir); err != nil {
				t.Error(err)
			}
			assertRemoved(t, o.Dir)
		})
	}
}

// BenchmarkCreate keeps every link, to show whether the last costs more than the first. Run it
// with -benchtime 2000x.
func BenchmarkCreate(b *testing.B) {
	root := pinDir(b)
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		mustCreate(b, Options{Dir: filepath.Join(root, strconv.Itoa(len(times)))})
		times = append(times, time.Since(start))
	}
	n := min(100, len(times))
	for unit, part := range map[string][]time.Duration{"first-ms": times[:n], "last-ms": times[len(times)-n:]} {
		b.ReportMetric(slices.Sorted(slices.Values(part))[n/2].Seconds()*1000, unit)
	}
}
