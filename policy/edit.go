package policy

import (
	"encoding/json"
	"slices"
)

// Merge returns s with a live change added. An allow drops s's deny and without of the same spelling,
// and a without drops its allow. A secret replaces the one of its variable, and a host port the one on
// its port inside. Merging the same change again changes nothing.
func (s Spec) Merge(change Spec) Spec {
	change.Without = slices.Clone(change.Without)
	had := keysOf(slices.Concat(s.Allow, s.Without))
	for i, w := range change.Without {
		// If it drops an allow or repeats a without, it has done its work and need not remove more.
		change.Without[i].Optional = w.Optional || had[w.key()] && !w.Default
	}
	s.Allow = less(s.Allow, change.Without)
	s.Deny = less(s.Deny, change.Allow)
	s.Without = less(s.Without, change.Allow)
	s.Secrets = lessBy(s.Secrets, change.Secrets, func(s Secret) string { return s.Env })
	s.HostPorts = lessBy(s.HostPorts, change.HostPorts, HostPort.inside)
	s = s.Plus(change)
	for _, list := range []*[]Entry{&s.Allow, &s.Deny, &s.Without, &s.ReadOnly, &s.Writable} {
		*list = distinct(*list)
	}
	return s
}

// Revoke returns the sandbox's layer with a change undone. Each entry of change.Allow removes the
// sandbox's own allow of that spelling, or else its own deny, or else is recorded as a without.
// Entries of change.Writable and change.HostPorts must be the sandbox's own.
// It fails if a revoked target would stay allowed with nothing removed.
func (l Layers) Revoke(change Spec) (Spec, error) {
	s := l.Sandbox
	if others := less(change.Writable, s.Writable); len(others) > 0 {
		return Spec{}, others[0].fault("is not writable by the sandbox's own rules", "")
	}
	same := func(h HostPort) HostPort { return h }
	if others := lessBy(change.HostPorts, s.HostPorts, same); len(others) > 0 {
		return Spec{}, fault(others[0].String(), "is not one of the sandbox's own host ports", "")
	}
	notAllows := less(change.Allow, s.Allow)
	inherited := distinct(less(less(notAllows, s.Deny), s.Without))
	s.Allow, s.Deny = less(s.Allow, change.Allow), less(s.Deny, notAllows)
	s.Writable, s.HostPorts = less(s.Writable, change.Writable), lessBy(s.HostPorts, change.HostPorts, same)

	for i := range inherited {
		inherited[i].Options = Options{}
	}
	l.Sandbox = s.Plus(Spec{Without: inherited})
	if _, err := Compile(l); err != nil {
		return Spec{}, err
	}
	// They are checked now. A later change to the project must not make this layer invalid.
	for i := range inherited {
		inherited[i].Optional = true
	}
	return s.Plus(Spec{Without: inherited}), nil
}

func keysOf(entries []Entry) map[string]bool {
	keys := make(map[string]bool, len(entries))
	for _, e := range entries {
		keys[e.key()] = true
	}
	return keys
}

// less returns a copy of list, less the entries that drop spells the same.
func less(list, drop []Entry) []Entry { return lessBy(list, drop, Entry.key) }

func lessBy[T any, K comparable](list, drop []T, key func(T) K) []T {
	dropped := make(map[K]bool, len(drop))
	for _, item := range drop {
		dropped[key(item)] = true
	}
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return dropped[key(item)] })
}

// distinct drops, in place, the entries that repeat an earlier one with the same options.
func distinct(list []Entry) []Entry {
	seen := make(map[string]bool, len(list))
	return slices.DeleteFunc(list, func(e Entry) bool {
		written, _ := json.Marshal(e.explicit()) // an entry always marshals
		repeated := seen[string(written)]
		seen[string(written)] = true
		return repeated
	})
}
