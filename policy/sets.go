package policy

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/postern-sh/postern/policy/internal/tree"
)

// The sets are plain text because every run reads them, and YAML would take ten times as long.
//
//go:embed sets.txt
var setsText string

var builtinSets = sync.OnceValue(func() map[string][]Entry {
	sets := map[string][]Entry{}
	for line := range strings.Lines(setsText) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] == "#" {
			continue
		}
		target, err := parseTarget(line, fields[1])
		if err != nil {
			panic(err) // the tests load this file
		}
		e := Entry{Target: target}
		for _, word := range fields[2:] {
			if word == "read-only" {
				e.ReadOnly = true
			} else {
				e.Requests = append(e.Requests, Pattern{method: word, path: "/**", segments: []string{"**"}})
			}
		}
		sets[fields[0]] = append(sets[fields[0]], e)
	}
	return sets
})

// A Set is a named list of rules.
type Set struct {
	Name    string  `json:"name"`
	Builtin bool    `json:"builtin"` // false if the node defines or replaces it
	Entries []Entry `json:"entries"` // may name other sets
}

// Set returns the node's set of that name, or else the built-in one. Do not change its entries.
func (c Config) Set(name string) (Set, error) {
	if entries, ok := c.RuleSets[name]; ok {
		return Set{name, false, entries}, nil
	}
	if entries, ok := builtinSets()[name]; ok {
		return Set{name, true, entries}, nil
	}
	hint := "`postern sets` lists the sets; for a host with one label, write " + name + ". with the dot"
	if name == "localhost" {
		hint = hostPortHint
	} else if near := tree.Nearest(name, c.setNames()); near != "" {
		hint = "did you mean " + near + "? For a host with one label, write " + name + ". with the dot"
	}
	return Set{}, fault(name, "is not a rule set", hint)
}

// Sets returns every set that the node knows, in order of name.
func (c Config) Sets() []Set {
	var sets []Set
	for _, name := range c.setNames() {
		set, _ := c.Set(name) // the name is known
		sets = append(sets, set)
	}
	return sets
}

func (c Config) setNames() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(builtinSets())), maps.Keys(c.RuleSets))
	slices.Sort(names)
	return slices.Compact(names)
}

// Expand returns the entries of a set, with the sets inside it expanded.
func (c Config) Expand(set string) ([]Entry, error) {
	rules, err := newExpander(c).expand([]Entry{setEntry(set)})
	entries := make([]Entry, len(rules))
	for i, r := range rules {
		entries[i] = r.Entry
	}
	return entries, err
}

// modestSets returns the sets that are worth offering in place of a host, smallest first. They hold
// only public names, and few: past eight, a set opens far more than was asked for.
func (c Config) modestSets() []Set {
	sets := slices.DeleteFunc(c.Sets(), func(s Set) bool {
		return len(s.Entries) > 8 || slices.ContainsFunc(s.Entries, func(e Entry) bool { return !e.named() || e.Options.Private })
	})
	slices.SortStableFunc(sets, func(a, b Set) int { return len(a.Entries) - len(b.Entries) })
	return sets
}

// covers reports whether one of the set's own entries covers c.
func (s Set) covers(c Conn) bool {
	return slices.ContainsFunc(s.Entries, func(e Entry) bool { return e.matches(c.Name) && e.services().has(c.service()) })
}

// setWith returns the smallest modest set that covers a name on a TCP port, or "".
func (c Config) setWith(n Name, port uint16) string {
	for _, set := range c.modestSets() {
		if set.covers(Conn{Name: n, Port: port}) {
			return set.Name
		}
	}
	return ""
}

// setEntry returns the entry that names a set.
func setEntry(name string) Entry { return Entry{Target: Target{Kind: KindSet, Name: Name(name)}} }
