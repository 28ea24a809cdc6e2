package policy_test

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern-sh/postern/policy"
)

// TestMain seeds the property tests. To search further, pass -rapid.seed=0 -rapid.checks=100000.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func pick[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "") }

func rarely(t *rapid.T) bool { return pick(t, false, false, false, true) }

func drawNameTarget(t *rapid.T) string {
	return pick(t, "", "*.", ".") + pick(t, "a.test", "b.a.test", "c.b.a.test", "d.test")
}

func drawRule(t *rapid.T) slowRule {
	r := slowRule{layer: pick(t, 2, 2, 2, 1, 0), inSet: rarely(t), deny: rarely(t)}
	named := pick(t, true, true, false)
	if r.target = drawNameTarget(t); !named {
		r.target = pick(t, "*", "*.*", "0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.1.1", "198.51.100.0/24", "198.51.100.7")
	}
	if r.deny {
		return r
	}
	r.ports = pick(t, nil, nil, []uint16{22}, []uint16{443}, []uint16{22, 80})
	r.allPorts = r.ports == nil && rarely(t)
	r.proto = pick(t, "", "", "tcp", "udp")
	r.private = named && r.target[0] > '.' && rarely(t)
	r.requests = (named || r.target[0] == '*') && r.proto != "udp" && rarely(t)
	r.readOnly = named && r.inSet && rarely(t)
	return r
}

func drawPolicy(t *rapid.T) slowPolicy {
	few := func() []string {
		if !rarely(t) {
			return nil
		}
		return []string{drawNameTarget(t)}
	}
	return slowPolicy{
		rules:    rapid.SliceOfN(rapid.Custom(drawRule), 0, 10).Draw(t, "rules"),
		readOnly: few(), writable: few(), secrets: few(),
		mode: pick(t, policy.Enforce, policy.Enforce, policy.Ask, policy.Audit),
	}
}

// layers writes the policy out, and reads it as a user's would be.
func (p slowPolicy) layers(t *testing.T) policy.Layers {
	sets, lists := map[string]any{}, map[string][]any{}
	for i, r := range p.rules {
		written := r.written()
		if r.inSet {
			name := fmt.Sprint("set", i)
			sets[name], written = []any{written}, name
		}
		key := fmt.Sprint(r.layer, r.deny)
		lists[key] = append(lists[key], written)
	}
	own := map[string]any{"allow": lists["2 false"], "deny": lists["2 true"], "read_only": p.readOnly, "writable": p.writable, "mode": p.mode}
	if p.secrets != nil {
		own["secrets"] = []any{map[string]any{"env": "KEY", "hosts": p.secrets}}
	}
	return policy.Layers{
		Node:    config(t, asJSON(t, map[string]any{"rule_sets": sets, "default_rules": lists["0 false"], "deny": lists["0 true"]})),
		Project: spec(t, asJSON(t, map[string]any{"allow": lists["1 false"], "deny": lists["1 true"]})),
		Sandbox: spec(t, asJSON(t, own)),
	}
}

func drawConn(t *rapid.T) policy.Conn {
	c := policy.Conn{Port: pick[uint16](t, 22, 80, 443, 999), Proto: pick(t, policy.TCP, policy.TCP, policy.UDP, policy.ICMP)}
	c.Addr, _ = netip.ParseAddr(pick(t, "", "198.51.100.7", "198.51.100.8", "203.0.113.1", "10.1.1.1", "10.1.2.2", "10.2.2.2", "127.0.0.1"))
	if !rarely(t) {
		c.Name = pick(t, probes...)
	}
	return c
}

func TestDecideAgreesWithTheSlowMatcher(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		slow := drawPolicy(rt)
		fast := compile(t, slow.layers(t))
		if fast.Guarded() != slow.guarded() {
			rt.Fatalf("Guarded is %v", fast.Guarded())
		}
		for range 20 {
			c := drawConn(rt)
			allowed, reason := slow.decide(c)
			if v := fast.Decide(c); v.Allowed != allowed || v.Reason != reason {
				rt.Fatalf("%+v: got %+v, want %v, %s", c, v, allowed, reason)
			}
			if got := fast.KeepsAddress(c.Name, c.Addr, false); got != slow.keeps(c) {
				rt.Fatalf("%+v: KeepsAddress is %v", c, got)
			}
			if v := fast.DecideName(c.Name); c.Name != "" && (v.Reason == policy.ReasonAllowed) != slow.resolves(c.Name) {
				rt.Fatalf("%s: DecideName gives %+v", c.Name, v)
			}
		}
	})
}

func TestSpecsSurviveBeingWrittenOut(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		l := drawPolicy(rt).layers(t)
		want := asJSON(t, l)
		asYAML := policy.Layers{Node: config(t, string(l.Node.YAML())), Project: spec(t, string(l.Project.YAML())), Sandbox: spec(t, string(l.Sandbox.YAML()))}
		viaJSON := policy.Layers{Node: config(t, asJSON(t, l.Node)), Project: spec(t, asJSON(t, l.Project)), Sandbox: spec(t, asJSON(t, l.Sandbox))}
		if asJSON(t, asYAML) != want || asJSON(t, viaJSON) != want {
			rt.Fatalf("wrote %s\nread  %s\nand   %s", want, asJSON(t, asYAML), asJSON(t, viaJSON))
		}
	})
}

func TestHintsAllowWhatWasRefused(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		l, c := drawPolicy(rt).layers(t), drawConn(rt)
		before := compile(t, l)
		v := before.Decide(c)
		hint := before.Hint(c, v.Reason)
		if v.Allowed || hint.IsZero() {
			return
		}
		l.Sandbox = l.Sandbox.Merge(hint.Spec())
		if after := compile(t, l).Decide(c); after.Reason != policy.ReasonAllowed {
			rt.Fatalf("%+v was %s, and with %s is %s", c, v.Reason, hint, after.Reason)
		}
	})
}
