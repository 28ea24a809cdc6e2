package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/lab"
)

// echoPort is where the hosts of these tests echo.
const echoPort = 7000

func echoHost(t *testing.T) (h *lab.Host, address string) {
	h = lab.NewHost(t).TCP(echoPort, nil)
	return h, h.NamePort(echoPort)
}

func allowing(rules ...string) client.Rules {
	return client.RulesText("allow: ['" + strings.Join(rules, "', '") + "']")
}

// liveStream opens a connection that works, and leaves it open.
func liveStream(t *testing.T, ns *lab.Namespace, address string) net.Conn {
	t.Helper()
	conn := ns.Connect(t, "tcp", address)
	wantAlive(t, conn)
	return conn
}

func wantAlive(t *testing.T, conns ...net.Conn) {
	t.Helper()
	for _, conn := range conns {
		if err := echoes(conn, "ping"); err != nil {
			t.Fatalf("the stream to %s is disturbed: %v", conn.RemoteAddr(), err)
		}
	}
}

// wantCut checks that nothing more passes: the stream was reset before this call.
func wantCut(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := echoes(conn, "too late"); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the stream to %s gave %v, want a reset", conn.RemoteAddr(), err)
	}
}

func reaches(ns *lab.Namespace, address string) bool {
	conn, err := ns.Dial("tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	return echoes(conn, "ping") == nil
}

// wantClosedTo checks that a new connection fails, by name and by the address that the name had,
// and that the host hears nothing of it.
func wantClosedTo(t *testing.T, ns *lab.Namespace, h *lab.Host) {
	t.Helper()
	before := h.Conns()
	if reaches(ns, h.NamePort(echoPort)) || reaches(ns, h.AddrPort(echoPort)) || h.Conns() != before {
		t.Errorf("%s can be reached", h.Name)
	}
}

func TestRevokeCutsOneStreamAndLeavesTheOthers(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	a, toA := echoHost(t)
	_, toB := echoHost(t)
	box, neighbour := n.Box("box", "--allow", toA, "--allow", toB), n.Box("neighbour", "--allow", toA)
	others := []net.Conn{liveStream(t, box, toB), liveStream(t, neighbour, toA)}
	for _, c := range []struct{ change, undo []string }{
		{[]string{"revoke", "box", toA}, []string{"allow", "box", toA}},
		{[]string{"deny", "box", a.Name}, []string{"revoke", "box", a.Name}},
		{[]string{"update", "box", "--allow", toB}, []string{"update", "box", "--allow", toA, "--allow", toB}},
	} {
		stream := liveStream(t, box, toA)
		n.CLI(c.change...).OK(t)
		wantCut(t, stream)
		wantClosedTo(t, box, a)
		wantAlive(t, others...)
		n.CLI(c.undo...).OK(t)
	}
	n.CLI("fork", "box", "copy").OK(t)
	forked := liveStream(t, n.Enter("copy"), toA)
	n.CLI("rm", "copy").OK(t)
	wantCut(t, forked)
	wantAlive(t, others...)
	if strings.Contains(string(a.Received()), "too late") {
		t.Error("bytes passed after a change had returned")
	}
}

func TestRevokeCutsManyStreamsAtOnce(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	h, address := echoHost(t)
	box := n.Box("box", "--allow", address)
	streams := make([]net.Conn, 200)
	for i := range streams {
		streams[i] = liveStream(t, box, address)
	}
	held := n.Postern.Descriptors()
	_, err := n.Revoke(t.Context(), "box", allowing(address))
	lab.Must(t, err)
	for _, stream := range streams {
		wantCut(t, stream)
	}
	n.Postern.Until("every socket to be closed, and its event recorded", func() bool {
		page, err := n.Events(t.Context(), client.EventQuery{})
		return err == nil && len(page.Events) == len(streams) && h.Open() == 0 && n.Postern.Descriptors() <= held-2*len(streams)
	})
	if strings.Contains(string(h.Received()), "too late") {
		t.Error("bytes passed after the revoke had returned")
	}
}

// The node's parent proxy holds the dial for as long as the test needs.
func TestConnectionBeingDialledDoesNotSurviveARevoke(t *testing.T) {
	t.Parallel()
	dialling, revoked, heard := make(chan struct{}), make(chan struct{}), make(chan []byte, 1)
	parent := lab.NewHost(t).HTTP(3128, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		close(dialling)
		<-revoked
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\ngreeting")
		data, _ := io.ReadAll(conn)
		heard <- data
	}))
	n := lab.Root.With("HTTPS_PROXY=http://" + parent.AddrPort(3128)).Serve(t)
	_, address := echoHost(t)
	conn := n.Box("box", "--allow", address).Connect(t, "tcp", address)
	_, err := io.WriteString(conn, "early")
	lab.Must(t, err)
	<-dialling
	n.CLI("revoke", "box", address).OK(t)
	close(revoked)
	if data, err := io.ReadAll(conn); len(data) > 0 || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client got %q, %v; want a reset", data, err)
	}
	if data := <-heard; len(data) > 0 {
		t.Errorf("the far side got %q", data)
	}
}

func TestNoConnectionSlipsPastARevoke(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	h, _ := echoHost(t)
	address, box := h.AddrPort(echoPort), n.Box("box")
	for range 15 {
		_, err := n.Merge(t.Context(), "box", allowing(address))
		lab.Must(t, err)
		conns := make(chan net.Conn, 40)
		var wg sync.WaitGroup
		for range cap(conns) {
			wg.Go(func() {
				if conn, err := box.Dial("tcp", address); err == nil {
					conns <- conn
				}
			})
		}
		first := <-conns
		_, err = n.Revoke(t.Context(), "box", allowing(address))
		lab.Must(t, err)
		wg.Wait()
		conns <- first
		close(conns)
		for conn := range conns {
			wantCut(t, conn)
			_ = conn.Close()
		}
	}
	if got := h.Received(); len(got) > 0 {
		t.Errorf("the origin got %q", got)
	}
}

