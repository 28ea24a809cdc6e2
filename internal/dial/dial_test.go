package dial

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

func newDialer(t *testing.T, o Options) *Dialer {
	t.Helper()
	d, err := New(o)
	lab.Must(t, err)
	t.Cleanup(d.Close)
	return d
}

func env(pairs ...string) func(string) string {
	return func(name string) string {
		for _, pair := range pairs {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

// echoes checks that a descriptor is non-blocking and leads to an echo server, and closes it.
func echoes(t *testing.T, fd int) {
	t.Helper()
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); flags&unix.O_NONBLOCK == 0 {
		t.Error("the descriptor blocks")
	}
	f := os.NewFile(uintptr(fd), "socket")
	defer f.Close()
	_, err := f.WriteString("hello")
	lab.Must(t, err)
	reads(t, f, "hello")
}

func reads(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Errorf("read %q, %v; want %q", got, err, want)
	}
}

func TestSocketsReachTheOrigin(t *testing.T) {
	h := lab.NewHost(t).TCP(7, nil).UDP(7, nil)
	d := newDialer(t, Options{})
	start := func(to netip.AddrPort) (int, error) { return d.Start(to, true) }
	for _, open := range []func(netip.AddrPort) (int, error){start, d.UDP} {
		fd, err := open(netip.AddrPortFrom(h.Addr, 7))
		lab.Must(t, err)
		echoes(t, fd)
	}
}

func TestConnectPassesOverSilentAndClosedAddresses(t *testing.T) {
	t.Parallel()
	closed, open := lab.NewHost(t), lab.NewHost(t).TCP(7, nil)
	d := newDialer(t, Options{})
	fd, addr, err := d.Connect(t.Context(), Route{Addrs: []netip.Addr{lab.SilentAddr, closed.Addr, open.Addr}, Port: 7})
	if err != nil || addr != open.Addr {
		t.Fatalf("connected to %v, %v", addr, err)
	}
	echoes(t, fd)
	if _, _, err := d.Connect(t.Context(), Route{Addrs: []netip.Addr{closed.Addr}, Port: 7}); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("a closed port gave %v", err)
	}
}

func TestANameIsNeverResolvedHere(t *testing.T) {
	h := lab.NewHost(t).TCP(7, nil)
	if _, _, err := newDialer(t, Options{}).Dial(t.Context(), Route{Name: policy.Name(h.Name), Port: 7}); err == nil {
		t.Error("a route with no checked address was dialled")
	}
	h.Untouched(t)
}

func TestObserveStopsEveryKindOfConnect(t *testing.T) {
	h := lab.NewHost(t).TCP(7, nil).UDP(7, nil)
	stop := errors.New("stop")
	d := newDialer(t, Options{Observe: func(netip.AddrPort) error { return stop }})
	_, tcp := d.Start(netip.AddrPortFrom(h.Addr, 7), false)
	_, udp := d.UDP(netip.AddrPortFrom(h.Addr, 7))
	_, ping := d.Ping(h.Addr)
	_, _, dial := d.Dial(t.Context(), Route{Addrs: []netip.Addr{h.Addr}, Port: 7})
	for i, err := range []error{tcp, udp, ping, dial} {
		if !errors.Is(err, stop) {
			t.Errorf("call %d: %v", i, err)
		}
	}
	h.Untouched(t)
}

func TestWhichRoutesUseTheParent(t *testing.T) {
	d := newDialer(t, Options{Getenv: env("https_proxy=secure:1", "HTTP_PROXY= http://plain ", "NO_PROXY=.corp.test, 198.51.100.128/25")})
	for _, c := range []struct {
		name, addr string
		port       uint16
		want       string
	}{
		{"a.test", "", 443, "secure:1"},
		{"a.test", "198.51.100.7", 80, "plain:80"},
		{"", "198.51.100.7", 22, "secure:1"},
		{"git.corp.test", "198.51.100.7", 443, ""},
		{"a.test", "198.51.100.200", 443, ""},
		{"a.test", "10.20.0.1", 443, ""},
		{"", "127.0.0.1", 443, ""},
	} {
		r := Route{Name: policy.Name(c.name), Port: c.port}
		if c.addr != "" {
			r.Addrs = []netip.Addr{netip.MustParseAddr(c.addr)}
		}
		got := ""
		if parent := d.Forwarder(r); parent != nil {
			got = parent.Host
		}
		if got != c.want || d.Direct(r) != (c.want == "") {
			t.Errorf("%v goes through %q, want %q", r, got, c.want)
		}
	}
}

func TestABadProxyURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{"ftp://u:hunter2@proxy", "http://u:hunter2@proxy:port", "http://u:hunter2@", "u:hunter2%zz@proxy"} {
		if _, err := New(Options{Proxy: url}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestHTTPParent(t *testing.T) {
	parent := lab.NewHost(t).TCP(3128, func(c *lab.Conn) {
		r, err := http.ReadRequest(bufio.NewReader(c))
		if err != nil || r.Header.Get("Proxy-Authorization") != "Basic dTpwQHNz" {
			_, _ = io.WriteString(c, "HTTP/1.1 407 Who\r\n\r\n")
			return
		}
		_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\nVia: mock\r\n\r\nfrom "+r.Host)
	})
	d := newDialer(t, Options{Proxy: "http://u:p%40ss@" + parent.AddrPort(3128)})
	// The greeting comes in the same write as the reply. A name beside an address may be unchecked.
	for want, addrs := range map[string][]netip.Addr{"from a.test:22": nil, "from 198.51.100.7:22": {netip.MustParseAddr("198.51.100.7")}} {
		conn, _, err := d.Dial(t.Context(), Route{Name: "a.test", Addrs: addrs, Port: 22})
		lab.Must(t, err)
		reads(t, conn, want)
		_ = conn.Close()
	}
	d = newDialer(t, Options{Proxy: "http://u:hunter2@" + parent.AddrPort(3128)})
	if _, _, err := d.Dial(t.Context(), Route{Name: "a.test", Port: 22}); err == nil || !strings.Contains(err.Error(), "407") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a wrong password gave %v", err)
	}
}

func TestSOCKSParent(t *testing.T) {
	parent := lab.NewHost(t).TCP(1080, func(c *lab.Conn) {
		for _, step := range [][2]string{
			{"\x05\x02\x00\x02", "\x05\x02"},
			{"\x01\x01u\x01p", "\x01\x00"},
			{"\x05\x01\x00\x03\x06a.test\x00\x16", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00greeting"},
		} {
			reads(t, c, step[0])
			_, _ = io.WriteString(c, step[1])
		}
	})
	conn, _, err := newDialer(t, Options{Proxy: "socks5://u:p@" + parent.Addr.String()}).Dial(t.Context(), Route{Name: "a.test", Port: 22})
	lab.Must(t, err)
	defer conn.Close()
	reads(t, conn, "greeting")
}

func TestASilentParentEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	parent := lab.NewHost(t).TCP(3128, func(c *lab.Conn) { cancel(); _, _ = io.Copy(io.Discard, c) })
	if _, _, err := newDialer(t, Options{Proxy: parent.AddrPort(3128)}).Dial(ctx, Route{Name: "a.test", Port: 22}); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestIsNodeFollowsTheKernel(t *testing.T) {
	d := newDialer(t, Options{})
	added, peer := netip.MustParseAddr("203.0.113.9"), netip.MustParseAddr("198.51.100.11")
	if !d.IsNode(lab.Node.Addr) || d.IsNode(added) || d.IsNode(peer) {
		t.Fatal("wrong at the start")
	}
	if d.SetCluster([]netip.Addr{peer}); !d.IsNode(peer) {
		t.Error("another node of the cluster does not count")
	}
	lo, err := netlink.LinkByName("lo")
	lab.Must(t, err)
	network := &netlink.Addr{IPNet: &net.IPNet{IP: net.IPv4(203, 0, 113, 1), Mask: net.CIDRMask(24, 32)}}
	lab.Must(t, netlink.AddrAdd(lo, network))
	lab.Eventually(t, "the whole network on loopback counts", func() bool { return d.IsNode(added) })
	lab.Must(t, netlink.AddrDel(lo, network))
	lab.Eventually(t, "it no longer counts", func() bool { return !d.IsNode(added) })
}
