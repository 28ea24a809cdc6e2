package policy

import (
	"iter"
	"math/bits"
	"net/netip"
)

// The index has one slot for each name, suffix and network that any rule mentions. A slot links to the
// next less specific one that covers it. So a decision finds the most specific slot for its name and
// for its address, in one map look-up for each label or prefix length, and then follows the links.

// A slot holds all that the policy says of one target.
type slot struct {
	up     *slot
	allows []*rule
	deny   *rule // the sandbox's
	floor  *rule // a deny of the node or the project

	readOnly *rule  // a mark that nothing lifts
	setMark  *rule  // a mark that came from a set
	writable bool   // lifts the marks that came from sets
	sibling  bool   // in the registrable domain of a read-only host
	watched  bool   // a set would limit it, and the policy is learning
	secret   string // a secret's host, as a rule
}

type index struct {
	exact, below map[Name]*slot
	anyName      slot // `*.*` and `*`
	networks     map[netip.Prefix]*slot
	lengths      uint64 // bit n is set if a network is n bits long
	anyAddress   slot   // `*`
}

// slots returns the slots of a target, making those that are new.
func (x *index) slots(t Target) []*slot {
	switch t.Kind {
	case KindExact:
		return []*slot{slotIn(&x.exact, t.Name)}
	case KindBelow:
		return []*slot{slotIn(&x.below, t.Name)}
	case KindDomain:
		return []*slot{slotIn(&x.exact, t.Name), slotIn(&x.below, t.Name)}
	case KindNetwork:
		x.lengths |= 1 << t.Network.Bits()
		return []*slot{slotIn(&x.networks, t.Network)}
	case KindAnyName:
		return []*slot{&x.anyName}
	}
	return []*slot{&x.anyName, &x.anyAddress}
}

func slotIn[K comparable](m *map[K]*slot, key K) *slot {
	if *m == nil {
		*m = map[K]*slot{}
	}
	s := (*m)[key]
	if s == nil {
		s = new(slot)
		(*m)[key] = s
	}
	return s
}

// link sets every slot's link.
func (x *index) link() {
	for n, s := range x.exact {
		s.up = x.suffixSlot(n.parent())
	}
	for n, s := range x.below {
		s.up = x.suffixSlot(n.parent())
	}
	for p, s := range x.networks {
		s.up = x.networkSlot(p.Addr(), p.Bits()-1)
	}
}

// nameSlot returns the most specific slot for a name.
func (x *index) nameSlot(n Name) *slot {
	if s := x.exact[n]; s != nil {
		return s
	}
	return x.suffixSlot(n.parent())
}

// suffixSlot returns the most specific slot for all names below n.
func (x *index) suffixSlot(n Name) *slot {
	for ; n != ""; n = n.parent() {
		if s := x.below[n]; s != nil {
			return s
		}
	}
	return &x.anyName
}

// networkSlot returns the slot of the longest network that holds a, of at most longest bits.
func (x *index) networkSlot(a netip.Addr, longest int) *slot {
	if !a.Is4() {
		return &x.anyAddress
	}
	for lengths := x.lengths & (1<<(longest+1) - 1); lengths != 0; {
		length := bits.Len64(lengths) - 1
		lengths &^= 1 << length
		if s := x.networks[netip.PrefixFrom(a, length).Masked()]; s != nil {
			return s
		}
	}
	return &x.anyAddress
}

// covering returns the most specific slots that cover a whole target, or each half of `.name`.
func (x *index) covering(t Target) []*slot {
	switch t.Kind {
	case KindExact:
		return []*slot{x.nameSlot(t.Name)}
	case KindBelow:
		return []*slot{x.suffixSlot(t.Name)}
	case KindDomain:
		return []*slot{x.nameSlot(t.Name), x.suffixSlot(t.Name)}
	case KindNetwork:
		return []*slot{x.networkSlot(t.Network.Addr(), t.Network.Bits())}
	}
	return []*slot{&x.anyName}
}

// first returns the first value other than zero that get finds, from s to the least specific slot.
func first[T comparable](s *slot, get func(*slot) T) (found T) {
	var zero T
	for ; s != nil && found == zero; s = s.up {
		found = get(s)
	}
	return found
}

func (s *slot) floorDeny() *rule   { return first(s, func(s *slot) *rule { return s.floor }) }
func (s *slot) ownDeny() *rule     { return first(s, func(s *slot) *rule { return s.deny }) }
func (s *slot) lifted() bool       { return first(s, func(s *slot) bool { return s.writable }) }
func (s *slot) nearMark() bool     { return first(s, func(s *slot) bool { return s.sibling }) }
func (s *slot) isWatched() bool    { return first(s, func(s *slot) bool { return s.watched }) }
func (s *slot) secretRule() string { return first(s, func(s *slot) string { return s.secret }) }

// mark returns the rule that makes s read-only, or nil.
func (s *slot) mark() *rule {
	if r := first(s, func(s *slot) *rule { return s.readOnly }); r != nil || s.lifted() {
		return r
	}
	return first(s, func(s *slot) *rule { return s.setMark })
}

// standing yields the allows that the sandbox's denies leave standing, most specific first, each with
// its slot. A deny wins a tie, and beats all but the sandbox's own allows however specific they are.
func (s *slot) standing() iter.Seq2[*rule, *slot] {
	return func(yield func(*rule, *slot) bool) {
		denied := s.ownDeny() != nil
		for at := s; at != nil && at.deny == nil; at = at.up {
			for _, r := range at.allows {
				if (!denied || r.own()) && !yield(r, at) {
					return
				}
			}
		}
	}
}

// winners yields the most specific standing allows that cover a service.
func (s *slot) winners(service uint32) iter.Seq[*rule] {
	return func(yield func(*rule) bool) {
		var best *slot
		for r, at := range s.standing() {
			if best != nil && at != best {
				return
			}
			if r.services.has(service) {
				if best = at; !yield(r) {
					return
				}
			}
		}
	}
}
