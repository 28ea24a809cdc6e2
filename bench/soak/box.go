package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/internal/link"
)

// A box is one sandbox. It does one thing at a time, so it always knows the right verdict.
type box struct {
	*soak
	t      lab.T
	name   string
	random *rand.Rand
	ns     *lab.Namespace
	// direct keeps its connections. proxied goes through the gateway's explicit proxy.
	direct, proxied *http.Client
	// steady must outlast every change of rules. granted is open while the box's own rule is.
	steady, granted net.Conn
}

func (s *soak) newBox(t lab.T, name string, random *rand.Rand) *box {
	_, err := s.node.Create(context.Background(), client.CreateRequest{Name: name, Project: project})
	lab.Must(t, err)
	t.Cleanup(func() { lab.Must(t, s.node.Remove(context.Background(), name)) })
	ns := s.node.EnterFor(t, name)
	b := &box{soak: s, t: t, name: name, random: random, ns: ns, direct: ns.Client(t), proxied: ns.Client(t)}
	ca, err := s.node.CA(context.Background())
	lab.Must(t, err)
	for _, c := range []*http.Client{b.direct, b.proxied} {
		c.Transport.(*http.Transport).TLSClientConfig.RootCAs.AppendCertsFromPEM(ca)
	}
	b.direct.Transport.(*http.Transport).IdleConnTimeout = 30 * time.Second // or each new name would keep one open
	proxied := b.proxied.Transport.(*http.Transport)
	proxied.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: fmt.Sprintf("%s:%d", link.GatewayAddr, link.ProxyPort)})
	proxied.DisableKeepAlives, proxied.ForceAttemptHTTP2 = true, false
	b.steady = ns.Connect(t, "tcp", s.open.NamePort(7))
	return b
}

// act does one thing at random, and ends the box's life if the result is wrong.
func (b *box) act() {
	actions := map[string]func() error{
		"download":             func() error { return b.download(b.pick("http://", "https://") + b.open.Name) },
		"read":                 func() error { return b.download("https://" + b.readOnly.Name) },
		"new name":             func() error { return b.download("https://" + lab.Unique("n") + ".good." + b.flaky.Domain) },
		"steady stream":        func() error { return echo(b.steady) },
		"echo":                 func() error { return b.echoOnce(b.pick("tcp", "udp"), b.open.NamePort(7)) },
		"origin that resets":   func() error { return want(b.echoOnce("tcp", b.resets.NamePort(7)), syscall.ECONNRESET) },
		"refused connection":   func() error { return want(b.echoOnce("tcp", b.closed.AddrPort(7)), syscall.ECONNRESET) },
		"refused datagram":     func() error { return wantFailure(b.echoOnce("udp", b.closed.AddrPort(7))) },
		"refused download":     func() error { return wantFailure(b.download(b.pick("http://", "https://") + b.closed.Name)) },
		"many names":           b.resolveMany,
		"write":                b.write,
		"rule change":          b.toggle,
		"failing resolver":     b.failToResolve,
		"slow client":          b.shakeHandsSlowly,
		"silent client":        b.staySilent,
		"client that gives up": b.abandon,
	}
	name := b.pick(slices.Sorted(maps.Keys(actions))...)
	if err := actions[name](); err != nil {
		b.t.Fatalf("%s: %v", name, err)
	}
}

func (b *box) pick(choices ...string) string { return choices[b.random.IntN(len(choices))] }

func (b *box) anyClient() *http.Client { return []*http.Client{b.direct, b.proxied}[b.random.IntN(2)] }

func want(got, wanted error) error {
	if errors.Is(got, wanted) {
		return nil
	}
	return fmt.Errorf("got %v, want %v", got, wanted) //nolint:errorlint // got may be nil
}

func wantFailure(err error) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("got %v, want a refusal", err) //nolint:errorlint // err may be nil
	}
	return nil
}

func echo(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	_, err := io.WriteString(conn, "ping")
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 4))
	}
	return err
}

// with opens a connection for f alone.
func (b *box) with(network, address string, f func(net.Conn) error) error {
	conn, err := b.ns.Dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return f(conn)
}

func (b *box) echoOnce(network, address string) error { return b.with(network, address, echo) }

func (b *box) download(url string) error {
	status, body, err := lab.Get(b.anyClient(), url)
	if err == nil && len(body) != downloadSize {
		err = fmt.Errorf("%s: status %d: %.200s", url, status, body)
	}
	return err
}

func (b *box) write() error {
	response, err := b.anyClient().Post("https://"+b.readOnly.Name, "text/plain", strings.NewReader("data"))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusForbidden {
		return errors.New(response.Status)
	}
	return nil
}

// toggle allows or revokes the box's own rule. Either must hold as soon as the call returns.
func (b *box) toggle() error {
	rules := client.RulesText("allow: ['" + b.toggled.NamePort(7) + "']")
	if b.granted == nil {
		if _, err := b.node.Merge(context.Background(), b.name, rules); err != nil {
			return err
		}
		b.granted = b.ns.Connect(b.t, "tcp", b.toggled.NamePort(7))
		return echo(b.granted)
	}
	conn := b.granted
	b.granted = nil
	defer conn.Close()
	before := echo(conn)
	_, err := b.node.Revoke(context.Background(), b.name, rules)
	return errors.Join(before, err, want(echo(conn), syscall.ECONNRESET),
		want(b.echoOnce("tcp", b.toggled.AddrPort(7)), syscall.ECONNRESET))
}

// resolveMany fills the node's DNS cache early in the run.
func (b *box) resolveMany() (err error) {
	for range 30 {
		_, failure := b.ns.Resolver().LookupNetIP(context.Background(), "ip4", lab.Unique("n")+".good."+b.flaky.Domain+".")
		err = errors.Join(err, failure)
	}
	return err
}

// failToResolve shows a name that the node's resolver fails on, and does not wait for a time-out.
func (b *box) failToResolve() error {
	name := lab.Unique("n") + b.pick(".failing.", ".silent.") + b.flaky.Domain
	err := b.with("tcp", b.closed.AddrPort(443), func(conn net.Conn) error {
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		return tls.Client(conn, lab.CA.ClientConfig(name)).Handshake()
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return want(err, syscall.ECONNRESET)
}

func (b *box) shakeHandsSlowly() error {
	return b.with("tcp", b.open.AddrPort(443), func(conn net.Conn) error {
		return tls.Client(slowConn{conn}, lab.CA.ClientConfig(b.open.Name)).Handshake()
	})
}

type slowConn struct{ net.Conn }

func (c slowConn) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, 100) {
		time.Sleep(30 * time.Millisecond)
		if _, err := c.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// staySilent leaves a connection for Postern to end.
func (b *box) staySilent() error {
	b.ns.Connect(b.t, "tcp", b.open.AddrPort([]uint16{80, 443}[b.random.IntN(2)]))
	return nil
}

// abandon starts a download and drops it.
func (b *box) abandon() error {
	response, err := b.anyClient().Get("https://" + b.pick(b.open.Name, b.readOnly.Name))
	if err == nil {
		_ = response.Body.Close()
	}
	return err
}
