package gateway

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-sh/postern/policy"
)

// A claim is what an open flow relies on. The gateway's lock guards it.
type claim struct {
	made      bool // else the flow relies on no rule, or not yet
	query     query
	decision  decision
	resolved  bool        // Postern resolved the address from the name
	hello     policy.Name // a server name that came after the dial
	inspected bool
	requests  map[*policy.Request]struct{} // in flight
}

// commit makes a the basis of c, and reports whether it is still good. A policy change that came
// while a was being decided has not seen it, so it is judged again here.
func (g *Gateway) commit(c *claim, a admission) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.made, c.query, c.decision, c.resolved = true, a.query, a.decision, a.resolved
	now := g.rules.Load()
	return !g.closed && (now == a.rules && c.hello == "" || g.holds(now.policy, c))
}

// holds reports whether p allows all that c relies on.
func (g *Gateway) holds(p *policy.Policy, c *claim) bool {
	if !c.made {
		return true
	}
	d, was := g.judge(p, c.query), c.decision
	if d.local() || was.local() {
		return d.Allowed && d.peer == was.peer && d.nodePort == was.nodePort && d.portal == was.portal
	}
	if !d.Allowed && !d.maybe || d.Inspect && !c.inspected {
		return false
	}
	at := g.guard(p, c.query, g.decide(p, c.query, d.conn.Name, was.conn.Addr))
	if !at.Allowed || at.Inspect && !c.inspected || (at.By == policy.ByName || !d.conn.Addr.IsValid()) && !g.answersFor(c, d.conn.Name) {
		return false
	}
	if hello := g.decide(p, c.query, c.hello, was.conn.Addr); c.hello != "" && (!hello.Allowed || hello.Inspect) {
		return false
	}
	for r := range c.requests {
		if !p.DecideRequest(*r).Allowed {
			return false
		}
	}
	return true
}

// answersFor reports whether the address that c was dialled to belongs to name. It need not, if
// the sandbox chose it under a wider rule and merely showed that name.
func (g *Gateway) answersFor(c *claim, name policy.Name) bool {
	was := c.decision.conn
	return c.resolved && was.Name == name ||
		was.Addr == c.query.aimed && hasName(c.query.known, name) ||
		slices.Contains(g.engine.upstream.Load().resolver.NamesOf(was.Addr), name)
}

type cutter interface {
	cut()
	// sever stops the traffic, and may leave the rest to cut.
	sever()
	// close is cut, but spares a stream that has been passed on whole.
	close()
	// progress reports whether close would lose nothing of the sandbox's, and if it would, whether
	// that waits for its receiver to read.
	progress() (passed, blocked bool)
}

// flowsWhere needs the gateway's lock.
func (g *Gateway) flowsWhere(match func(*claim) bool) []cutter {
	var found []cutter
	for f := range g.conns {
		if match(&f.claim) {
			found = append(found, f)
		}
	}
	for _, f := range g.datagrams {
		if match(&f.claim) {
			found = append(found, f)
		}
	}
	return found
}

const (
	// worthAGoroutine is how many flows take longer to cut than a goroutine takes to start.
	worthAGoroutine = 64
	// replyFirst is time for a change to be stored and answered, before its sockets are cleared away.
	replyFirst = 10 * time.Millisecond
)

func cutAll(flows []cutter) { spread(flows, cutter.cut) }

// severAll is cutAll for a caller who is waited for. When it returns, the sandbox has its resets and
// no further byte is relayed. Closing many sockets takes twice as long again, and follows by itself.
func severAll(flows []cutter) {
	if len(flows) <= worthAGoroutine {
		cutAll(flows)
		return
	}
	spread(flows, cutter.sever)
	time.AfterFunc(replyFirst, func() { cutAll(flows) })
}

// spread shares out the work, since the kernel delivers each reset in the caller's time.
func spread(flows []cutter, do func(cutter)) {
	var taken atomic.Int64
	work := func() {
		for i := taken.Add(1); i <= int64(len(flows)); i = taken.Add(1) {
			do(flows[i-1])
		}
	}
	var others sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0)-1, len(flows)/worthAGoroutine) {
		others.Go(work)
	}
	work()
	others.Wait()
}
