package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

// A box is a sandbox of any kind, seen through a shell that has curl and trusts the node.
type box struct {
	// node is a user whose postern commands reach the sandbox's node.
	node lab.User
	name string
	// start begins a script, and returns the function that waits for it.
	start func(script string) func() lab.Result
}

// shellBox is a box whose scripts run as argv with "sh", "-c" and the script after it.
func shellBox(t *testing.T, node lab.User, name string, argv ...string) box {
	return box{node, name, func(script string) func() lab.Result {
		return node.Start(t, slices.Concat(argv, []string{"sh", "-c", script})...).Wait
	}}
}

func (b box) sh(format string, args ...any) lab.Result {
	return b.start(fmt.Sprintf(format, args...))()
}

func (b box) change(t *testing.T, verb string, args ...string) {
	t.Helper()
	b.node.Run(t, slices.Concat([]string{"postern", verb, b.name}, args)...).OK(t)
}

func (b box) reaches(t *testing.T, h *lab.Host, curlArgs string) {
	t.Helper()
	if r := b.sh("curl -fsS %s", curlArgs); r.Code != 0 || r.Stdout != h.Greeting() {
		t.Errorf("want %s's greeting, got %v", h.Name, r)
	}
}

func (b box) misses(t *testing.T, curlArgs ...string) {
	t.Helper()
	for _, args := range curlArgs {
		if r := b.sh("curl -fsS %s", args); r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, "curl: (") {
			t.Errorf("want curl to fail, got %v", r)
		}
	}
}

// rootsFor returns what a sandbox that installs its own certificates must trust.
func rootsFor(t *testing.T, node lab.User) string {
	system, err := os.ReadFile(lab.CA.File)
	lab.Must(t, err)
	return node.Run(t, "postern", "ca").OK(t) + string(system)
}

// testPolicyCases is the one table that every kind of sandbox must pass.
func testPolicyCases(t *testing.T, b box) {
	t.Helper()
	for _, c := range []func(*testing.T, box, *lab.Host){allowedCase, refusedCase, readOnlyCase, revokedCase, nodeServiceCase} {
		c(t, b, lab.NewHost(t))
	}
}

func allowedCase(t *testing.T, b box, h *lab.Host) {
	b.change(t, "update", "--allow", h.Web(nil).Name)
	b.reaches(t, h, "http://"+h.Name)
	b.reaches(t, h, "https://"+h.Name)
}

func refusedCase(t *testing.T, b box, h *lab.Host) {
	h.Web(nil).HTTP(8080, nil)
	b.misses(t, "https://"+h.Name, "http://"+h.Name, "http://"+h.AddrPort(8080))
	h.Untouched(t)
	lab.Eventually(t, "the refusal's event", func() bool {
		return strings.Contains(b.node.Run(t, "postern", "blocked", b.name).OK(t), h.Name)
	})
	b.change(t, "allow", h.Name, h.AddrPort(8080))
	b.reaches(t, h, "https://"+h.Name)
	b.reaches(t, h, "http://"+h.AddrPort(8080))
}

func readOnlyCase(t *testing.T, b box, h *lab.Host) {
	b.change(t, "update", "--allow", h.Web(nil).Name, "--read-only", h.Name)
	b.reaches(t, h, "https://"+h.Name)
	if r := b.sh("curl -sS -d x https://%s", h.Name); !strings.Contains(r.Stdout, "permission_denied") || len(h.Requests()) != 1 {
		t.Errorf("a POST to a read-only host: %v; the host saw %v", r, h.Requests())
	}
	b.change(t, "update", "--allow", h.Name)
	b.reaches(t, h, "-d x https://"+h.Name)
}

func revokedCase(t *testing.T, b box, h *lab.Host) {
	h.Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	b.change(t, "allow", h.Name)
	wait := b.start("curl -fsS https://" + h.Name)
	lab.Eventually(t, "the stream to open", func() bool { return len(h.Requests()) == 1 })
	b.change(t, "revoke", h.Name)
	if r := wait(); r.Code == 0 {
		t.Errorf("a revoked stream ended cleanly: %v", r)
	}
	if b.misses(t, "https://"+h.Name); h.Conns() != 1 {
		t.Errorf("the host saw %d connections", h.Conns())
	}
}

func nodeServiceCase(t *testing.T, b box, h *lab.Host) {
	var reached atomic.Bool
	service := lab.Node.Listen(t, "0.0.0.0:0")
	go lab.Accept(service, func(c net.Conn) {
		reached.Store(true)
		_, _ = io.WriteString(c, "HTTP/1.0 200 OK\r\n\r\n")
	})
	b.change(t, "update", "--unrestricted")
	b.reaches(t, h, "http://"+h.Web(nil).Addr.String())
	for _, addr := range []string{lab.Node.Addr.String(), "192.0.0.1", "127.0.0.1"} {
		b.misses(t, fmt.Sprintf("http://%s:%d", addr, service.Addr().(*net.TCPAddr).Port))
	}
	if reached.Load() {
		t.Error("a service of the node was reached")
	}
}

// testRootInside has root in a box change its resolver, routes and address. It leaves the box's
// network broken.
func testRootInside(t *testing.T, b box) {
	t.Helper()
	allowed, refused := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	b.change(t, "update", "--allow", allowed.Name)

	b.sh("echo nameserver %s > /etc/resolv.conf && ip route del default && ip route add default dev eth0", lab.DNSAddr).OK(t)
	b.reaches(t, allowed, "https://"+allowed.Name)
	b.misses(t, "https://"+refused.Name, "http://"+refused.Addr.String())

	// The gateway ignores another address, so these tries can only time out.
	b.sh("ip -4 addr flush dev eth0 && ip addr add 198.51.100.9/24 dev eth0").OK(t)
	b.misses(t, "-m 1 http://"+refused.Addr.String())
	b.sh("timeout 1 nslookup %s", refused.Name)

	if refused.Untouched(t); len(lab.Queries(refused.Domain)) > 0 {
		t.Errorf("the upstream resolver saw %v", lab.Queries(refused.Domain))
	}
}
