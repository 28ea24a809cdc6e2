package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/policy"
)

// An admission is a decision, and the addresses that were checked for it.
type admission struct {
	decision
	query query
	rules *rules
	route dial.Route
	// resolved says that the addresses came from the name, and not from the sandbox.
	resolved bool
}

// errMustWait ends a step that was tried on an event loop, and has to be repeated off it.
var errMustWait = errors.New("the answer is not at hand")

// onLoop is the context of a step that must not wait.
type onLoop struct{ context.Context }

func (g *Gateway) now() context.Context { return onLoop{g.ctx} }

func mayWait(ctx context.Context) bool {
	_, hurried := ctx.(onLoop)
	return !hurried
}

func (a admission) pending() bool {
	return errors.Is(a.failure, errMustWait)
}

// admit decides q under the rules in force, and finds where it may be dialled.
func (g *Gateway) admit(ctx context.Context, q query) admission {
	a := g.locate(ctx, q)
	if !a.Ask || a.failure != nil {
		return a
	}
	if err := g.ask(ctx, a); err != nil {
		a.decision = a.failed(err)
		return a
	}
	return g.locate(ctx, q)
}

func (g *Gateway) locate(ctx context.Context, q query) admission {
	a := admission{query: q, rules: g.rules.Load()}
	a.decision = g.judge(a.rules.policy, q)
	a.route = dial.Route{Name: a.conn.Name, Port: q.port}
	switch {
	case !a.Allowed && !a.maybe, a.peer != nil, a.portal:
	case a.nodePort != 0:
		a.route = dial.Route{Addrs: []netip.Addr{loopback, netip.IPv6Loopback()}, Port: a.nodePort}
	case a.conn.Addr.IsValid():
		a.route.Addrs = []netip.Addr{a.conn.Addr}
	default:
		a.resolved = true
		g.resolve(ctx, &a)
	}
	return a
}

// resolve fills in the addresses of the admission's name that the policy allows.
func (g *Gateway) resolve(ctx context.Context, a *admission) {
	name, inspect := a.conn.Name, a.Inspect
	answer, err := g.lookup(ctx, name, dns.TypeA)
	switch {
	case errors.Is(err, errParentOnly) && a.query.proto == policy.TCP:
		return
	case err == nil && len(answer.Addrs) == 0:
		err = fmt.Errorf("%s has no IPv4 address", name)
	}
	if err != nil {
		a.decision = a.failed(err)
		return
	}
	g.keepIfGuarded(a.rules.policy, name, answer)
	for i, addr := range answer.Addrs {
		d := g.guard(a.rules.policy, a.query, g.decide(a.rules.policy, a.query, name, addr))
		if d.Allowed {
			a.route.Addrs, inspect = append(a.route.Addrs, addr), inspect || d.Inspect
		}
		if i == 0 || d.Allowed && (!a.Allowed || addr == a.query.aimed) {
			a.decision = d
		}
	}
	a.Inspect = a.Allowed && inspect
	// The address that the client chose goes first: it may be balancing load, or coming back.
	if i := slices.Index(a.route.Addrs, a.conn.Addr); i > 0 {
		a.route.Addrs[0], a.route.Addrs[i] = a.route.Addrs[i], a.route.Addrs[0]
	}
	// Company proxies filter by name, and most refuse a bare address.
	if a.By != policy.ByAddress && a.query.proto == policy.TCP && !g.engine.upstream.Load().dialer.Direct(a.route) {
		a.route.Addrs = nil
	}
}
