// Package gateway handles one sandbox's traffic: it accepts it, finds its name, has the policy
// decide, and relays or refuses it.
//
// Every entry ends in the same three steps:
//
//	judge   a query (what was aimed at, and which names are known for it) becomes a decision
//	admit   waits for a person if asked to, and turns a name into checked addresses
//	commit  notes what the flow relies on, so that a policy change can cut it
package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/internal/resolver"
	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/policy"
)

// Options configure an Engine.
type Options struct {
	Config policy.Config
	CA     func() (*trust.CA, error)
	Getenv func(string) string
	// Observe, if set, is told of every address before it is dialled, and may veto it.
	Observe func(netip.AddrPort) error
}

// An Engine is what the gateways of one node share.
type Engine struct {
	relay     *relay.Relay
	upstream  atomic.Pointer[upstream]
	strangers lobby
	share     share

	mu       sync.Mutex
	options  Options
	cluster  []netip.Addr
	reserved map[uint16]int
}

// upstream is the node's way out, which a reload replaces as a whole.
type upstream struct {
	dialer    *dial.Dialer
	resolver  *resolver.Resolver
	inspector *inspect.Inspector
	// parentOnly holds, until the time given, names that only the parent proxy can resolve.
	parentOnly *lru.Cache[policy.Name, time.Time]
}

// NewEngine starts an engine.
func NewEngine(o Options) (*Engine, error) {
	up, err := newUpstream(o)
	if err != nil {
		return nil, err
	}
	r, err := relay.New()
	if err != nil {
		up.close()
		return nil, err
	}
	e := &Engine{relay: r, options: o, reserved: map[uint16]int{}}
	e.share.init()
	e.upstream.Store(up)
	return e, nil
}

func newUpstream(o Options) (*upstream, error) {
	names, err := resolver.New(resolver.Options{Upstreams: o.Config.UpstreamDNS})
	if err != nil {
		return nil, fmt.Errorf("upstream_dns: %w", err)
	}
	dialer, err := dial.New(dial.Options{Proxy: o.Config.UpstreamProxy, Getenv: o.Getenv, Observe: o.Observe})
	if err != nil {
		return nil, err
	}
	inspector, err := inspect.New(inspect.Options{CA: o.CA, UpstreamCA: o.Config.UpstreamCA, Dialer: dialer})
	if err != nil {
		dialer.Close()
		return nil, err
	}
	parentOnly, _ := lru.New[policy.Name, time.Time](maxRecords) // fails only for a size below 1
	return &upstream{dialer, names, inspector, parentOnly}, nil
}

func (up *upstream) close() {
	up.inspector.Close()
	up.dialer.Close()
}

// Reload takes over the upstream settings of c for new connections. On an error the old ones stay.
func (e *Engine) Reload(c policy.Config) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	o, old := e.options, e.upstream.Load()
	o.Config = c
	up, err := newUpstream(o)
	if err != nil {
		return err
	}
	if slices.Equal(c.UpstreamDNS, e.options.Config.UpstreamDNS) {
		up.resolver = old.resolver // it remembers which addresses belong to read-only hosts
	}
	up.dialer.SetCluster(e.cluster)
	e.options = o
	e.upstream.Store(up)
	old.close()
	return nil
}

// SetCluster names the other nodes' addresses, which count as the node's own.
func (e *Engine) SetCluster(addrs []netip.Addr) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cluster = addrs
	e.upstream.Load().dialer.SetCluster(addrs)
}

// Reserve keeps every sandbox's host_ports from a port of the node, until release is called.
func (e *Engine) Reserve(port uint16) (release func()) {
	count := func(by int) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.reserved[port] += by; e.reserved[port] == 0 {
			delete(e.reserved, port)
		}
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

func (e *Engine) isReserved(port uint16) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.reserved[port] > 0
}

// Close stops the engine. Close its gateways first.
func (e *Engine) Close() {
	e.relay.Close()
	e.upstream.Load().close()
}
