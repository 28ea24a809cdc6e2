package gateway

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/policy"
)

// inspect hands the client to the inspector, which asks the gateway again for every request.
func (f *flow) inspect(first []byte, s inspect.Session) {
	s.Gate, s.Port, s.Aimed = &gate{flow: f, proxy: s.Proxy}, f.query.port, f.query.aimed
	s.Budget = &f.g.budget
	if f.pinned {
		s.Name = policy.Host{Name: f.query.target}
	}
	peeked := bytes.Clone(first)
	f.serve(func(ctx context.Context, conn net.Conn) {
		f.g.engine.upstream.Load().inspector.Serve(ctx, conn, peeked, s)
	})
}

func (f *flow) inspectTLS(a admission, hello []byte) {
	f.g.mu.Lock()
	f.claim.inspected = true
	f.g.mu.Unlock()
	if !f.g.commit(&f.claim, a) {
		f.cut()
		return
	}
	f.inspect(hello, inspect.Session{TLS: true, Name: policy.Host{Name: a.query.shown}})
}

// A gate is the inspector's view of one flow.
type gate struct {
	*flow
	proxy bool
	// judged holds the rules of the oldest admission that a request may still act on.
	judged atomic.Pointer[rules]
}

// Admit implements inspect.Gate.
func (t *gate) Admit(ctx context.Context, h policy.Host, port uint16) (inspect.Admission, error) {
	q := t.query
	if t.proxy {
		q = t.g.askedFor(h, port)
	}
	q.sniffed, q.shown = true, h.Name
	a := t.g.admit(ctx, q)
	if err := t.roomForRequest(); err != nil && a.Allowed {
		a.decision = a.failed(err)
	}
	t.judged.CompareAndSwap(nil, a.rules)
	result := inspect.Admission{Policy: a.rules.policy, Secrets: a.rules.secrets, Conn: a.conn, Verdict: a.Verdict, Route: a.route}
	result.Resolved = a.resolved || hasName(q.known, h.Name)
	switch {
	case !a.Allowed:
		t.g.record(a.event(q))
		return result, nil
	case a.failure != nil:
		return result, a.failure
	case !t.g.commit(&t.claim, a):
		t.cut()
		return result, net.ErrClosed
	case a.portal:
		result.Local = t.g.config.Portal
	case a.local():
		result.Dial = t.g.dialLocal(a)
	}
	return result, nil
}

func (g *Gateway) dialLocal(a admission) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		return asConn(g.connect(ctx, &a))
	}
}

// Hold implements inspect.Gate.
func (t *gate) Hold(r *policy.Request) (release func(), ok bool) {
	g := t.g
	g.mu.Lock()
	if t.claim.requests == nil {
		t.claim.requests = map[*policy.Request]struct{}{}
	}
	t.countStream(1)
	t.claim.requests[r] = struct{}{}
	now := g.rules.Load()
	ok = !t.ended && (now == t.judged.Load() || g.holds(now.policy, &t.claim))
	g.mu.Unlock()
	if !ok {
		t.cut()
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(t.claim.requests, r)
		t.countStream(-1)
	}, ok
}

// countStream counts a request like a connection, if others are in flight beside it. It needs the
// gateway's lock.
func (t *gate) countStream(by int) {
	if len(t.claim.requests) > 0 {
		t.g.streams += by
		t.g.engine.share.held.Add(int64(by))
	}
}

func (t *gate) roomForRequest() error {
	t.g.mu.Lock()
	defer t.g.mu.Unlock()
	if len(t.claim.requests) == 0 {
		return nil
	}
	return t.g.roomForConnection()
}

// Reached implements inspect.Gate.
func (t *gate) Reached(s inspect.Stage) { t.stage.Store(int32(s)) }

// Record implements inspect.Gate.
func (t *gate) Record(e event.Event) {
	t.g.record(e)
}

// Tunnel implements inspect.Gate. The connection goes back to the event loop as a new flow.
func (t *gate) Tunnel(conn net.Conn, buffered []byte, h policy.Host, port uint16) {
	q := t.g.askedFor(h, port)
	fd, err := dial.Descriptor(conn)
	_ = conn.Close()
	t.leave()
	if err != nil {
		t.g.record(decision{}.failed(err).event(q))
	} else if f := t.g.adopt(fd, q); f != nil {
		f.tunnel(h, port, buffered, connectReply)
	}
}
