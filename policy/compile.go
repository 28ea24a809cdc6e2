package policy

import (
	"cmp"
	"slices"
)

// Layers are all that makes one sandbox's policy.
type Layers struct {
	Node             Config
	Project, Sandbox Spec
	Offline          bool // allow nothing, whatever the layers say
	// Learn prepares for [Learn]. The mode is audit, and hosts that a set would limit are inspected
	// too, to find out whether the set would do. Their requests pass: a write has the reason read-only.
	Learn bool
}

// A Policy decides a sandbox's traffic. It is immutable, and so safe for concurrent use.
type Policy struct {
	allows, denies     []*rule
	readOnly, writable []*rule
	secrets            []Secret
	hostPorts          []HostPort
	grants             []Rule // the secrets and host ports, for Rules
	index
	sets map[Name]bool // those that any layer names

	config     Config // for the sets that hints offer
	tookBack   bool   // the sandbox has a `without`, so allowing a set may not allow all of it
	mode       Mode
	dnsRefused bool
	guarded    bool
	offline    bool
}

// Compile unites the layers. Its error is an [*Error].
func Compile(l Layers) (*Policy, error) {
	p := &Policy{
		config:     l.Node,
		tookBack:   len(l.Sandbox.Without) > 0,
		mode:       cmp.Or(l.Sandbox.Mode, l.Project.Mode, Enforce),
		dnsRefused: cmp.Or(l.Sandbox.DNSRefusal, l.Project.DNSRefusal) == "refused",
	}
	l.Project.HostPorts = lessBy(l.Project.HostPorts, l.Sandbox.HostPorts, HostPort.inside)
	p.hostPorts = slices.Concat(l.Project.HostPorts, l.Sandbox.HostPorts)
	slices.SortFunc(p.hostPorts, func(a, b HostPort) int { return cmp.Compare(a.Inside, b.Inside) })
	p.hostPorts = slices.Compact(p.hostPorts)
	x := newExpander(l.Node)
	p.sets = x.used
	var idle []*rule
	for i, spec := range [...]Spec{l.Node.layer(), l.Project, l.Sandbox} {
		removedNothing, err := p.add(x, layer(i), spec)
		if err != nil {
			return nil, err
		}
		idle = append(idle, removedNothing...)
	}
	var err error
	if p.secrets, err = uniteSecrets(slices.Concat(l.Project.Secrets, l.Sandbox.Secrets)); err != nil {
		return nil, err
	}
	p.cancelStars()
	if l.Learn {
		p.mode = Audit
		p.watchSets()
	}
	p.build()
	if err := p.checkIdle(idle); err != nil {
		return nil, err
	}
	if l.Offline {
		// The secrets stay, so that their variables still hold placeholders.
		p = &Policy{secrets: p.secrets, sets: p.sets, mode: Enforce, dnsRefused: p.dnsRefused, offline: true}
	}
	return p, nil
}

// add puts a layer on top of those so far. It returns the layer's withouts that removed nothing.
func (p *Policy) add(x *expander, l layer, s Spec) (idle []*rule, err error) {
	err = s.Validate()
	x.room -= Spec{Secrets: s.Secrets, HostPorts: s.HostPorts}.size()
	p.grants = append(p.grants, grants(l, s)...)
	expand := func(entries []Entry) (rules []*rule) {
		if err == nil {
			rules, err = x.expand(entries)
		}
		for _, r := range rules {
			r.layer = l
		}
		return rules
	}
	p.allows = append(p.allows, expand(s.Allow)...)
	p.denies = append(p.denies, expand(s.Deny)...)
	p.readOnly = append(p.readOnly, expand(s.ReadOnly)...)
	p.writable = append(p.writable, expand(s.Writable)...)
	withouts := expand(slices.DeleteFunc(slices.Clone(s.Without), func(e Entry) bool { return e.Default }))
	p.dropDefaults(l, s.Without)
	return p.takeBack(l, withouts), err
}

