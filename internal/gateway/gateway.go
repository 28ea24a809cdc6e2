package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

// Config describes one sandbox. Its functions must not block.
type Config struct {
	Node, Project, Sandbox string
	// Sockets is nil for a sandbox that only uses the node's proxy.
	Sockets *link.Sockets
	Inside  link.Inside
	Policy  *policy.Policy
	Secrets []inspect.Secret
	Record  func(event.Event)
	// Address is the sandbox's own; zero means link.SandboxAddr.
	Address netip.Addr
	// Peer returns the group member of that name, or nil.
	Peer func(policy.Name) *Gateway
	// Portal serves http://postern.internal/.
	Portal http.Handler
	// DHCP answers a guest's DHCP message, or returns nil.
	DHCP func(request []byte) (reply []byte)
	// OnQuestion is called when Questions has changed.
	OnQuestion func()
}

// rules are what Update swaps.
type rules struct {
	policy  *policy.Policy
	secrets []inspect.Secret
}

// A Gateway is one sandbox's only way out.
type Gateway struct {
	engine *Engine
	config Config
	rules  atomic.Pointer[rules]
	ctx    context.Context
	cancel context.CancelFunc

	tcp, udp, rawUDP, icmp *relay.Socket

	book      book
	stock     stock
	budget    inspect.Budget
	refusals  refusalLog
	lookups   singleflight.Group
	lookupCap *rate.Limiter
	serving   sync.WaitGroup // connections and admissions whose last event is yet to be recorded
	lent      atomic.Int32   // streams from DialInside that are open
	waiting   atomic.Int32   // DNS queries
	stalledAt atomic.Int64   // when running out of descriptors was last recorded, in seconds

	changing  sync.Mutex // serialises changes to the rules and to the two tables below
	hostPorts map[uint16]hostPort
	published map[uint16]published

	mu        sync.Mutex
	closed    bool
	conns     map[*flow]struct{}
	visitors  map[*flow]struct{} // peers' connections to this sandbox
	streams   int                // HTTP/2 requests beyond one a connection, each of which may hold an origin's
	datagrams map[flowKey]*datagramFlow
	questions map[questionKey]*question
}

// Open starts to serve a sandbox. It takes over c.Sockets, even if it fails.
func (e *Engine) Open(c Config) (*Gateway, error) {
	if !c.Address.IsValid() {
		c.Address = link.SandboxAddr
	}
	g := &Gateway{
		engine: e, config: c, lookupCap: rate.NewLimiter(LookupsPerSecond, LookupBurst),
		hostPorts: map[uint16]hostPort{}, published: map[uint16]published{},
		conns: map[*flow]struct{}{}, visitors: map[*flow]struct{}{},
		datagrams: map[flowKey]*datagramFlow{}, questions: map[questionKey]*question{},
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	e.share.gateways.Add(1)
	g.stock.open = c.Inside.Sockets
	g.refusals.record, g.refusals.search = g.record, sync.OnceValue(e.upstream.Load().resolver.Search)
	g.rules.Store(&rules{c.Policy, c.Secrets})
	g.config.Policy, g.config.Secrets = nil, nil
	err := g.listen(c.Sockets)
	if err == nil {
		err = g.Update(c.Policy, c.Secrets)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *Gateway) listen(s *link.Sockets) error {
	if s == nil {
		return nil
	}
	g.tcp, g.udp, g.rawUDP, g.icmp = relay.NewSocket(s.TCP), relay.NewSocket(s.UDP), relay.NewSocket(s.RawUDP), relay.NewSocket(s.ICMP)
	r := g.engine.relay
	err := cmp.Or(keepAlive(s.TCP), r.Accept(g.tcp, g.accept, g.stalled), r.Receive(g.udp, g.receiveUDP), r.Receive(g.icmp, g.receivePings))
	if err != nil {
		return fmt.Errorf("listening in the gateway: %w", err)
	}
	return nil
}

// Policy returns the policy in force.
func (g *Gateway) Policy() *policy.Policy {
	return g.rules.Load().policy
}

// Update puts p in force. Before it returns, it cuts the flows that p does not allow or must
// inspect, and answers the questions that p settles. On an error nothing has changed.
func (g *Gateway) Update(p *policy.Policy, secrets []inspect.Secret) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.ctx.Err() != nil {
		return nil
	}
	if err := g.setHostPorts(p.HostPorts()); err != nil {
		return err
	}
	g.mu.Lock()
	g.rules.Store(&rules{p, secrets})
	doomed := g.flowsWhere(func(c *claim) bool { return !g.holds(p, c) })
	g.mu.Unlock()
	severAll(doomed)
	g.settleQuestions(p)
	return nil
}

// Close cuts every flow, and records the last events before it returns.
func (g *Gateway) Close() {
	g.changing.Lock()
	defer g.changing.Unlock()
	g.mu.Lock()
	if !g.closed {
		g.engine.share.gateways.Add(-1)
	}
	g.closed = true
	all := g.allFlows()
	g.mu.Unlock()
	if g.tcp != nil {
		closeAll([]*relay.Socket{g.tcp, g.udp, g.rawUDP, g.icmp})
	}
	_ = g.setHostPorts(nil) // only opening a port can fail
	for port := range g.published {
		g.unpublish(port)
	}
	spread(all, cutter.close)
	g.cancel()
	g.dropQuestions()
	g.stock.drop()
	g.serving.Wait()
	g.refusals.flush()
}

// goAwaited starts a flow's admission, which may record an event after the flow has been cut. Once
// Close has begun it starts nothing, and leaves the flow to that.
func (g *Gateway) goAwaited(admit func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.serving.Go(admit)
	}
}

func closeAll(sockets []*relay.Socket) {
	for _, s := range sockets {
		s.Close()
	}
}

// Stats count what a sandbox has open.
type Stats struct{ Connections, Flows int }

// Stats returns the current counts.
func (g *Gateway) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Stats{len(g.conns), len(g.datagrams)}
}

func (g *Gateway) record(e event.Event) {
	if g.config.Record != nil {
		e.Time, e.Node, e.Project, e.Sandbox = time.Now(), g.config.Node, g.config.Project, g.config.Sandbox
		g.config.Record(e)
	}
}

// stalled records, once a second at most, that connections are waiting for a descriptor.
func (g *Gateway) stalled(err error) {
	if now := time.Now().Unix(); g.stalledAt.Swap(now) != now {
		g.record(decision{}.failed(err).event(query{}))
	}
}
