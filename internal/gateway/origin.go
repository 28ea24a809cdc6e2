package gateway

import (
	"context"
	"net/netip"
	"slices"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/internal/relay"
)

// dial attaches the origin, and then has release deal with the client's first bytes. The first
// address is tried from the event loop; all else needs a goroutine.
func (f *flow) dial(a admission, first []byte, release func(*relay.Conn, []byte)) {
	if !f.g.commit(&f.claim, a) {
		f.cut()
		return
	}
	dialer := f.g.engine.upstream.Load().dialer
	if len(a.route.Addrs) == 0 || !dialer.Direct(a.route) {
		release(&f.conn, first)
		f.dialSlowly(a)
		return
	}
	patience := dial.Timeout
	if addrs := a.route.Addrs; len(addrs) > 1 {
		rest := a
		rest.route.Addrs = slices.Concat(addrs[1:], addrs[:1])
		f.g.mu.Lock()
		f.fallback, patience = &rest, dial.AddressTimeout
		f.g.mu.Unlock()
	}
	fd, err := dialer.Start(netip.AddrPortFrom(a.route.Addrs[0], a.route.Port), a.query.sniffed && len(first) > 0)
	if err == nil {
		f.conn.Join(fd)
	} else {
		f.DialFailed(err)
	}
	release(&f.conn, first)
	f.conn.DialFor(patience)
}

// DialFailed implements relay.Handler.
func (f *flow) DialFailed(err error) {
	f.g.mu.Lock()
	fallback, d := f.fallback, f.claim.decision
	f.fallback = nil
	f.g.mu.Unlock()
	if fallback == nil {
		f.refuse(d.failed(err))
		return
	}
	f.dialSlowly(*fallback)
}

func (f *flow) dialSlowly(a admission) {
	ctx := f.context()
	go func() {
		fd, err := f.g.connect(ctx, &a)
		switch {
		case err != nil && ctx.Err() != nil: // it was cut, and has had its event
		case err != nil:
			f.refuse(a.failed(err))
		case !f.g.commit(&f.claim, a):
			relay.Abort(fd)
			f.cut()
		default:
			f.conn.Join(fd)
		}
	}()
}

// connect dials a, and notes in it which of its addresses answered.
func (g *Gateway) connect(ctx context.Context, a *admission) (int, error) {
	if a.peer != nil {
		return a.peer.connectInside(ctx, a.query.port)
	}
	fd, addr, err := g.engine.upstream.Load().dialer.Connect(ctx, a.route)
	if err == nil && addr.IsValid() && !a.local() {
		a.conn.Addr = addr
	}
	return fd, err
}
