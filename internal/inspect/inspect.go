// Package inspect parses and judges HTTP, terminating TLS where the policy asks for it.
//
// A request takes one path, whichever protocol brought it:
//
//	read (http1.go, http2.go) → find its target (target.go) → judge (exchange.go) →
//	add secrets (secrets.go) → send (origins.go, pool.go) → scan the response (guard.go) → reply
//
// Every message is parsed and written anew, so the origin sees what was judged and nothing else.
package inspect

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/policy"
)

const (
	// maxRequestHead is several times what common servers accept.
	maxRequestHead = 64 << 10
	// maxResponseHead is what Chromium accepts.
	maxResponseHead = 256 << 10
	// headTimeout bounds a TLS handshake, and a request head once it has begun.
	headTimeout = 30 * time.Second
	// clientIdleTimeout outlasts the pools of common clients, so that they close first.
	clientIdleTimeout = 10 * time.Minute
)

// Options configure an Inspector.
type Options struct {
	// CA returns the authority that signs leaf certificates. It is first called when one is needed.
	CA func() (*trust.CA, error)
	// UpstreamCA names PEM files of roots that origins may chain to, beside the system's.
	UpstreamCA []string
	Dialer     *dial.Dialer
}

// An Admission is the gateway's answer for one host and port.
type Admission struct {
	Policy  *policy.Policy
	Secrets []Secret
	Conn    policy.Conn
	Verdict policy.Verdict
	Route   dial.Route
	// Resolved says that Route's addresses are known to be the host's own, and not merely the one
	// that the sandbox aimed at. It is implied where a name rule won.
	Resolved bool
	// Local, if set, answers the request in place of an origin. Its response is buffered.
	Local http.Handler
	// Dial, if set, replaces the dialer and the pool.
	Dial func(context.Context) (net.Conn, error)
}

// A Stage is how far a request has come on its way to an HTTP/1 origin.
type Stage int32

// The stages. Between requests it is Unsent. A WebSocket is Sending until its client's end has passed.
const (
	Unsent Stage = iota
	Sending
	Sent
)

// A Gate is one client connection's view of its gateway. HTTP/2 calls it concurrently.
type Gate interface {
	// Admit judges a host and port under the policy in force, and resolves the host. It records
	// its own refusals. An error means allowed but unreachable.
	Admit(ctx context.Context, h policy.Host, port uint16) (Admission, error)
	// Hold notes a request in flight until release is called, so that a policy change can cut it.
	// ok is false if the policy in force no longer allows the request.
	Hold(r *policy.Request) (release func(), ok bool)
	// Reached notes a new stage, so that a sandbox that ends can wait for its last request to leave.
	Reached(Stage)
	// Record completes and logs an event.
	Record(event.Event)
	// Tunnel takes over a CONNECT: it judges, answers and relays it. conn is closed once it returns.
	Tunnel(conn net.Conn, buffered []byte, h policy.Host, port uint16)
}

// A Session says how a client connection arrived.
type Session struct {
	Gate Gate
	// Budget is shared by all of the sandbox's connections.
	Budget *Budget
	Port   uint16
	// Aimed is the host of a request that has no Host header.
	Aimed netip.Addr
	// TLS asks for termination, with a certificate for Name.
	TLS bool
	// Name, if set, is the server name or CONNECT target, which every Host must equal.
	Name policy.Host
	// Proxy marks the explicit proxy, which takes absolute URLs and CONNECT.
	Proxy bool
}

// An Inspector serves the HTTP connections of all of a node's sandboxes.
type Inspector struct {
	serverTLS *tls.Config
	origins   *origins
}

// New returns an Inspector. Keys and system roots are loaded when they are first needed.
func New(o Options) (*Inspector, error) {
	origins, err := newOrigins(o.Dialer, o.UpstreamCA)
	if err != nil {
		return nil, err
	}
	return &Inspector{serverTLS: serverConfig(newLeaves(o.CA)), origins: origins}, nil
}

// Close closes the idle origin connections, and keeps no more. Requests in flight go on.
func (in *Inspector) Close() { in.origins.pool.close() }

// Serve answers the requests on conn, from which peeked was already read, until the client or ctx
// ends. It closes conn. A failure shows as a reset if conn has a SetLinger method.
func (in *Inspector) Serve(ctx context.Context, conn net.Conn, peeked []byte, s Session) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &client{Session: s, socket: newSocket(conn, peeked), origins: in.origins, cancel: cancel, tab: tab{budget: s.Budget}}
	defer c.tab.settle()
	defer c.socket.Close()
	defer context.AfterFunc(ctx, c.socket.reset)()

	if !c.afford(connCost) {
		return
	}
	if !s.TLS {
		c.serveHTTP1(ctx, c.socket)
		return
	}
	secured, ok := c.handshake(in.serverTLS)
	if !ok {
		return
	}
	defer secured.Close()
	if secured.ConnectionState().NegotiatedProtocol == "h2" {
		c.serveHTTP2(ctx, secured)
		return
	}
	c.serveHTTP1(ctx, secured)
}

// A client is one connection from a sandbox.
type client struct {
	Session
	socket  *socket
	origins *origins
	cancel  context.CancelFunc
	tab     tab
	// authenticated is set once it has used a scheme that authenticates the connection.
	authenticated atomic.Bool
}

// afford charges the connection for n bytes, or else refuses it.
func (c *client) afford(n int) bool {
	if !c.tab.take(n) {
		c.overBudget()
		return false
	}
	return true
}

func (c *client) overBudget() {
	c.report(event.Event{Reason: string(policy.ReasonLimit), Error: errOverBudget.Error()})
	c.socket.reset()
}

// report records what ended the connection outside any request.
func (c *client) report(e event.Event) {
	e.Stage, e.Host, e.Port, e.Protocol = event.Connect, c.host().String(), c.Port, policy.TCP.String()
	c.Gate.Record(e)
}

// host is where the connection goes, as far as is known without a request.
func (c *client) host() policy.Host {
	if c.Name == (policy.Host{}) && !c.Proxy {
		return policy.Host{Addr: c.Aimed}
	}
	return c.Name
}
