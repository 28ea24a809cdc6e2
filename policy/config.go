package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/postern-sh/postern/policy/internal/tree"
)

// A Config is a node's config file: the lowest layer of every policy, and how the node reaches out.
// It marshals to JSON in the native form, and back.
type Config struct {
	// RuleSets add to the built-in sets, and replace those of the same name.
	RuleSets     map[string][]Entry `json:"rule_sets,omitempty" yaml:"rule_sets,omitempty"`
	DefaultRules []Entry            `json:"default_rules,omitempty" yaml:"default_rules,omitempty"`
	Deny         []Entry            `json:"deny,omitempty" yaml:"deny,omitempty"`
	ReadOnly     []Entry            `json:"read_only,omitempty" yaml:"read_only,omitempty"`

	UpstreamDNS   []string `json:"upstream_dns,omitempty" yaml:"upstream_dns,omitempty"` // ADDRESS[:PORT]
	UpstreamProxy string   `json:"upstream_proxy,omitempty" yaml:"upstream_proxy,omitempty"`
	UpstreamCA    []string `json:"upstream_ca,omitempty" yaml:"upstream_ca,omitempty"` // file names
}

// ParseConfig reads a node's config in the native format, as YAML or JSON.
func ParseConfig(file string, data []byte) (Config, error) {
	root := tree.Parse(file, data)
	field := root.Fields("rule_sets", "default_rules", "deny", "read_only", "upstream_dns", "upstream_proxy", "upstream_ca")
	c := Config{
		DefaultRules:  readAllows(field("default_rules")),
		Deny:          readList(field("deny"), readRule),
		ReadOnly:      readList(field("read_only"), readRule),
		UpstreamDNS:   readList(field("upstream_dns"), reader(ParseServer)),
		UpstreamProxy: field("upstream_proxy").Text(),
		UpstreamCA:    readList(field("upstream_ca"), tree.Value.Text),
	}
	for name, entries := range field("rule_sets").Pairs() {
		if c.RuleSets == nil {
			c.RuleSets = map[string][]Entry{}
		}
		c.RuleSets[reader(ParseSetName)(name)] = readAllows(entries)
	}
	if err := finish(root, c.Validate); err != nil {
		return Config{}, err
	}
	return c, nil
}

// ParseSetName normalises the name of a rule set.
func ParseSetName(text string) (string, error) {
	e, err := ParseEntry(text)
	if err != nil || e.Kind != KindSet || e.String() != string(e.Name) {
		return "", fault(text, "cannot be the name of a rule set", "use letters, digits, - and _, with no dot")
	}
	return string(e.Name), nil
}

// ParseServer checks an entry of upstream_dns.
func ParseServer(text string) (string, error) {
	if _, err := netip.ParseAddr(text); err == nil {
		return text, nil
	}
	if server, err := netip.ParseAddrPort(text); err == nil && server.Port() != 0 {
		return text, nil
	}
	return "", fault(text, "is not the address of a DNS server", "write 198.51.100.53 or 198.51.100.53:5353")
}

// Validate finds the faults of a Config, also in sets that nothing uses yet. [ParseConfig] calls it.
func (c Config) Validate() error {
	x := newExpander(c)
	for _, name := range slices.Sorted(maps.Keys(c.RuleSets)) {
		x.room = MaxRules
		_, nameErr := ParseSetName(name)
		_, setErr := x.expand([]Entry{setEntry(name)})
		if err := cmp.Or(nameErr, each(c.RuleSets[name], Entry.CheckAllow), setErr); err != nil {
			return err
		}
	}
	_, err := Compile(Layers{Node: c})
	return err
}

// layer returns the node's own rules.
func (c Config) layer() Spec { return Spec{Allow: c.DefaultRules, Deny: c.Deny, ReadOnly: c.ReadOnly} }
