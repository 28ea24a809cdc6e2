package node

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// overlay lays the stored sets and defaults over the config file. A stored set replaces the file's,
// and stored defaults add to the file's, so that no call can lift the file's floor.
func overlay(config policy.Config, defaults policy.Spec, sets map[string]stored[policy.Spec]) policy.Config {
	config.DefaultRules = slices.Concat(config.DefaultRules, defaults.Allow)
	config.Deny = slices.Concat(config.Deny, defaults.Deny)
	config.ReadOnly = slices.Concat(config.ReadOnly, defaults.ReadOnly)
	all := map[string][]policy.Entry{}
	maps.Copy(all, config.RuleSets)
	for name, set := range sets {
		all[name] = set.value.Allow
	}
	config.RuleSets = all
	return config
}

func sameDefaults(a, b policy.Config) bool {
	return sameEntries(a.DefaultRules, b.DefaultRules) && sameEntries(a.Deny, b.Deny) && sameEntries(a.ReadOnly, b.ReadOnly)
}

func checkDefaults(spec policy.Spec) error {
	if spec.Allow, spec.Deny, spec.ReadOnly = nil, nil, nil; !spec.IsZero() {
		return hinted(fail(client.CodeInvalid, "the node's defaults take allow, deny and read_only"), "put the rest in a project")
	}
	return nil
}

// Config returns the lowest layer of every policy. It leaves out the upstreams, which may hold a password.
func (n *Node) Config(c Caller) (policy.Config, error) {
	if err := c.Need(client.ScopeRead); err != nil {
		return policy.Config{}, err
	}
	return rulesOf(n.shared.Load().config), nil
}

// Sets lists the node's rule sets, the built-in ones too.
func (n *Node) Sets(c Caller) ([]client.Set, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return nil, err
	}
	sh := n.shared.Load()
	var list []client.Set
	for _, set := range sh.config.Sets() {
		list = append(list, sh.describeSet(set))
	}
	return list, nil
}

// Set returns one rule set.
func (n *Node) Set(c Caller, name string) (client.Set, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return client.Set{}, err
	}
	return n.shared.Load().set(fold(name))
}

func (sh *shared) set(name string) (client.Set, error) {
	set, err := sh.config.Set(name)
	if err != nil {
		return client.Set{}, notFound("set", name)
	}
	return sh.describeSet(set), nil
}

func (sh *shared) describeSet(set policy.Set) client.Set {
	view := client.Set{Name: set.Name, Source: "config", Revision: sh.sets[set.Name].revision}
	view.Rules, _ = json.Marshal(append([]policy.Entry{}, set.Entries...)) // entries always marshal
	if set.Builtin {
		view.Source = "built-in"
	} else if view.Revision != 0 {
		view.Source = "stored"
	}
	return view
}

// PutSet stores a rule set, in place of any other of its name.
func (n *Node) PutSet(ctx context.Context, c Caller, name string, match Match, entries client.Rules) (client.Set, error) {
	name, err := policy.ParseSetName(name)
	if err != nil {
		return client.Set{}, invalid(err)
	}
	sh, err := n.changeShared(ctx, c, setPrefix+name, match, func(*shared) (any, error) {
		if !present(entries) {
			return nil, fail(client.CodeInvalid, "rules: a set is a list of entries")
		}
		text, err := json.Marshal(map[string]client.Rules{"allow": entries})
		if err != nil {
			return nil, invalid(err)
		}
		spec, err := policy.ParseSpec("", text)
		return spec, invalid(err)
	})
	if err != nil {
		return client.Set{}, err
	}
	return sh.set(name)
}

// RemoveSet removes a stored set. That restores the config file's or the built-in one of its name;
// without such a one, no rule may still name it.
func (n *Node) RemoveSet(ctx context.Context, c Caller, name string, match Match) error {
	return n.removeShared(ctx, c, "stored set", setPrefix, fold(name), match, func(*shared) string { return "" })
}

// EgressDefaults returns the set broad in loam's format, less what that format cannot say.
func (n *Node) EgressDefaults(c Caller) (client.EgressDefaults, error) {
	if err := c.Need(client.ScopeRead); err != nil {
		return client.EgressDefaults{}, err
	}
	entries, err := n.shared.Load().config.Expand("broad")
	defaults := client.EgressDefaults{Egress: []client.EgressRule{}}
	for _, e := range entries {
		if ports, ok := loamPorts(e); ok {
			for _, domain := range loamDomains(e.Target) {
				defaults.Egress = append(defaults.Egress, client.EgressRule{Domain: domain, Action: "allow", Ports: ports})
			}
		}
	}
	return defaults, err
}

func loamDomains(target policy.Target) []string {
	switch text := target.String(); {
	case target.Kind == policy.KindNetwork:
		return nil
	case text == "*" || text == "*.*":
		return []string{"*"}
	case text[0] == '.':
		return []string{text[1:], "*" + text}
	default:
		return []string{text}
	}
}

// loamPorts fails for UDP and for ranges.
func loamPorts(e policy.Entry) (ports []uint16, ok bool) {
	written, proto := e.Ports()
	for text := range strings.FieldsFuncSeq(written, func(r rune) bool { return r == ',' }) {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return nil, false
		}
		ports = append(ports, uint16(port))
	}
	return ports, proto != "udp"
}
