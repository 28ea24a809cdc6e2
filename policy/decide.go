package policy

import (
	"cmp"
	"net/netip"
)

// A connection is decided by the first of these steps that answers:
//
//  1. Metadata services and the node itself are never reached.
//  2. A deny of the node or the project refuses.
//  3. The most specific rule wins, for the name and for the address. If either is a deny, it refuses.
//  4. A private address needs a rule that says so.
//  5. If no allow won, it is refused, unless the mode is audit.
//  6. Read-only hosts and hosts with `requests` are reached only where they can be inspected.

const https = 443 // as a service, TCP 443

// A side is what step 3 found for the name, or for the address.
type side struct {
	slot    *slot // nil for a name that was not shown
	allow   *rule // a winner: one other than `*`, if there is one
	open    bool  // a winner has no `requests`
	private bool  // a winner opens private addresses
}

func weigh(s *slot, service uint32) side {
	found := side{slot: s}
	for r := range s.winners(service) {
		if found.allow == nil || found.allow.Kind == KindAnything {
			found.allow = r
		}
		found.open = found.open || r.Requests == nil
		found.private = found.private || r.opensPrivate()
	}
	return found
}

func (r *rule) opensPrivate() bool {
	return r.Options.Private || r.Kind == KindNetwork && r.Target.Private()
}

// denial returns the sandbox's deny if that is the winner.
func (s side) denial() *rule {
	if s.allow != nil {
		return nil
	}
	return s.slot.ownDeny()
}

// specific reports whether a rule other than `*` won.
func (s side) specific() bool { return s.allow != nil && s.allow.Kind != KindAnything }

// limited reports whether every winner has `requests`.
func (s side) limited() bool { return s.allow != nil && !s.open }

func (c Conn) service() uint32 {
	if c.Proto >= ICMP {
		return service(ICMP, 0)
	}
	return service(c.Proto, uint32(c.Port))
}

// Decide decides a connection. It does not allocate.
func (p *Policy) Decide(c Conn) Verdict {
	v, _ := p.decide(c)
	return v
}

// decide also returns the side whose marks and `requests` hold for the connection.
func (p *Policy) decide(c Conn) (Verdict, side) {
	c.Addr = c.Addr.Unmap()
	nameSlot, addrSlot := p.find(c)
	if v, refused := floor(c, nameSlot, addrSlot); refused {
		return v, side{}
	}
	name, addr := weigh(nameSlot, c.service()), weigh(addrSlot, c.service())
	if deny := cmp.Or(name.denial(), addr.denial()); deny != nil {
		return Verdict{Reason: ReasonDenied, Rule: deny.text}, side{}
	}
	if IsPrivate(c.Addr) && !name.private && !addr.private {
		return Verdict{Reason: ReasonPrivate}, side{}
	}
	v := p.winner(name, addr, c.service())
	if c.Name == "" && !addr.specific() {
		name = addr // what limits `*` limits it for a bare address too
	}
	if v.Allowed {
		v = restrict(v, name, c)
	}
	return v, name
}

func (p *Policy) find(c Conn) (name, addr *slot) {
	if c.Name != "" {
		name = p.nameSlot(c.Name)
	}
	return name, p.networkSlot(c.Addr, 32)
}

// floor takes steps 1 and 2, which do not depend on the port.
func floor(c Conn, name, addr *slot) (_ Verdict, refused bool) {
	if why := never(c.Name, single(c.Addr)); why != "" {
		return Verdict{Reason: why}, true
	}
	if c.Node {
		return Verdict{Reason: ReasonNode}, true
	}
	if deny := cmp.Or(name.floorDeny(), addr.floorDeny()); deny != nil {
		return Verdict{Reason: ReasonDenied, Rule: deny.text}, true
	}
	// No rule can name an IPv6 address, and some of them lead to IPv4 addresses that would go unchecked.
	return Verdict{Reason: ReasonNoRule}, c.Addr.Is6()
}

// winner takes step 5.
func (p *Policy) winner(name, addr side, service uint32) Verdict {
	secret := name.slot.secretRule()
	switch {
	case name.specific():
		return allowedBy(ByName, name.allow.text)
	case name.allow == nil && secret != "" && service == https:
		return allowedBy(ByName, secret)
	case addr.specific():
		return allowedBy(ByAddress, addr.allow.text)
	case addr.allow != nil:
		return allowedBy(ByStar, addr.allow.text)
	}
	if other := cmp.Or(name.slot.anyAllow(), addr.slot.anyAllow(), secret); other != "" {
		return p.unlisted(Verdict{Reason: ReasonPort, Rule: other})
	}
	return p.unlisted(Verdict{Reason: ReasonNoRule})
}

func allowedBy(by Match, rule string) Verdict {
	return Verdict{Allowed: true, Reason: ReasonAllowed, Rule: rule, By: by}
}

// anyAllow returns the most specific allow that stands on any port, or "".
func (s *slot) anyAllow() string {
	for r := range s.standing() {
		return r.text
	}
	return ""
}

// unlisted applies the mode to a refusal for want of a rule.
func (p *Policy) unlisted(v Verdict) Verdict {
	if p.mode == Audit {
		v.Allowed, v.By = true, ByAudit
	}
	v.Ask = p.mode == Ask
	return v
}

// restrict takes step 6.
func restrict(v Verdict, name side, c Conn) Verdict {
	if mark := name.slot.mark(); mark != nil && c.service() != https {
		return Verdict{Reason: ReasonReadOnly, Rule: mark.text, Detail: onlyTLS}
	}
	if name.limited() && c.Proto != TCP {
		return Verdict{Reason: ReasonBadRequest, Rule: name.allow.text, Detail: "it takes only HTTP"}
	}
	v.Inspect = name.inspected(c.service())
	return v
}

const onlyTLS = "it is reachable only by TLS on port 443"

func (s side) inspected(service uint32) bool {
	return s.limited() || service == https && (s.slot.mark() != nil || s.slot.nearMark() || s.slot.isWatched() || s.slot.secretRule() != "")
}

// Guards reports whether n is read-only here, or inspected on that TCP port.
func (p *Policy) Guards(n Name, port uint16) bool {
	if n == "" || !p.guarded {
		return false
	}
	s, tcp := p.nameSlot(n), service(TCP, uint32(port))
	return s.mark() != nil || weigh(s, tcp).inspected(tcp)
}

// NamesServer reports whether an address rule allows a on port 53 with that port written out, so that
// DNS aimed there goes to that server and not to Postern.
func (p *Policy) NamesServer(a netip.Addr, proto Proto) bool {
	c := Conn{Addr: a.Unmap(), Port: 53, Proto: proto}
	for r := range p.networkSlot(c.Addr, 32).standing() {
		if r.Kind == KindNetwork && r.services.has(c.service()) && r.ports.spellsOut(53) {
			return p.Decide(c).Allowed
		}
	}
	return false
}
