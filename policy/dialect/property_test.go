package dialect_test

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/dialect"
)

// Each test here draws a policy in one format, with a plain model of what it means on its own platform.
// The policy as read, and as converted and read again, must both agree with the model.

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type object = map[string]any

func pick[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "") }

func some[T any](t *rapid.T, draw func(*rapid.T) T) []T {
	return append([]T{}, rapid.SliceOfN(rapid.Custom(draw), 0, 5).Draw(t, "")...)
}

func drawDomain(t *rapid.T) string {
	return pick(t, "", "*.") + pick(t, "a.test", "b.a.test", "github.com")
}

// matches reads a pattern as an exact name or *.suffix.
func matches(pattern string, n policy.Name) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return n != "" && (pattern == string(n) || wild && strings.HasSuffix(string(n), suffix))
}

func holds(network string, a netip.Addr) bool {
	p, err := netip.ParsePrefix(network)
	return network == a.String() || err == nil && p.Contains(a)
}

func web(c policy.Conn) bool { return c.Proto == policy.TCP && (c.Port == 80 || c.Port == 443) }

func agree(t *rapid.T, config, document object, model func(policy.Conn) bool) {
	var read, converted policy.Layers
	must := func(err error) {
		if err != nil {
			t.Fatalf("%s: %v", asJSON(document), err)
		}
	}
	var err error
	read.Node, err = dialect.ParseConfig("", []byte(asJSON(config)))
	must(err)
	read.Sandbox, err = dialect.Parse("", []byte(asJSON(document)))
	must(err)
	converted.Node, err = policy.ParseConfig("", read.Node.YAML())
	must(err)
	converted.Sandbox, err = policy.ParseSpec("", read.Sandbox.YAML())
	must(err)
	original, err := policy.Compile(read)
	must(err)
	native, err := policy.Compile(converted)
	must(err)
	for _, c := range everyConn() {
		if v := original.Decide(c); v.Allowed != model(c) || v != native.Decide(c) {
			t.Fatalf("%s under %s: %+v gets %+v, and converted %+v", asJSON(document), asJSON(config), c, v, native.Decide(c))
		}
	}
}

func everyConn() (all []policy.Conn) {
	for _, name := range []policy.Name{"", "a.test", "x.a.test", "b.a.test", "x.b.a.test", "x.test", "github.com", "x.github.com", "pypi.org"} {
		for _, a := range []string{"198.51.100.7", "198.51.100.8", "203.0.113.1", "10.0.0.1", "10.9.9.9"} {
			for _, port := range []uint16{22, 80, 443, 999} {
				for _, proto := range []policy.Proto{policy.TCP, policy.UDP} {
					all = append(all, policy.Conn{Name: name, Addr: netip.MustParseAddr(a), Port: port, Proto: proto})
				}
			}
		}
	}
	return all
}

type openDSecKey struct{ target, ports, proto string }

func (k openDSecKey) allows(c policy.Conn) bool {
	if k.proto != "" && k.proto != "/"+c.Proto.String() || k.ports == ":443" && c.Port != 443 || k.ports == ":20-80" && c.Port > 80 {
		return false
	}
	return k.target == "*" || holds(k.target, c.Addr) || k.target == "pypi" && c.Name == "pypi.org" && web(c) ||
		matches(k.target, c.Name) || matches("*."+k.target, c.Name)
}

func TestOpenDSecKeepsItsMeaning(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func() (object, map[openDSecKey]bool) {
			written, meant := object{}, map[openDSecKey]bool{}
			for _, target := range some(t, func(t *rapid.T) string {
				return pick(t, "a.test", "*.b.a.test", "*", "pypi", "10.0.0.0/24", "198.51.100.7")
			}) {
				k := openDSecKey{strings.TrimPrefix(target, "*."), pick(t, "", "", ":443", ":20-80"), pick(t, "", "", "", "/tcp", "/udp")}
				if target == "pypi" {
					k.proto = ""
				}
				meant[k] = pick(t, true, false)
				written[target+k.ports+k.proto] = meant[k]
			}
			return written, meant
		}
		writtenDefaults, inForce := draw()
		written, rules := draw()
		for k, value := range rules {
			inForce[k] = value
		}
		agree(t, object{"network": object{"default_rules": writtenDefaults}}, object{"network_rules": written}, func(c policy.Conn) bool {
			for k, on := range inForce {
				if on && k.allows(c) && (!c.Addr.IsPrivate() || holds(k.target, c.Addr)) {
					return true
				}
			}
			return false
		})
	})
}

