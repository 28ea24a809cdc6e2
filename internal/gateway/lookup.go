package gateway

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/resolver"
	"github.com/postern-sh/postern/policy"
)

const (
	// localPatience is how long the node's own DNS gets where a parent proxy could resolve instead.
	// Company resolvers often drop queries for outside names.
	localPatience = time.Second
	// parentOnlyFor is how long a name is left to the parent before the node's DNS is asked again.
	parentOnlyFor = time.Minute
)

var errParentOnly = errors.New("only the parent proxy can resolve this name")

// lookup resolves a name that the policy allows to be resolved.
func (g *Gateway) lookup(ctx context.Context, name policy.Name, qtype uint16) (*resolver.Answer, error) {
	up := g.engine.upstream.Load()
	answer, cached := up.resolver.Cached(name, qtype)
	if cached && len(answer.Addrs) > 0 {
		return answer, nil
	}
	if qtype != dns.TypeA || !up.dialer.Proxies(name) {
		if cached {
			return answer, nil
		}
		return g.lookupUpstream(ctx, up, name, qtype)
	}
	if until, _ := up.parentOnly.Get(name); cached || time.Now().Before(until) {
		return nil, errParentOnly
	}
	if !mayWait(ctx) {
		return nil, errMustWait
	}
	brief, cancel := context.WithTimeout(ctx, localPatience)
	defer cancel()
	answer, err := g.lookupUpstream(brief, up, name, qtype)
	if _, limit := errors.AsType[limitError](err); limit || ctx.Err() != nil || err == nil && len(answer.Addrs) > 0 {
		return answer, err
	}
	up.parentOnly.Add(name, time.Now().Add(parentOnlyFor))
	return nil, errParentOnly
}

// lookupUpstream counts against the sandbox's limit once, however many connections wait for it.
func (g *Gateway) lookupUpstream(ctx context.Context, up *upstream, name policy.Name, qtype uint16) (*resolver.Answer, error) {
	if !mayWait(ctx) {
		return nil, errMustWait
	}
	done := g.lookups.DoChan(strconv.Itoa(int(qtype))+" "+string(name), func() (any, error) {
		if answer, ok := up.resolver.Cached(name, qtype); ok {
			return answer, nil
		}
		if !g.lookupCap.Allow() {
			return nil, tooMany(LookupsPerSecond, "uncached lookups a second")
		}
		return up.resolver.Lookup(g.ctx, name, qtype)
	})
	select {
	case r := <-done:
		answer, _ := r.Val.(*resolver.Answer)
		return answer, r.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// keepIfGuarded has the node remember for good which addresses an inspected host has.
func (g *Gateway) keepIfGuarded(p *policy.Policy, name policy.Name, answer *resolver.Answer) {
	if p.Guards(name, 443) {
		g.engine.upstream.Load().resolver.Keep(name, answer.Addrs)
	}
}
