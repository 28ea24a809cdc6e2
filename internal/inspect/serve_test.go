package inspect

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/policy"
)

// A memoryGate admits what its policy allows, to an origin in memory that answers 204.
type memoryGate struct {
	Gate
	policy  *policy.Policy
	budget  Budget
	origins sync.WaitGroup
	mu      sync.Mutex
	arrived []*http.Request
	events  []event.Event
}

func newMemoryGate(t testing.TB) *memoryGate {
	spec, err := policy.ParseSpec("policy", []byte("allow: [{host: a.test, requests: [GET /ok/**, POST /ok]}, {host: ro.test, read_only: true}]"))
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Compile(policy.Layers{Sandbox: spec})
	if err != nil {
		t.Fatal(err)
	}
	return &memoryGate{policy: p}
}

func (g *memoryGate) Admit(_ context.Context, h policy.Host, port uint16) (Admission, error) {
	conn := policy.Conn{Name: h.Name, Addr: h.Addr, Port: port, Proto: policy.TCP}
	return Admission{Policy: g.policy, Conn: conn, Verdict: g.policy.Decide(conn), Dial: g.dial}, nil
}

func (g *memoryGate) Hold(*policy.Request) (func(), bool) { return func() {}, true }

func (g *memoryGate) Reached(Stage) {}

func (g *memoryGate) Record(e event.Event) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.events = append(g.events, e)
}

func (g *memoryGate) dial(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	g.origins.Go(func() {
		defer far.Close()
		for in := bufio.NewReader(far); ; {
			req, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			g.mu.Lock()
			g.arrived = append(g.arrived, req)
			g.mu.Unlock()
			_, _ = io.Copy(io.Discard, req.Body)
			_, _ = io.WriteString(far, "HTTP/1.1 204 No Content\r\n\r\n")
		}
	})
	return near, nil
}

func (g *memoryGate) serve(t testing.TB, conn net.Conn, peeked []byte, s Session) {
	in, err := New(Options{})
	if err != nil {
		t.Fatal(err)
	}
	s.Gate, s.Budget, s.Port, s.Aimed = g, &g.budget, 80, netip.MustParseAddr("198.51.100.1")
	before := g.budget.needed.Load()
	in.Serve(context.Background(), conn, peeked, s)
	g.origins.Wait()
	if needed, spare := g.budget.needed.Load()-before, g.budget.spare.Load(); needed != 0 || spare != 0 {
		t.Errorf("the connection is still charged %d and %d bytes", needed, spare)
	}
}

// FuzzServe checks that no bytes make the origin read a request that the policy refuses.
func FuzzServe(f *testing.F) {
	const host, smuggled = " HTTP/1.1\r\nHost: a.test\r\n", "PUT /no HTTP/1.1\r\nHost: b.test\r\n\r\n"
	for _, seed := range []string{
		"GET /ok/a?b" + host + "\r\n" + smuggled,
		"GET http://a.test:80/ok/%2f|" + host + "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n" + smuggled,
		"POST /ok" + host + "Connection: content-length\r\nContent-Length: 34\r\n\r\n" + smuggled,
		"POST /ok" + host + "Trailer: A\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n" + smuggled,
		"POST /ok HTTP/1.0\r\nHost: a.test\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n" + smuggled,
		"OPTIONS * HTTP/1.1\r\nHost: [::ffff:1.2.3.4]:1\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		g := newMemoryGate(t)
		g.serve(t, spentConn(), input, Session{})
		for _, req := range g.arrived {
			path, _, _ := strings.Cut(req.RequestURI, "?")
			allowed := req.Method == http.MethodGet && strings.HasPrefix(path+"/", "/ok/") || req.Method == http.MethodPost && path == "/ok"
			if host, _, _ := parseAuthority(req.Host); host.Name != "a.test" || !allowed && !strings.Contains(path, "%") {
				t.Fatalf("the origin read %s %s for %s", req.Method, req.RequestURI, req.Host)
			}
		}
	})
}

// spentConn has nothing more to read, and takes any writes.
func spentConn() net.Conn {
	near, far := net.Pipe()
	far.Close()
	return sink{near}
}

