package policy

import (
	"cmp"
	"slices"

	"golang.org/x/net/publicsuffix"
)

// build fills the index from the lists of rules.
func (p *Policy) build() {
	for _, r := range p.writable {
		p.eachNameSlot(r, func(s *slot) { s.writable = true })
	}
	p.link() // so that addMark sees what is lifted
	marks := p.marks()
	for _, r := range marks {
		p.addMark(r)
	}
	for _, r := range p.denies {
		p.addDeny(r)
	}
	for _, secret := range p.secrets {
		for _, host := range secret.Hosts {
			for _, s := range p.slots(host.Target) {
				s.secret = host.Target.String() + ":443/tcp"
			}
		}
	}
	p.guarded = p.guarded || len(marks) > 0 || len(p.secrets) > 0 ||
		slices.ContainsFunc(p.allows, func(r *rule) bool { return r.Requests != nil })
	for _, r := range p.allows {
		p.addAllow(r)
	}
	p.link()
}

// eachNameSlot skips the addresses that a set may hold.
func (p *Policy) eachNameSlot(r *rule, set func(*slot)) {
	if r.Kind != KindNetwork {
		for _, s := range p.slots(r.Target) {
			set(s)
		}
	}
}

// liftable reports whether a read-only mark came from a set.
func (r *rule) liftable() bool { return r.ReadOnly && r.inSet != nil && !r.from.ReadOnly }

// marks returns the rules that make a host read-only, less those that `writable` lifts in full.
func (p *Policy) marks() []*rule {
	var marks []*rule
	for _, r := range p.readOnly {
		if r.ReadOnly = false; r.Kind != KindNetwork { // listed, so not liftable even if its set marks it too
			marks = append(marks, r)
		}
	}
	for _, r := range p.allows {
		if r.ReadOnly && r.liftable() && !slices.ContainsFunc(p.covering(r.Target), func(s *slot) bool { return !s.lifted() }) {
			r.ReadOnly = false
		}
		if r.ReadOnly {
			marks = append(marks, r)
		}
	}
	return marks
}

func (p *Policy) addMark(r *rule) {
	p.eachNameSlot(r, func(s *slot) {
		if r.liftable() {
			s.setMark = cmp.Or(s.setMark, r)
		} else {
			s.readOnly = cmp.Or(s.readOnly, r)
		}
	})
	// Hosts of one owner often share servers, so any of them could front the read-only one.
	if domain, err := publicsuffix.EffectiveTLDPlusOne(string(r.Name)); err == nil {
		for _, s := range p.slots(Target{Kind: KindDomain, Name: Name(domain)}) {
			s.sibling = true
		}
	}
}

func (p *Policy) addDeny(r *rule) {
	if r.Kind == KindAnything {
		return // see cancelStars
	}
	p.guarded = p.guarded || r.Kind != KindNetwork
	for _, s := range p.slots(r.Target) {
		if r.layer == sandboxLayer {
			s.deny = cmp.Or(s.deny, r)
		} else {
			s.floor = cmp.Or(s.floor, r)
		}
	}
}

func (p *Policy) addAllow(r *rule) {
	if r.services = r.Entry.services(); !p.countsForQUIC(r) {
		r.services = r.services.intersect(notQUIC)
	}
	if len(r.services) == 0 {
		return
	}
	for _, s := range p.slots(r.Target) {
		s.allows = append(s.allows, r)
	}
}

// countsForQUIC reports whether a rule counts on UDP 80 and 443, where no name is checked.
func (p *Policy) countsForQUIC(r *rule) bool {
	if r.Kind == KindAnything {
		return !p.guarded
	}
	return r.Kind == KindNetwork || r.proto == "udp" || r.QUIC
}