func TestWithoutTheLastRuleEverythingIsRefused(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	h, address := echoHost(t)
	box := n.Box("box")
	for _, change := range [][]string{{"revoke", "box", address}, {"update", "box"}, {"update", "box", "--offline"}} {
		n.CLI("allow", "box", address).OK(t)
		stream := liveStream(t, box, address)
		n.CLI(change...).OK(t)
		wantCut(t, stream)
		wantClosedTo(t, box, h)
	}
	n.CLI("update", "box", "--offline=false").OK(t)
	liveStream(t, box, address)
}

func TestSharedChangesReachRunningSandboxes(t *testing.T) {
	t.Parallel()
	h, address := echoHost(t)
	_, steady := echoHost(t)
	config := lab.File(t, "node.yaml", "")
	n := lab.Root.Serve(t, "--config", config)
	n.CLI("project", "set", "web").OK(t)
	box := n.Box("box", "--project", "web", "--allow", "pypi,"+steady)
	other := liveStream(t, box, steady)
	cli := func(args ...string) func() { return func() { n.CLI(args...).OK(t) } }
	reload := func(text, logged string) func() {
		return func() {
			before := strings.Count(n.Postern.Stderr(), logged)
			lab.Must(t, os.WriteFile(config, []byte(text), 0o644))
			n.Postern.Signal(syscall.SIGHUP)
			n.Postern.Until(logged, func() bool { return strings.Count(n.Postern.Stderr(), logged) > before })
		}
	}
	byFile := reload("default_rules: ['"+address+"']", "reloaded")
	for _, c := range []struct{ open, shut func() }{
		{cli("project", "allow", "web", address), cli("project", "revoke", "web", address)},
		{cli("project", "set", "web", "--allow", address), cli("project", "set", "web")},
		{cli("sets", "set", "pypi", address), cli("sets", "restore", "pypi")},
		{cli("defaults", "set", "--allow", address), cli("defaults", "set")},
		{func() { byFile(); reload("default_rules: [https://bad]", "keeping the old config")() }, reload("", "reloaded")},
		{byFile, cli("defaults", "set", "--deny", h.Name)},
	} {
		c.open()
		stream := liveStream(t, box, address)
		c.shut()
		wantCut(t, stream)
		wantClosedTo(t, box, h)
		wantAlive(t, other)
	}
	if answer, err := n.Check(t.Context(), "box", "pypi.org"); !answer.Allowed {
		t.Errorf("the built-in set was not restored: %+v, %v", answer, err)
	}
}

func TestSecretIsRotatedLive(t *testing.T) {
	t.Parallel()
	n, h := lab.Root.Serve(t), lab.NewHost(t).Web(nil)
	setSecret := func(value string) {
		cmd := n.User.Command("postern", "secret", "set", "KEY")
		cmd.Stdin = strings.NewReader(value + "\r\n")
		n.User.Launch(t, cmd).Wait().OK(t)
	}
	setSecret("first-value")
	web := n.Box("box", "--secret", "KEY="+h.Name).Client(t)
	box, err := n.Sandbox(t.Context(), "box")
	lab.Must(t, err)
	trustNode(t, n, web.Transport.(*http.Transport))
	wantSent := func(value string) {
		t.Helper()
		wantGreeting(t, web, fmt.Sprintf("https://%s/?key=%s", h.Name, box.Env["KEY"]), h)
		if got := h.Requests()[len(h.Requests())-1].URI; got != "/?key="+value {
			t.Errorf("the origin got %s, want %s", got, value)
		}
	}
	wantSent("first-value")
	setSecret("second-value")
	wantSent("second-value")
	n.Postern.Kill()
	n.Start()
	web.CloseIdleConnections()
	wantSent("second-value") // the CA, the value and the placeholder are all as they were
}

func trustNode(t *testing.T, n *lab.Served, transport *http.Transport) {
	pem, err := n.CA(context.Background())
	lab.Must(t, err)
	transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
}

func TestSandboxAtItsLimitsDoesNotStopItsNeighbour(t *testing.T) {
	n := lab.Root.Serve(t) // not parallel: it takes half of this process's descriptors
	h, _ := echoHost(t)
	site := lab.NewHost(t).Web(nil)
	greedy, neighbour := n.Box("greedy", "--allow", h.Addr.String()+",*."+h.Domain), n.Box("neighbour", "--allow", site.Name)
	h.UDP(echoPort, nil)
	limited := func(protocol string) bool {
		blocked, err := n.Blocked(t.Context(), "greedy")
		lab.Must(t, err)
		return slices.ContainsFunc(blocked.Hosts, func(b client.BlockedHost) bool { return b.Reason == "limit" && b.Protocol == protocol })
	}
	for range gateway.MaxConnections + 1 {
		if conn, err := greedy.Dial("tcp", h.AddrPort(echoPort)); err == nil {
			t.Cleanup(func() { _ = conn.Close() })
		}
	}
	lab.Eventually(t, "the limit on flows", func() bool {
		for range 64 { // few enough for the gateway's buffer
			_, _ = greedy.Connect(t, "udp", h.AddrPort(echoPort)).Write([]byte("x"))
		}
		return limited("udp")
	})
	lab.Eventually(t, "the limit on connections", func() bool { return limited("tcp") })
	for range 20 {
		web := neighbour.Client(t)
		wantGreeting(t, web, "https://"+site.Name, site)
		wantGreeting(t, web, "http://"+site.Name, site)
		web.CloseIdleConnections()
	}
	n.CLI("create", "late").OK(t)
}