type sink struct{ net.Conn }

func (sink) Write(p []byte) (int, error) { return len(p), nil }

func TestSlowClientsAreDropped(t *testing.T) {
	for name, c := range map[string]struct {
		sent string
		tls  bool
		want time.Duration
	}{
		"idle":           {"GET /ok HTTP/1.1\r\nHost: a.test\r\n\r\n", false, clientIdleTimeout},
		"half a head":    {"GET /ok HTTP/1.1\r\nHost", false, headTimeout},
		"half a hello":   {"\x16\x03\x01", true, headTimeout},
		"half a prefix":  {"PRI", false, headTimeout},
		"half a preface": {"PRI * HTTP/2.0", false, headTimeout},
		"idle in HTTP/2": {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\x00\x00\x00\x04\x00\x00\x00\x00\x00", false, clientIdleTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // on a simulated clock
				near, _ := net.Pipe()
				start := time.Now()
				newMemoryGate(t).serve(t, sink{near}, []byte(c.sent), Session{TLS: c.tls})
				if got := time.Since(start); got < c.want || got > c.want+lingerTimeout {
					t.Errorf("dropped after %v, want %v", got, c.want)
				}
			})
		})
	}
}

func FuzzAuthority(f *testing.F) {
	for _, seed := range []string{"a.test", "A.test.:443", "a.test:", "[::1]:80", "::1", "1.2.3.4:0", "a:b@c", "[a.test]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		host, port, ok := parseAuthority(text)
		if !ok {
			return
		}
		req, err := http.NewRequest(http.MethodGet, "http://"+text, nil)
		if err != nil {
			return // as for an IPv6 zone, which no policy allows
		}
		if want, err := policy.ParseHost(req.URL.Hostname()); err != nil || want != host || (port == 0) != (req.URL.Port() == "") {
			t.Fatalf("got %v and %d, but net/url reads %q", host, port, req.URL.Hostname())
		}
	})
}

func TestPoolReusesOnlyAdmittedAddresses(t *testing.T) {
	var p pool
	defer p.close()
	first, second := netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2")
	key := poolKey{policy: newMemoryGate(t).policy}
	pooled := &originConn{key: key, addr: first, socket: newSocket(spentConn(), nil)}
	p.put(pooled)
	take := func(key poolKey, addrs ...netip.Addr) *originConn {
		c, _ := p.take(t.Context(), key, addrs, true)
		return c
	}
	if take(key, second) != nil || take(key) != nil || take(poolKey{policy: newMemoryGate(t).policy}, first) != nil {
		t.Error("a connection was reused for another address or sandbox")
	}
	if take(key, second, first) != pooled || take(key, first) != nil {
		t.Error("the connection was not handed out exactly once")
	}
}

// Behind a parent proxy a route has no address to tell two hosts apart, and Host may be the same.
func TestPoolReusesOnlyTheNameJudged(t *testing.T) {
	var p pool
	defer p.close()
	key := func(name policy.Name) poolKey {
		x := &exchange{client: &client{}, req: &http.Request{}}
		x.host.Addr, x.admission.Route.Name = netip.MustParseAddr("198.51.100.1"), name
		return x.poolKey()
	}
	pooled := &originConn{key: key("a.test"), socket: newSocket(spentConn(), nil)}
	p.put(pooled)
	if c, _ := p.take(t.Context(), key("b.test"), nil, true); c != nil {
		t.Error("a connection was reused for another name")
	}
	if c, _ := p.take(t.Context(), key("a.test"), nil, true); c != pooled {
		t.Error("the connection was not reused for its own name")
	}
}

func TestPoolEmptiesItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pool
		near, far := net.Pipe()
		p.put(&originConn{socket: newSocket(near, nil)})
		_, _ = io.Copy(new(bytes.Buffer), far) // returns once the pool has closed its end
		synctest.Wait()
		if len(p.buckets) > 0 || p.kept != 0 || p.sweeper != nil {
			t.Errorf("left: %d buckets, %d idle", len(p.buckets), p.kept)
		}
	})
}
