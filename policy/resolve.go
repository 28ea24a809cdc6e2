package policy

import "net/netip"

// DecideName decides whether n may be resolved: whether a name rule or `*` allows it on some port.
func (p *Policy) DecideName(n Name) Verdict {
	if n == "" {
		return Verdict{Reason: ReasonNoRule}
	}
	s := p.nameSlot(n)
	if v, refused := floor(Conn{Name: n}, s, nil); refused {
		return v
	}
	var star *rule
	for r := range s.standing() {
		if r.Kind != KindAnything {
			return allowedBy(ByName, r.text)
		}
		star = r
	}
	if star != nil {
		return allowedBy(ByStar, star.text)
	}
	if deny := s.ownDeny(); deny != nil {
		return Verdict{Reason: ReasonDenied, Rule: deny.text}
	}
	if secret := s.secretRule(); secret != "" {
		return allowedBy(ByName, secret)
	}
	return p.unlisted(Verdict{Reason: ReasonNoRule})
}

// KeepsAddress reports whether a stays in the DNS answer for n: whether steps 1 to 4 pass it on some
// port. node says that a is one of the node's own.
func (p *Policy) KeepsAddress(n Name, a netip.Addr, node bool) bool {
	c := Conn{Name: n, Addr: a.Unmap(), Node: node}
	name, addr := p.find(c)
	if _, refused := floor(c, name, addr); refused {
		return false
	}
	left := spans{{0, service(ICMP, 0)}}
	for _, s := range [...]*slot{name, addr} {
		if s.ownDeny() != nil {
			left = left.intersect(servicesOf(func(*rule) bool { return true }, s))
		}
	}
	if IsPrivate(c.Addr) {
		left = left.intersect(servicesOf((*rule).opensPrivate, name, addr))
	}
	return len(left) > 0
}

// servicesOf unites the services of the slots' standing allows that count.
func servicesOf(counts func(*rule) bool, slots ...*slot) spans {
	var all []span
	for _, s := range slots {
		for r := range s.standing() {
			if counts(r) {
				all = append(all, r.services...)
			}
		}
	}
	return merged(all)
}