type loamRule struct {
	Include string   `json:"include,omitempty"`
	Domain  string   `json:"domain,omitempty"`
	Action  string   `json:"action,omitempty"`
	Ports   []uint16 `json:"ports,omitempty"`
}

func TestLoamKeepsItsMeaning(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		written := some(t, func(t *rapid.T) loamRule {
			domain := pick(t, drawDomain(t), drawDomain(t), "*", "*.com")
			return pick(t, loamRule{Include: "defaults"}, loamRule{Domain: domain, Action: "deny"},
				loamRule{Domain: domain, Action: "allow"}, loamRule{Domain: domain, Action: "allow", Ports: []uint16{22, 443}})
		})
		rules := slices.Clone(written)
		if slices.ContainsFunc(written, func(r loamRule) bool { return r.Include != "" }) {
			rules = append(rules, loamRule{Domain: "github.com"}, loamRule{Domain: "*.github.com"}, loamRule{Domain: "pypi.org"})
		}
		agree(t, nil, object{"egress": written}, func(c policy.Conn) bool {
			allow, deny := 0, 0 // how specific the best of each is
			for _, r := range rules {
				rank := len(r.Domain)
				if r.Domain == string(c.Name) {
					rank = 1000
				}
				switch {
				case !matches(r.Domain, c.Name):
				case r.Action == "deny":
					deny = max(deny, rank)
				case r.Ports == nil && web(c) || c.Proto == policy.TCP && slices.Contains(r.Ports, c.Port):
					allow = max(allow, rank)
				}
			}
			return !c.Addr.IsPrivate() && (len(rules) == 0 || allow > deny)
		})
	})
}

func TestFabrikKeepsItsMeaning(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		mode, defaults := pick(t, "allowlist", "open"), pick(t, true, false)
		allow := some(t, func(t *rapid.T) string {
			return pick(t, drawDomain(t), "10.0.0.1", "198.51.100.7") + pick(t, "", ":22")
		})
		agree(t, nil, object{"sandbox": object{"network": object{"mode": mode, "use_defaults": defaults, "allow": allow}}}, func(c policy.Conn) bool {
			if c.Proto != policy.TCP || c.Name == "github.com" && c.Port != 443 {
				return false
			}
			public := !c.Addr.IsPrivate()
			return public && (mode == "open" || defaults && web(c) && (c.Name == "github.com" || c.Name == "pypi.org")) ||
				slices.ContainsFunc(allow, func(pattern string) bool {
					host, port, _ := strings.Cut(pattern, ":")
					return (port == "" && web(c) || port == fmt.Sprint(c.Port)) && (host == string(c.Name) || holds(host, c.Addr) || public && matches(host, c.Name))
				})
		})
	})
}

func TestE2BKeepsItsMeaning(t *testing.T) {
	network := func(t *rapid.T) string {
		return pick(t, "198.51.100.7", "198.51.100.0/24", "203.0.113.0/24", "192.0.0.0/4", "10.0.0.0/8", "0.0.0.0/0")
	}
	rapid.Check(t, func(t *rapid.T) {
		access, denyOut := pick(t, true, false), some(t, network)
		allowOut := some(t, func(t *rapid.T) string { return pick(t, drawDomain(t), network(t)) })
		document := object{"allow_internet_access": access, "network": object{"allowOut": allowOut, "denyOut": denyOut}}
		agree(t, nil, document, func(c policy.Conn) bool {
			hasAddress := func(network string) bool { return holds(network, c.Addr) }
			switch {
			case c.Addr.IsPrivate():
				return false
			case slices.ContainsFunc(allowOut, hasAddress):
				return true
			case slices.ContainsFunc(denyOut, func(network string) bool { return network != "0.0.0.0/0" && hasAddress(network) }):
				return false // the one difference: on E2B a name would beat this deny
			}
			return access && !slices.Contains(denyOut, "0.0.0.0/0") || web(c) && slices.ContainsFunc(allowOut, func(p string) bool { return matches(p, c.Name) })
		})
	})
}
