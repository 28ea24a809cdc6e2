package policy

import "slices"

// A layer is who wrote a rule. Higher layers are nearer to the sandbox.
type layer uint8

const (
	nodeLayer layer = iota
	projectLayer
	sandboxLayer
)

func (l layer) String() string { return [...]string{"node", "project", "sandbox"}[l] }

// A rule is an entry that names no set, with where it came from.
type rule struct {
	Entry
	text     string // Entry.String, kept so that a verdict needs no allocation
	layer    layer
	from     *Entry // the entry of the layer: this one, or the outermost set
	inSet    *Entry // the entry as its set has it, before ports narrowed it; nil outside a set
	services spans  // for an allow, all that it counts for
}

// own reports whether the sandbox's layer spells the rule out. Only such an allow can beat a deny.
func (r *rule) own() bool { return r.layer == sandboxLayer && (r.inSet == nil || r.from.Inline) }

// An expander replaces sets with their entries.
type expander struct {
	config Config
	room   int    // rules left before MaxRules
	work   int    // steps left: sets that nest can multiply the work without adding a rule
	open   []Name // the sets being expanded, outermost first
	used   map[Name]bool
}

const maxSetDepth = 32

func newExpander(c Config) *expander {
	return &expander{config: c, room: MaxRules, work: 20 * MaxRules, used: map[Name]bool{}}
}

func (x *expander) expand(entries []Entry) ([]*rule, error) {
	var all []*rule
	for _, e := range entries {
		rules, err := x.entry(e, nil)
		if err != nil {
			return nil, err
		}
		if x.room -= len(rules); x.room < 0 {
			return nil, tooManyRules(e.Place)
		}
		for _, r := range rules {
			r.text, r.from = r.String(), &r.Entry
			if e.Kind == KindSet {
				r.from = &e
			}
		}
		all = append(all, rules...)
	}
	return all, nil
}

func (x *expander) entry(e Entry, inSet *Entry) ([]*rule, error) {
	if e.Kind != KindSet {
		return []*rule{{Entry: e, inSet: inSet}}, nil
	}
	members, err := x.members(e)
	if err != nil {
		return nil, err
	}
	var rules []*rule
	for _, r := range members {
		if x.work -= 1 + len(r.ports) + len(e.ports); x.work < 0 {
			return nil, tooManyRules(e.Place)
		}
		if narrowed, left := r.narrow(e); left {
			r.Entry = narrowed
			r.QUIC = r.QUIC || e.QUIC
			r.ReadOnly = r.ReadOnly || e.ReadOnly && r.Kind != KindNetwork
			rules = append(rules, r)
		}
	}
	if len(rules) == 0 && len(members) > 0 {
		return nil, e.fault("leaves nothing of the rule set", "ports on a set only narrow its entries; name the host to allow another port")
	}
	return rules, nil
}

// members returns the rules of the set that e names.
func (x *expander) members(e Entry) ([]*rule, error) {
	set, err := x.config.Set(string(e.Name))
	switch {
	case err != nil:
		return nil, e.Place.Wrap(err)
	case slices.Contains(x.open, e.Name):
		return nil, e.fault("is a rule set that includes itself", "a node's set replaces the built-in one of its name: list the hosts, or choose another name")
	case len(x.open) == maxSetDepth:
		return nil, e.fault("is nested in more than 32 rule sets", "")
	}
	x.open, x.used[e.Name] = append(x.open, e.Name), true
	defer func() { x.open = x.open[:len(x.open)-1] }()
	var all []*rule
	for i, member := range set.Entries {
		rules, err := x.entry(member, &set.Entries[i])
		if err != nil {
			return nil, err
		}
		all = append(all, rules...)
		if x.work--; x.work < 0 || len(all) > MaxRules {
			return nil, tooManyRules(e.Place)
		}
	}
	return all, nil
}
