package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

func TestRunningOutOfDescriptorsFailsClosedAndRecovers(t *testing.T) {
	t.Parallel()
	// With one descriptor left the dial fails, and with none the accept does.
	for _, spare := range []int{20, 21} {
		h, refused := lab.NewHost(t).TCP(7, nil).UDP(7, nil).Web(nil), lab.NewHost(t).TCP(7, nil).Web(nil)
		s := lab.Root.Sandbox(t, "--allow", h.Name+":7,80,443")
		first := wantEcho(t, s, "tcp", h.NamePort(7))
		limit := uint64(s.Postern.Descriptors() + spare)
		lab.Must(t, unix.Prlimit(s.Postern.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
		var surplus []net.Conn
		for range 2 * spare {
			if conn, err := s.Dial("tcp", h.AddrPort(7)); err == nil {
				surplus = append(surplus, conn)
			}
		}
		lab.Eventually(t, "an event that names the cause", func() bool {
			return slices.ContainsFunc(s.Events(), func(e event.Event) bool { return strings.Contains(e.Error, syscall.EMFILE.Error()) })
		})

		// What needs no new descriptor goes on, even bulk with no pipe to splice through.
		go func() { _, _ = first.Write(noise(4 << 20)) }()
		lab.Must(t, readNoise(first, 4<<20))
		if got := answersOf(query(t, s, "udp", h.Name, dns.TypeA)); got != "NOERROR "+h.Addr.String() {
			t.Errorf("a cached name: %s", got)
		}
		// A connection may wait for a descriptor, and is judged all the same.
		waiting := s.Connect(t, "tcp", refused.AddrPort(443))
		_, err := waiting.Write(helloFor(refused.Name))
		for _, conn := range surplus {
			_ = conn.Close()
		}
		if err == nil {
			_, err = waiting.Read(make([]byte, 1))
		}
		if !isReset(err) {
			t.Errorf("a refused name: got %v, want a reset", err)
		}
		eventuallyEchoes(t, s, "tcp", h.AddrPort(7))
		eventuallyEchoes(t, s, "udp", h.AddrPort(7))
		wantGreeting(t, s.Client(t), "http://"+h.Name, h)
		refused.Untouched(t)
	}
}

// smallDisk mounts a file system of its own. fill takes all its space, and free gives that back.
func smallDisk(t *testing.T) (dir string, fill, free func()) {
	dir = lab.TempDir(t)
	lab.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=24m,mode=777"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	filler := filepath.Join(dir, "filler")
	return dir, func() {
		if err := os.WriteFile(filler, make([]byte, 24<<20+1), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
	}, func() { lab.Must(t, os.Remove(filler)) }
}

func TestAFullDiskCostsEventsAndNoTraffic(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h, refused := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
		dir, fill, free := smallDisk(t)
		s := u.Sandbox(t, "--allow", h.Name, "--events", filepath.Join(dir, "events"))
		query(t, s, "udp", "first."+refused.Domain, dns.TypeA)
		lab.Eventually(t, "the first event", func() bool { return len(s.Events()) == 1 })
		fill()
		for i := range 200 { // The write that fills the file's last page stops in the middle of a line.
			wantReset(t, s, refused.AddrPort(443), helloFor(fmt.Sprint("n", i, ".", refused.Domain)))
		}
		lab.Eventually(t, "the file to grow", func() bool { return len(s.Events()) > 1 })
		wantGreeting(t, s.Client(t), "https://"+h.Name, h)
		refused.Untouched(t)
		free()
		lab.Eventually(t, "events to be written again", func() bool {
			query(t, s, "udp", lab.Unique("later")+"."+refused.Domain, dns.TypeA)
			return slices.ContainsFunc(s.Events(), func(e event.Event) bool { return strings.HasPrefix(e.Host, "later") })
		})
		if got := s.Close(); got.Code != 0 || !strings.Contains(got.Stderr, syscall.ENOSPC.Error()) {
			t.Errorf("want the command's status, and the cause of the lost events: %v", got)
		}
	})
}

func TestAFullDiskOnFirstUseIsAClearErrorAndLeavesNoDamage(t *testing.T) {
	lab.Need(t, "curl")
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).Web(nil)
		dir, fill, free := smallDisk(t)
		u = u.With("XDG_CACHE_HOME="+dir+"/cache", "XDG_DATA_HOME="+dir+"/data", "XDG_STATE_HOME="+dir+"/state", "XDG_CONFIG_HOME="+dir+"/config")
		fetch := func() lab.Result {
			return u.Run(t, "postern", "run", "--allow", h.Name, "--read-only", h.Name, "--", "curl", "-sS", "https://"+h.Name)
		}
		fill()
		if got := fetch(); got.Code != 125 || !strings.Contains(got.Stderr, syscall.ENOSPC.Error()) {
			t.Errorf("with no room for the CA: %v", got)
		}
		h.Untouched(t)
		free()
		fetch().OK(t)
		fill() // Once its files are there, a run needs no room.
		if got := fetch(); got.Stdout != h.Greeting() {
			t.Errorf("%v", got)
		}
	})
}

func TestANodeOnAFullDiskKeepsEnforcingAndRecovers(t *testing.T) {
	t.Parallel()
	h, later := lab.NewHost(t).TCP(7, nil), lab.NewHost(t).TCP(7, nil)
	dir, fill, free := smallDisk(t)
	n := lab.Root.Serve(t, "--state", filepath.Join(dir, "state"))
	box := n.Box("job", "--allow", h.Addr.String())
	passes := func(h *lab.Host) bool {
		conn, err := box.Dial("tcp", h.AddrPort(7))
		return err == nil && errors.Join(echoes(conn, "ping"), conn.Close()) == nil
	}
	// The change is too large for the store's free pages.
	rules := later.Addr.String()
	for i := range 2000 {
		rules += fmt.Sprint(",n", i, ".test")
	}
	fill()
	if got := n.CLI("allow", "job", rules); got.Code == 0 || !strings.Contains(got.Stderr, syscall.ENOSPC.Error()) {
		t.Errorf("a change that cannot be stored: exit %d, %s", got.Code, got.Stderr)
	}
	if allowed, changed := passes(h), passes(later); !allowed || changed {
		t.Errorf("an allowed host passes: %v; that of the failed change: %v", allowed, changed)
	}
	later.Untouched(t)

	free()
	n.CLI("allow", "job", rules).OK(t)
	for _, when := range []string{"with room again", "after a restart"} {
		if !passes(h) || !passes(later) {
			t.Errorf("%s, an allowed host does not pass", when)
		}
		n.Postern.Kill()
		n.Start()
	}
}
