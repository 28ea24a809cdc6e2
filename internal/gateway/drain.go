package gateway

import (
	"context"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/internal/relay"
)

// A program may send, close and exit, and count on the kernel to deliver. Here its bytes have only
// reached the gateway, which may still be dialling. So a sandbox is drained before it is closed.

// drainPatience is for a lookup and a dial across the world, with one packet lost. It runs only
// while no bytes are waiting for an origin that has answered.
const drainPatience = 2 * time.Second

// Drain waits until all that the sandbox has sent is in the hands of the node's kernel, and returns
// how many flows are short of that. It is for when the sandbox's programs have ended, and cuts nothing.
func (g *Gateway) Drain(ctx context.Context) (unfinished int) {
	const longestPause = 20 * time.Millisecond
	var waited time.Duration // not by the clock, which runs on while Postern is stopped
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, longestPause) {
		arriving := g.arriving() // first, for what arrives meanwhile is a flow afterwards
		count, blocked := g.unfinished()
		if g.isClosed() { // which cut the flows that were counted last
			return unfinished
		}
		if unfinished = count; blocked {
			waited = 0
		}
		if !arriving && unfinished == 0 || waited > drainPatience || ctx.Err() != nil {
			return unfinished
		}
		time.Sleep(pause)
		waited += pause
	}
}

func (g *Gateway) isClosed() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.closed
}

// arriving reports whether a connection or datagram of the sandbox has yet to become a flow.
func (g *Gateway) arriving() bool {
	var entries []*relay.Socket
	if g.tcp != nil {
		entries = append(entries, g.tcp, g.udp)
	}
	g.changing.Lock()
	for _, listeners := range g.hostPorts {
		entries = append(entries, listeners...)
	}
	g.changing.Unlock()
	for _, s := range entries {
		if s.Busy() {
			return true
		}
	}
	return false
}

func (g *Gateway) unfinished() (count int, blocked bool) {
	g.mu.Lock()
	all := g.allFlows()
	g.mu.Unlock()
	count = int(g.lent.Load())
	blocked = count > 0 // once the server has ended, only a slow reader keeps one open
	for _, f := range all {
		if passed, waits := f.progress(); !passed {
			count, blocked = count+1, blocked || waits
		}
	}
	return count, blocked
}

// allFlows returns those that end with the sandbox. It needs the gateway's lock.
func (g *Gateway) allFlows() []cutter {
	all := g.flowsWhere(func(*claim) bool { return true })
	for f := range g.visitors {
		all = append(all, visitor{f})
	}
	return all
}

// A visitor is a peer's flow, as seen by the sandbox that is its origin.
type visitor struct{ *flow }

// visit lists the flow with the peer that it leads to, until it ends.
func (f *flow) visit(peer *Gateway) {
	peer.mu.Lock()
	peer.visitors[f] = struct{}{}
	peer.mu.Unlock()
	context.AfterFunc(f.context(), func() {
		peer.mu.Lock()
		defer peer.mu.Unlock()
		delete(peer.visitors, f)
	})
}

func (v visitor) progress() (passed, blocked bool) { return v.conn.Progress(true) }

func (f *flow) progress() (passed, blocked bool) {
	f.g.mu.Lock()
	detached, inward := f.detached, f.inward
	f.g.mu.Unlock()
	if detached == nil {
		return f.conn.Progress(inward)
	}
	// With no request on its way, the inspector ends the flow by itself when it finds the client gone.
	stage := inspect.Stage(f.stage.Load())
	return stage == inspect.Sent && !hasUnread(detached), stage == inspect.Sending
}

func hasUnread(conn *net.TCPConn) bool {
	var unread int
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // a closed one has none
	}
	return unread > 0
}

func (f *datagramFlow) progress() (passed, blocked bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.origin != nil, false
}
