package inspect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/internal/trust"
)

const (
	// maxSessions bounds the TLS sessions kept for resuming with origins.
	maxSessions = 256
	// maxTries is for an origin that turns every request away. Each try after the first is a new connection.
	maxTries = 4
)

// origins connects to origins, and sends requests to them.
type origins struct {
	dialer   *dial.Dialer
	roots    func() *x509.CertPool
	sessions tls.ClientSessionCache
	pool     pool
}

func newOrigins(dialer *dial.Dialer, rootFiles []string) (*origins, error) {
	roots, err := trust.OriginRoots(rootFiles)
	if err != nil {
		return nil, err
	}
	return &origins{dialer: dialer, roots: roots, sessions: tls.NewLRUClientSessionCache(maxSessions)}, nil
}

// roundTrip sends the request and returns the head of the final response. Its errors are fit to
// show to the sandbox.
func (o *origins) roundTrip(ctx context.Context, x *exchange) (*response, error) {
	key := x.poolKey()
	key.parent = x.forwarder(o.dialer)
	for try := 1; ; try++ {
		conn, reused, err := o.obtain(ctx, x, key, try > 1)
		if err != nil {
			return nil, err
		}
		x.event.Address = conn.addr
		r, err := conn.roundTrip(ctx, x)
		if err == nil {
			return r, nil
		}
		if errors.As(err, new(*leakError)) || errors.As(err, new(parentError)) || errors.Is(err, errOverBudget) {
			return nil, err
		}
		// The origin may have closed a pooled connection just as the request left. In HTTP/2 it says
		// so, and the client would have sent any request again.
		again := ctx.Err() == nil && try < maxTries &&
			(reused && x.replayable() || conn.http2 != nil && turnedAway(err) && x.upload.rewind())
		if !again {
			return nil, x.explain(err)
		}
	}
}

// explain words a failed round trip. err itself may quote what the origin sent, and so a secret.
func (x *exchange) explain(err error) error {
	switch {
	case errors.Is(err, errBrokenUpload):
		return errBrokenUpload
	case errors.Is(err, errHeadTooLarge):
		return fmt.Errorf("%s sent a response whose head is larger than %d KiB", x.host, maxResponseHead>>10)
	case errors.Is(err, errUnaskedUpgrade):
		return fmt.Errorf("%s %w", x.host, errUnaskedUpgrade)
	}
	return fmt.Errorf("%s closed the connection, or sent no valid response", x.host)
}

func (x *exchange) replayable() bool { return x.upload.none && safeMethod(x.req.Method) }

func safeMethod(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

func (x *exchange) poolKey() poolKey {
	// These schemes authenticate the connection and not the request, so from then on this client
	// shares its origin connections with no other.
	scheme, _, _ := strings.Cut(x.header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "NTLM") || strings.EqualFold(scheme, "Negotiate") {
		x.client.authenticated.Store(true)
	}
	a := &x.admission
	key := poolKey{policy: a.Policy, host: x.host, name: a.Route.Name, port: x.port, tls: x.tls, http2: x.req.ProtoMajor == 2, narrow: x.narrow}
	if x.client.authenticated.Load() {
		key.owner = x.client
	}
	return key
}

// obtain returns a connection that is reserved for one request.
func (o *origins) obtain(ctx context.Context, x *exchange, key poolKey, fresh bool) (c *originConn, reused bool, err error) {
	if x.admission.Dial != nil {
		c, err = o.connect(ctx, x, key)
		return c, false, err
	}
	if !fresh {
		c, dialled := o.pool.take(ctx, key, x.admission.Route.Addrs, x.replayable())
		if c != nil {
			return c, true, nil
		}
		defer dialled()
	}
	if c, err = o.connect(ctx, x, key); err == nil {
		o.pool.adopt(c)
	}
	return c, false, err
}

// connect speaks to the origin as the client does to us: HTTP/2 is offered only for a client that
// uses it, and is assumed without TLS only if the client assumed it.
func (o *origins) connect(ctx context.Context, x *exchange, key poolKey) (*originConn, error) {
	conn, addr, err := o.dial(ctx, x, key)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", x.host, err)
	}
	c := &originConn{key: key, addr: addr, socket: newSocket(conn, nil)}
	c.conn = c.socket
	multiplexed := key.http2
	if key.tls {
		c.conn, multiplexed, err = o.handshake(ctx, c.socket, key)
	}
	if err == nil && multiplexed {
		c.http2, err = newHTTP2Conn(ctx, c.conn, key.narrow)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	if !multiplexed {
		c.in = newMessageReader(c)
	}
	return c, nil
}

func (o *origins) dial(ctx context.Context, x *exchange, key poolKey) (conn net.Conn, addr netip.Addr, err error) {
	switch a := &x.admission; {
	case a.Dial != nil:
		conn, err = a.Dial(ctx)
		return conn, addr, err
	case key.parent != nil:
		conn, err = o.dialer.DialParent(ctx, key.parent)
		return conn, firstAddr(a.Route), err
	default:
		return o.dialer.Dial(ctx, a.Route)
	}
}

func (o *origins) handshake(ctx context.Context, socket net.Conn, key poolKey) (_ net.Conn, http2 bool, _ error) {
	config := &tls.Config{
		ServerName: key.host.String(), RootCAs: o.roots(), ClientSessionCache: o.sessions,
		MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
	}
	if key.http2 {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	ctx, cancel := context.WithTimeout(ctx, headTimeout)
	defer cancel()
	conn := tls.Client(socket, config)
	err := conn.HandshakeContext(ctx)
	if invalid := (*tls.CertificateVerificationError)(nil); errors.As(err, &invalid) {
		return nil, false, fmt.Errorf("the certificate of %s is not valid: %w", key.host, invalid.Err)
	}
	if err != nil {
		return nil, false, fmt.Errorf("the TLS handshake with %s failed: %w", key.host, err)
	}
	return conn, conn.ConnectionState().NegotiatedProtocol == "h2", nil
}