// dropAllows removes the allows that match. A read-only mark written on a node's or project's entry
// stays, or a sandbox could take the entry back and allow the host afresh.
func (p *Policy) dropAllows(match func(*rule) bool) {
	p.allows = slices.DeleteFunc(p.allows, func(r *rule) bool {
		dropped := match(r)
		if dropped && r.ReadOnly && !r.liftable() && r.layer < sandboxLayer {
			p.readOnly = append(p.readOnly, r)
		}
		return dropped
	})
}

// dropDefaults removes the lower layers' entries that a `default` without spells the same.
func (p *Policy) dropDefaults(l layer, withouts []Entry) {
	keys := map[string]bool{}
	for _, e := range withouts {
		if e.Default {
			keys[e.key()] = true
		}
	}
	if len(keys) > 0 {
		p.dropAllows(func(r *rule) bool { return r.layer < l && keys[r.from.key()] })
	}
}

// takeBack removes the same entries from lower layers and from this layer's sets. It returns the
// rules of those withouts that removed nothing.
func (p *Policy) takeBack(l layer, withouts []*rule) []*rule {
	if len(withouts) == 0 {
		return nil
	}
	removed := map[string]bool{}
	for _, w := range withouts {
		removed[w.key()] = false
	}
	remove := func(e *Entry) bool {
		key := e.key()
		_, listed := removed[key]
		if listed {
			removed[key] = true
		}
		return listed
	}
	p.dropAllows(func(r *rule) bool {
		if r.inSet == nil {
			return r.layer < l && remove(&r.Entry)
		}
		asNarrowed, asInSet := remove(&r.Entry), remove(r.inSet)
		return asNarrowed || asInSet
	})
	worked := map[*Entry]bool{}
	for _, w := range withouts {
		worked[w.from] = worked[w.from] || removed[w.key()]
	}
	return slices.DeleteFunc(withouts, func(w *rule) bool { return worked[w.from] || w.from.Optional })
}

// checkIdle refuses a without that was meant as a deny. A project's is not blamed for what a sandbox adds.
func (p *Policy) checkIdle(idle []*rule) error {
	type question struct {
		*slot
		layer
	}
	asked := map[question]bool{}
	for _, w := range idle {
		for _, s := range p.covering(w.Target) {
			if asked[question{s, w.layer}] || s.floorDeny() != nil {
				continue
			}
			asked[question{s, w.layer}] = true
			for r := range s.standing() {
				if r.layer <= w.layer && (w.Kind != KindNetwork || r.Target.Private() == w.Target.Private()) {
					return w.from.fault("is still allowed by "+r.text+": without removes only the same entry from a set or a lower layer",
						"to refuse it, deny "+w.from.Target.String())
				}
			}
		}
	}
	return nil
}

// cancelStars applies a deny of `*`, which only cancels the allows of `*` and `*.*`.
func (p *Policy) cancelStars() {
	if slices.ContainsFunc(p.denies, func(r *rule) bool { return r.Kind == KindAnything }) {
		p.dropAllows(func(r *rule) bool { return r.Kind == KindAnything || r.Kind == KindAnyName })
	}
}

// Mode returns the mode in force.
func (p *Policy) Mode() Mode { return p.mode }

// Offline reports whether the policy was compiled to allow nothing.
func (p *Policy) Offline() bool { return p.offline }

// DNSRefused reports whether a refused name gets REFUSED in place of NXDOMAIN.
func (p *Policy) DNSRefused() bool { return p.dnsRefused }

// HostPorts returns the node's ports that appear inside, in order. Do not change them.
func (p *Policy) HostPorts() []HostPort { return p.hostPorts }

// Guarded reports whether the policy has a name deny or an inspected host. Names then matter even under `*`.
func (p *Policy) Guarded() bool { return p.guarded }

// UsesSet reports whether a change to that set could change the policy.
func (p *Policy) UsesSet(name string) bool { return p.sets[Name(name)] }
