package dialect

import (
	"slices"
	"strings"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/internal/tree"
)

// openDSec translates {"network_rules": {"pypi": true, "*": false}}.
func openDSec(_ tree.Value, rules section) policy.Spec {
	var s policy.Spec
	for key, value := range rules.Pairs() {
		if value.Bool() {
			s.Allow = append(s.Allow, openDSecAllow(key, rules.path))
			continue
		}
		// A native config spells a default as the key does, and an OpenDSec one as the key translates.
		written, meant := openDSecKey(key, rules.path)
		written.Options, meant.Options = policy.Options{Default: true}, policy.Options{Default: true}
		s.Without = append(s.Without, meant)
		if written.String() != meant.String() {
			s.Without = append(s.Without, written)
		}
	}
	return s
}

func openDSecAllow(key tree.Value, path string) policy.Entry {
	written, meant := openDSecKey(key, path)
	checkAllow(key, path+": ", written.Target)
	return meant
}

// openDSecKey returns a key read as a native rule, and the native rule that has the key's meaning:
// a name covers all below it, every port, and UDP on 443 too.
func openDSecKey(key tree.Value, path string) (written, meant policy.Entry) {
	written, err := policy.ParseEntry(key.Text())
	fail(key, path+": ", err)
	written.Place = policy.Place{File: key.File(), Line: key.Line()}
	target := written.Target
	switch target.Kind {
	case policy.KindExact, policy.KindBelow, policy.KindDomain:
		target.Kind = policy.KindDomain
	case policy.KindAnyName:
		key.Fail(path+`: "*.*" is not a domain`, "write * for everything")
	default:
		return written, written
	}
	ports, proto := written.Ports()
	if ports == "" {
		ports = "*"
	}
	meant = entry(key, target, ports, proto)
	meant.QUIC = proto == "" && (meant.HasPort(80) || meant.HasPort(443))
	return written, meant
}

// isBareOpenDSec spots the rules alone, as in {"github": true}: what OpenDSec's update call takes.
func isBareOpenDSec(root tree.Value) bool {
	native := []string{"allow", "deny", "without", "read_only", "writable", "secrets", "host_ports", "mode", "dns_refusal", "offline"}
	for key, value := range root.Pairs() {
		if !value.IsBool() || slices.Contains(native, strings.ToLower(key.Text())) {
			return false
		}
	}
	return root.IsMap() && root.Fault() == nil
}

func isOpenDSecConfig(root tree.Value) bool {
	return find(root.Get("network"), "", "rule_sets", "default_rules", "upstream_dns").Present()
}

// openDSecConfig translates {"network": {"rule_sets": …, "default_rules": …, "upstream_dns": …}}.
func openDSecConfig(root tree.Value) policy.Config {
	if native := find(root, "", slices.Concat(configKeys, []string{"deny", "read_only"})...); native.Present() {
		mixed(sign{format: OpenDSec, section: section{path: "network"}}, sign{format: Native, section: native})
	}
	field := root.Get("network").Fields("rule_sets", "default_rules", "upstream_dns")
	c := policy.Config{RuleSets: map[string][]policy.Entry{}}
	for key, list := range field("rule_sets").Pairs() {
		name, err := policy.ParseSetName(key.Text())
		fail(key, "network.rule_sets: ", err)
		c.RuleSets[name] = nil
		for _, item := range list.Items() {
			c.RuleSets[name] = append(c.RuleSets[name], openDSecAllow(item, "network.rule_sets."+name))
		}
	}
	c.DefaultRules = openDSec(root, section{field("default_rules"), "network.default_rules"}).Allow
	for _, item := range field("upstream_dns").Items() {
		server, err := policy.ParseServer(item.Text())
		fail(item, "network.upstream_dns: ", err)
		c.UpstreamDNS = append(c.UpstreamDNS, server)
	}
	return c
}
