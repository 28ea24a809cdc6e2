package lab_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern-sh/postern/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

func TestNoRouteLeavesTheLab(t *testing.T) {
	routes, err := os.ReadFile("/proc/thread-self/net/route")
	lab.Must(t, err)
	for _, line := range strings.Split(strings.TrimSpace(string(routes)), "\n")[1:] {
		if f := strings.Fields(line); f[1] == "00000000" {
			t.Errorf("the node has a default route: %s", line)
		}
	}
	for _, entry := range os.Environ() {
		if strings.Contains(strings.ToLower(entry), "_proxy=") {
			t.Errorf("the environment holds %s", entry)
		}
	}
}

func TestHostsServeAndRecord(t *testing.T) {
	for _, h := range []*lab.Host{lab.NewHost(t), lab.NewPrivateHost(t)} {
		h.Web(nil).TCP(7, nil).UDP(7, nil).Untouched(t)
		for _, scheme := range []string{"http://", "https://"} {
			if _, body, err := lab.Get(lab.Node.Client(t), scheme+h.Name+"/a?b"); body != h.Greeting() {
				t.Errorf("%s: got %q, %v", scheme, body, err)
			}
		}
		for _, network := range []string{"tcp", "udp"} {
			conn := lab.Node.Connect(t, network, h.NamePort(7))
			_, _ = io.WriteString(conn, "ping")
			_, err := io.ReadFull(conn, make([]byte, 4))
			lab.Must(t, err)
		}
		requests := h.Requests()
		if h.Conns() != 3 || len(h.Datagrams()) != 1 || len(lab.Queries(h.Domain)) == 0 ||
			len(requests) != 2 || requests[1].URI != "/a?b" || requests[1].Proto != "HTTP/2.0" {
			t.Errorf("saw %d connections, %q and %+v", h.Conns(), h.Datagrams(), requests)
		}
	}
}

func TestRealProgramsTrustTheLab(t *testing.T) {
	lab.Need(t, "curl")
	h := lab.NewHost(t).Web(nil)
	for _, u := range []lab.User{lab.Root, lab.Plain, lab.Plain.Fresh(t).In(lab.NewNode(t))} {
		got := u.Run(t, "sh", "-c", "touch x && id -un && curl -sS https://"+h.Name).OK(t)
		if want := u.Name + "\n" + h.Greeting(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNodesCanBeCutOff(t *testing.T) {
	a, b := lab.NewNode(t), lab.NewNode(t)
	address := b.Listen(t, b.Addr.String()+":0").Addr().String()
	if from := a.Connect(t, "tcp", address).LocalAddr().(*net.TCPAddr); from.IP.String() != a.Addr.String() {
		t.Errorf("connected from %v, want %v", from, a.Addr)
	}
	b.Cut(t)
	for _, unreachable := range []string{address, lab.SilentAddr.String() + ":80"} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := a.DialContext(ctx, "tcp", unreachable); err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("%s answered: %v", unreachable, err)
		}
	}
	b.Heal(t)
	a.Connect(t, "tcp", address)
}

func TestSelfRunsTheTestAgain(t *testing.T) {
	if args, ok := lab.Child(); ok {
		_, _ = os.Stdout.WriteString("child got " + args[0])
		return
	}
	if out := lab.Plain.Run(t, lab.Self(t, "this")...).OK(t); !strings.Contains(out, "child got this") {
		t.Errorf("got %q", out)
	}
}

func TestSandboxTakesOrders(t *testing.T) {
	lab.Need(t, "unshare")
	s := lab.Plain.With("A=b").SandboxBy(t, "unshare", "-Urn")
	if got := s.Run("sh", "-c", "echo $A; exit 3"); got.Stdout != "b\n" || got.Code != 3 || s.Getenv("A") != "b" {
		t.Errorf("got %v", got)
	}
	h := lab.NewHost(t).TCP(7, nil)
	if _, err := s.Dial("tcp", h.AddrPort(7)); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("dialling from an empty namespace: %v", err)
	}
	s.Close().OK(t)
}

func TestAProgramIsKilledAtItsMemoryCap(t *testing.T) {
	// The shell holds 40 MB, and then stops.
	const script = `printf -v held %40000000s ""; kill -STOP $$`
	var code int
	if lab.Do("past the cap, as it should be", func(t lab.T) { code = lab.Plain.Capped(4).Run(t, "bash", "-c", script).Code }) || code != 137 {
		t.Errorf("the program passed, or ended with %d", code)
	}
	lab.Plain.Capped(64).Run(t, "sleep", "0.05").OK(t)
}
