package gateway

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

// A flow is one TCP connection of a sandbox, from its accept to its event.
type flow struct {
	g    *Gateway
	conn relay.Conn
	// step is given the client's first bytes. It is set before each Peek.
	step func(f *flow, data []byte, err error) (more bool)
	// query is where the client is going, before any bytes were looked at.
	query query
	// pinned says that query.target was given to the proxy, and the name shown must equal it.
	pinned bool
	// patient says that the long deadline for finding a name is running.
	patient bool
	// stage is an inspect.Stage.
	stage atomic.Int32

	// The gateway's lock guards the rest.
	claim    claim
	fallback *admission // where else to dial, if the first address fails
	ctx      context.Context
	cancel   context.CancelFunc
	detached *net.TCPConn
	inward   bool // the sandbox is the origin
	ended    bool
	awaited  bool // Close waits for its events
}

// adopt starts a flow on a client's socket, or resets it and returns nil.
func (g *Gateway) adopt(fd int, q query) *flow {
	f := &flow{g: g, query: q}
	if err := f.conn.Init(g.engine.relay, fd, f); err != nil {
		g.record(decision{}.failed(err).event(q))
		return nil
	}
	if !f.enter() {
		return nil
	}
	return f
}

// enter counts the flow towards its sandbox's limit, or resets it.
func (f *flow) enter() bool {
	g := f.g
	g.mu.Lock()
	closed, full := g.closed, g.roomForConnection()
	if !closed && full == nil && !f.ended {
		g.conns[f] = struct{}{}
		g.engine.share.held.Add(perConnection)
		g.serving.Add(1)
		f.awaited = true
	}
	g.mu.Unlock()
	if closed {
		f.cut()
	} else if full != nil {
		f.refuse(f.unnamed().failed(full))
	}
	return !closed && full == nil
}

// unnamed is a refusal of a flow that has not been judged, under the best name at hand.
func (f *flow) unnamed() decision {
	d := decision{conn: policy.Conn{Name: f.query.target, Addr: f.query.aimed}}
	if len(f.query.known) > 0 {
		d.conn.Name = f.query.known[0].name
	}
	return d.refused(policy.ReasonNoName)
}

// context ends when the flow does.
func (f *flow) context() context.Context {
	f.g.mu.Lock()
	defer f.g.mu.Unlock()
	if f.ctx == nil {
		f.ctx, f.cancel = context.WithCancel(context.Background())
		if f.ended {
			f.cancel()
		}
	}
	return f.ctx
}

// Peeked implements relay.Handler.
func (f *flow) Peeked(data []byte, err error) bool {
	return f.step(f, data, err)
}

// Ended implements relay.Handler.
func (f *flow) Ended(sent, received int64) {
	defer f.done()
	if c := f.leave(); c.made && !c.inspected {
		e := c.decision.event(c.query)
		e.Sent, e.Received = sent, received
		f.g.record(e)
	}
}

// done follows the flow's last event. It is called once, by Ended or for a detached flow.
func (f *flow) done() {
	if f.awaited { // which cannot change once the flow has left
		f.g.serving.Done()
	}
}

// leave stops counting the flow, and returns what it relied on.
func (f *flow) leave() claim {
	f.g.mu.Lock()
	defer f.g.mu.Unlock()
	if f.cancel != nil {
		f.cancel()
	}
	if _, counted := f.g.conns[f]; counted {
		delete(f.g.conns, f)
		f.g.engine.share.held.Add(-perConnection)
	}
	f.ended = true
	return f.claim
}

// refuse resets the flow with d as its one event, which is recorded before the client can react.
func (f *flow) refuse(d decision) {
	f.report(d)
	f.cut()
}

func (f *flow) report(d decision) {
	f.g.mu.Lock()
	f.claim.made = false
	f.g.mu.Unlock()
	f.g.record(d.event(f.query))
}

func (f *flow) cut() {
	f.conn.Reset()
	f.g.mu.Lock()
	detached := f.detached
	f.g.mu.Unlock()
	if detached != nil {
		_ = detached.SetLinger(0) // fails only if it is closed already
		_ = detached.Close()
	}
	f.leave()
}

func (f *flow) close() {
	f.conn.Finish()
	f.cut()
}

func (f *flow) sever() {
	if !f.conn.Sever() { // it may be off the event loop, or still dialling
		f.cut()
	}
}

// serve takes the client off the event loop, and runs handle for it in a goroutine.
func (f *flow) serve(handle func(context.Context, net.Conn)) {
	ctx := f.context()
	fd, err := f.conn.Detach()
	if err != nil {
		return
	}
	conn, err := relay.NetConn(fd)
	if err != nil {
		f.refuse(f.unnamed().failed(err))
		f.done()
		return
	}
	f.g.mu.Lock()
	f.detached, f.claim.inspected = conn, true
	ended := f.ended || f.g.closed
	f.g.mu.Unlock()
	if ended {
		f.cut()
		f.done()
		return
	}
	go func() {
		defer f.done()
		defer f.leave()
		defer conn.Close()
		handle(ctx, conn)
	}()
}
