package gateway

import (
	"errors"
	"net/netip"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

// PortalName is where a sandbox reads about its own rules.
const PortalName policy.Name = "postern.internal"

// A query is all that is known of where a sandbox wants to go.
type query struct {
	aimed  netip.Addr  // zero if target is set
	target policy.Name // given to the proxy, or behind a stand-in address
	known  []record    // the names from which this sandbox resolved aimed
	port   uint16
	proto  policy.Proto

	sniffed bool        // the client's first bytes have been looked at
	shown   policy.Name // the TLS server name or Host in them
}

// aimedAt starts a query for traffic to an address.
func (g *Gateway) aimedAt(to netip.AddrPort, proto policy.Proto) query {
	q := query{aimed: to.Addr(), port: to.Port(), proto: proto, known: g.book.use(to.Addr())}
	if len(q.known) > 0 && q.known[0].standIn {
		q.aimed, q.target, q.known = netip.Addr{}, q.known[0].name, nil
	}
	return q
}

// askedFor starts a query for a host that was named to the proxy.
func (g *Gateway) askedFor(h policy.Host, port uint16) query {
	if h.Name != "" {
		return query{target: h.Name, port: port}
	}
	return g.aimedAt(netip.AddrPortFrom(h.Addr, port), policy.TCP)
}

// web reports whether the traffic is decided by the name that it shows.
func (q query) web() bool {
	return q.proto == policy.TCP && (q.port == 80 || q.port == 443)
}

// A decision is a verdict, and what it was about. If conn.Addr is zero, conn.Name is to be resolved.
type decision struct {
	policy.Verdict
	conn policy.Conn
	// maybe marks a refusal that an address rule could still lift, once the name is resolved.
	maybe bool
	// At most one of these is set, for traffic that stays on the node.
	peer     *Gateway
	portal   bool
	nodePort uint16
	// failure says why allowed traffic went nowhere, or explains a refusal.
	failure error
}

func (d decision) refused(reason policy.Reason) decision {
	d.Verdict, d.maybe = policy.Verdict{Reason: reason}, false
	return d
}

// failed notes err, which refuses if it is a limit of the sandbox or of the node.
func (d decision) failed(err error) decision {
	d.failure = err
	if _, limit := errors.AsType[limitError](err); limit || relay.Exhausted(err) {
		d = d.refused(policy.ReasonLimit)
		d.Detail = err.Error()
	}
	return d
}

func (d decision) local() bool {
	return d.peer != nil || d.portal || d.nodePort != 0
}

// host is what to call the destination in a message.
func (d decision) host() policy.Host {
	if d.conn.Name != "" {
		return policy.Host{Name: d.conn.Name}
	}
	return policy.Host{Addr: d.conn.Addr}
}

func (d decision) event(q query) event.Event {
	e := event.Event{
		Stage: event.Connect, Host: string(d.conn.Name), Address: d.conn.Addr, Port: q.port, Protocol: q.proto.String(),
		Allowed: d.Allowed, Reason: string(d.Reason), Rule: d.Rule,
	}
	if !e.Address.IsValid() {
		e.Address = q.aimed
	}
	if d.failure != nil {
		e.Error = d.failure.Error()
	}
	return e
}

// judge decides q under p. It sends nothing, waits for nothing and changes nothing.
func (g *Gateway) judge(p *policy.Policy, q query) decision {
	if d, ok := g.judgeLocal(p, q); ok {
		return d
	}
	switch {
	case q.shown != "":
		return g.judgeShown(p, q)
	case q.target != "":
		return g.judgeTarget(p, q)
	case q.web():
		return g.judgeNameless(p, q)
	default:
		return g.judgeResolved(p, q)
	}
}

func (g *Gateway) decide(p *policy.Policy, q query, name policy.Name, addr netip.Addr) decision {
	c := policy.Conn{Name: name, Addr: addr, Port: q.port, Proto: q.proto}
	c.Node = addr.IsValid() && g.engine.upstream.Load().dialer.IsNode(addr)
	return decision{Verdict: p.Decide(c), conn: c}
}

// judgeLocal decides traffic to a group peer, the portal or a host port.
func (g *Gateway) judgeLocal(p *policy.Policy, q query) (decision, bool) {
	d := decision{conn: policy.Conn{Name: q.target, Port: q.port, Proto: q.proto}}
	d.Verdict = policy.Verdict{Allowed: true, Reason: policy.ReasonAllowed}
	if d.peer = g.peer(p, q.target); d.peer != nil {
		d.Rule = "group"
		return d, true
	}
	if q.proto != policy.TCP || q.aimed != link.GatewayAddr && q.target != PortalName {
		return d, false
	}
	for _, h := range p.HostPorts() {
		if h.Inside == q.port && q.aimed == link.GatewayAddr {
			d.Rule, d.nodePort, d.conn.Name = "host_ports", h.Node, "localhost"
			if g.engine.isReserved(h.Node) {
				d = d.refused(policy.ReasonNode)
			}
			return d, true
		}
	}
	d.portal, d.Inspect, d.conn.Name = true, true, PortalName
	return d, q.port == 80 && g.config.Portal != nil
}

// peer returns the group member that name stands for, unless p cuts the sandbox off from it.
func (g *Gateway) peer(p *policy.Policy, name policy.Name) *Gateway {
	if name == "" || g.config.Peer == nil || p.Offline() {
		return nil
	}
	if peer := g.config.Peer(name); peer != nil && p.DecideName(name).Reason != policy.ReasonDenied {
		return peer
	}
	return nil
}

// judgeShown decides by a TLS server name or Host. Where the name is what allows the traffic, the
// address aimed at is ignored: else any address could be reached by claiming an allowed name.
func (g *Gateway) judgeShown(p *policy.Policy, q query) decision {
	named := g.judgeName(p, q, q.shown)
	if !q.aimed.IsValid() || named.Allowed && named.By == policy.ByName {
		return named
	}
	aimed := g.decide(p, q, q.shown, q.aimed)
	if !aimed.Allowed || aimed.By == policy.ByAddress || aimed.By == policy.ByStar && !p.Guarded() {
		return aimed
	}
	return named
}

func (g *Gateway) judgeName(p *policy.Policy, q query, name policy.Name) decision {
	d := g.decide(p, q, name, netip.Addr{})
	d.maybe = unmatched(d.Reason) && !d.Allowed && p.DecideName(name).Allowed
	return d
}

func unmatched(r policy.Reason) bool {
	return r == policy.ReasonNoRule || r == policy.ReasonPort
}

// judgeTarget decides traffic that shows no name, on its way to one.
func (g *Gateway) judgeTarget(p *policy.Policy, q query) decision {
	d := g.judgeName(p, q, q.target)
	if q.sniffed && d.Allowed && (d.By == policy.ByName || d.Inspect) {
		return d.refused(policy.ReasonNoName)
	}
	return d
}

// judgeNameless decides web traffic that shows no name: only its address can allow it.
func (g *Gateway) judgeNameless(p *policy.Policy, q query) decision {
	d := g.decide(p, q, "", q.aimed)
	for _, r := range q.known {
		named := g.decide(p, q, r.name, q.aimed)
		switch {
		case named.Reason == policy.ReasonDenied, named.Reason == policy.ReasonReadOnly && !d.Allowed:
			return named
		case named.Allowed && !d.Allowed:
			return named.refused(policy.ReasonNoName)
		}
	}
	return g.guard(p, q, d)
}

// judgeResolved decides by the names from which the sandbox resolved the address.
func (g *Gateway) judgeResolved(p *policy.Policy, q query) decision {
	d := g.guard(p, q, g.bestKnown(p, q))
	if d.Allowed && d.By == policy.ByName {
		d.conn.Addr = netip.Addr{} // past its TTL, the address may have a new owner
	}
	return d
}

// bestKnown picks a name that allows the traffic, or else the one that was resolved last.
func (g *Gateway) bestKnown(p *policy.Policy, q query) (best decision) {
	if len(q.known) == 0 {
		return g.decide(p, q, "", q.aimed)
	}
	for i, r := range q.known {
		d := g.decide(p, q, r.name, q.aimed)
		if d.Allowed && d.By != policy.ByAudit {
			return d
		}
		if i == 0 {
			best = d
		}
	}
	return best
}

// guard keeps traffic that shows no name from an address that also serves a host whose requests
// must be seen. Else any allowed name that points there would be a way round.
func (g *Gateway) guard(p *policy.Policy, q query, d decision) decision {
	if !d.Allowed || d.Inspect || q.shown != "" || !p.Guarded() {
		return d
	}
	name, own := g.guardedName(p, q, d.conn)
	if name == "" {
		return d
	}
	switch other := g.decide(p, q, name, d.conn.Addr); {
	case other.Inspect && !q.sniffed:
		d.Inspect = true // it may yet show a name
		return d
	case other.Inspect || q.web() || !own:
		return other.refused(policy.ReasonNoName)
	default:
		return other.refused(policy.ReasonReadOnly)
	}
}

// guardedName returns another name of c's address that is read-only, or inspected on that port, and
// whether this sandbox resolved it. What the whole node has seen counts, since a sandbox may bring
// the address with it.
func (g *Gateway) guardedName(p *policy.Policy, q query, c policy.Conn) (name policy.Name, own bool) {
	for _, r := range q.known {
		if c.Addr == q.aimed && r.name != c.Name && p.Guards(r.name, q.port) {
			return r.name, true
		}
	}
	for _, name := range g.engine.upstream.Load().resolver.NamesOf(c.Addr) {
		if name != c.Name && p.Guards(name, q.port) {
			return name, false
		}
	}
	return "", false
}
