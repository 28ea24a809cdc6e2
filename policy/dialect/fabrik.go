package dialect

import (
	"fmt"
	"strings"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/internal/tree"
)

// fabrik translates sandbox.network, with its mode, allow and use_defaults.
func fabrik(_ tree.Value, network section) policy.Spec {
	field := network.Fields("mode", "allow", "use_defaults")
	open := field("mode").Choice("allowlist", "open") == "open"
	useDefaults := !field("use_defaults").Present() || field("use_defaults").Bool()
	var s policy.Spec
	if open {
		s.Allow = append(s.Allow, entry(field("mode"), anything, "*", "tcp"))
	} else if useDefaults {
		s.Allow = append(s.Allow, entry(network.Value, policy.Target{Kind: policy.KindSet, Name: "dev"}, "", ""))
	}
	for i, item := range field("allow").Items() {
		s.Allow = append(s.Allow, fabrikPattern(item, fmt.Sprintf("%s.allow[%d]: ", network.path, i)))
	}
	// Listed under read_only, these cannot be made writable as a set's marks can.
	for _, host := range []string{"github.com", "*.npmjs.org", "registry.yarnpkg.com", "crates.io", "rubygems.org"} {
		s.ReadOnly = append(s.ReadOnly, entry(network.Value, bare(host), "", ""))
	}
	return s
}

func fabrikPattern(item tree.Value, prefix string) policy.Entry {
	written, err := policy.ParseEntry(item.Text())
	target := asHost(written.Target)
	ports, proto := written.Ports()
	address := target.Kind == policy.KindNetwork && target.Network.IsSingleIP()
	if err != nil || proto != "" || strings.ContainsAny(ports, "*,-") || !address && target.Kind != policy.KindExact && target.Kind != policy.KindBelow {
		item.Fail(prefix+policy.Quote(item.Text())+" is not a pattern", "write host, *.domain, host:port or an IPv4 address")
	}
	checkAllow(item, prefix, target)
	if ports == "" && address {
		ports = "80,443"
	}
	if ports != "" {
		proto = "tcp"
	}
	e := entry(item, target, ports, proto)
	e.Options.Private = target.Kind == policy.KindExact
	return e
}
