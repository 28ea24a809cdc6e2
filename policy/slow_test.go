package policy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern-sh/postern/policy"
)

// This file is the manual's "Deciding a connection", written to be plainly right: it shares no code with
// the package, and looks at every rule for every question.

type slowRule struct {
	target            string
	ports             []uint16 // nil if none are written
	allPorts          bool
	proto             string
	deny              bool
	private, requests bool
	readOnly          bool
	layer             int // 0 node, 1 project, 2 sandbox
	inSet             bool
}

type slowPolicy struct {
	rules                       []slowRule
	readOnly, writable, secrets []string
	mode                        policy.Mode
}

func (r slowRule) network() (netip.Prefix, bool) {
	if a, err := netip.ParseAddr(r.target); err == nil {
		return netip.PrefixFrom(a, 32), true
	}
	p, err := netip.ParsePrefix(r.target)
	return p, err == nil
}

// nameRank says how specifically a target matches a name, or is -1 if it does not.
func nameRank(target string, n policy.Name) int {
	name, suffix := string(n), strings.TrimPrefix(target, "*")
	switch {
	case name == "":
		return -1
	case target == "*" || target == "*.*":
		return 0
	case target == name || target == "."+name:
		return 1000
	case suffix[0] == '.' && strings.HasSuffix(name, suffix):
		return len(suffix)
	}
	return -1
}

func (r slowRule) addressRank(a netip.Addr) int {
	if p, ok := r.network(); ok && p.Contains(a) {
		return p.Bits() + 1
	} else if r.target == "*" {
		return 0
	}
	return -1
}

func matchesOne(targets []string, n policy.Name) bool {
	return slices.ContainsFunc(targets, func(target string) bool { return nameRank(target, n) >= 0 })
}

func (p slowPolicy) inForce() []slowRule {
	starDenied := slices.ContainsFunc(p.rules, func(r slowRule) bool { return r.deny && r.target == "*" })
	return slices.DeleteFunc(slices.Clone(p.rules), func(r slowRule) bool {
		return starDenied && (r.target == "*" || !r.deny && r.target == "*.*")
	})
}

func (p slowPolicy) isReadOnly(n policy.Name) bool {
	return matchesOne(p.readOnly, n) || !matchesOne(p.writable, n) &&
		slices.ContainsFunc(p.inForce(), func(r slowRule) bool { return r.readOnly && nameRank(r.target, n) >= 0 })
}

// probes holds a name in and below each name that the generated rules use.
var probes = []policy.Name{
	"a.test", "x.a.test", "b.a.test", "x.b.a.test", "c.b.a.test", "x.c.b.a.test", "d.test", "x.d.test", "x.test",
}

func (p slowPolicy) guarded() bool {
	return len(p.secrets) > 0 || slices.ContainsFunc(probes, p.isReadOnly) || slices.ContainsFunc(p.inForce(), func(r slowRule) bool {
		_, isNetwork := r.network()
		return r.requests || r.deny && !isNetwork
	})
}

func (p slowPolicy) covers(r slowRule, c policy.Conn) bool {
	_, isNetwork := r.network()
	web := c.Port == 80 || c.Port == 443
	switch {
	case r.deny:
		return true
	case r.proto != "" && r.proto != c.Proto.String():
		return false
	case c.Proto == policy.UDP && web && !isNetwork && (r.target == "*" && p.guarded() || r.target != "*" && r.proto != "udp"):
		return false
	case r.allPorts || r.ports == nil && (isNetwork || r.target == "*"):
		return true
	case r.ports == nil:
		return web && c.Proto != policy.ICMP
	}
	return c.Proto != policy.ICMP && slices.Contains(r.ports, c.Port)
}

// winners is step 3, for the name or for the address.
func (p slowPolicy) winners(c policy.Conn, rank func(slowRule) int) (allows []slowRule, denied bool) {
	matching := slices.DeleteFunc(p.inForce(), func(r slowRule) bool { return rank(r) < 0 || !p.covers(r, c) })
	for _, r := range matching {
		beaten := slices.ContainsFunc(matching, func(d slowRule) bool { return d.deny && (rank(d) >= rank(r) || r.inSet || r.layer < 2) })
		if !beaten {
			allows = append(allows, r)
		}
	}
	best := slices.DeleteFunc(slices.Clone(allows), func(r slowRule) bool {
		return slices.ContainsFunc(allows, func(o slowRule) bool { return rank(o) > rank(r) })
	})
	return best, len(best) == 0 && len(matching) > 0
}

// early takes steps 1 to 4.
func (p slowPolicy) early(c policy.Conn) (_ policy.Reason, byName, byAddress []slowRule) {
	name := func(r slowRule) int { return nameRank(r.target, c.Name) }
	address := func(r slowRule) int { return r.addressRank(c.Addr) }
	byName, nameDenied := p.winners(c, name)
	byAddress, addressDenied := p.winners(c, address)
	floor := slices.ContainsFunc(p.inForce(), func(r slowRule) bool { return r.deny && r.layer < 2 && max(name(r), address(r)) >= 0 })
	opened := slices.ContainsFunc(slices.Concat(byName, byAddress), func(r slowRule) bool { return r.private || strings.HasPrefix(r.target, "10.") })
	switch {
	case c.Addr.IsLoopback() || c.Node:
		return policy.ReasonNode, nil, nil
	case floor || nameDenied || addressDenied:
		return policy.ReasonDenied, nil, nil
	case c.Addr.IsPrivate() && !opened:
		return policy.ReasonPrivate, nil, nil
	}
	return "", byName, byAddress
}

// onSomePort tries c on each kind of port that the generated rules tell apart.
func onSomePort(c policy.Conn, try func(policy.Conn) bool) bool {
	for _, c.Port = range []uint16{22, 80, 443, 999} {
		for _, c.Proto = range []policy.Proto{policy.TCP, policy.UDP, policy.ICMP} {
			if try(c) {
				return true
			}
		}
	}
	return false
}

func (p slowPolicy) hasRule(c policy.Conn) bool {
	refused, byName, byAddress := p.early(c)
	return refused == "" && (len(byName)+len(byAddress) > 0 || c.Proto == policy.TCP && c.Port == 443 && matchesOne(p.secrets, c.Name))
}

func (p slowPolicy) decide(c policy.Conn) (allowed bool, _ policy.Reason) {
	reason, byName, byAddress := p.early(c)
	switch {
	case reason != "":
		return false, reason
	case p.hasRule(c):
		reason = policy.ReasonAllowed
	case onSomePort(c, p.hasRule):
		reason = policy.ReasonPort
	default:
		reason = policy.ReasonNoRule
	}
	if c.Name == "" {
		byName = byAddress
	}
	switch {
	case reason != policy.ReasonAllowed && p.mode != policy.Audit:
		return false, reason
	case p.isReadOnly(c.Name) && (c.Proto != policy.TCP || c.Port != 443):
		return false, policy.ReasonReadOnly
	case len(byName) > 0 && c.Proto != policy.TCP && !slices.ContainsFunc(byName, func(r slowRule) bool { return !r.requests }):
		return false, policy.ReasonBadRequest
	}
	return true, reason
}

func (p slowPolicy) resolves(n policy.Name) bool {
	return onSomePort(policy.Conn{Name: n}, p.hasRule)
}

func (p slowPolicy) keeps(c policy.Conn) bool {
	return onSomePort(c, func(c policy.Conn) bool { refused, _, _ := p.early(c); return refused == "" })
}

// written returns the rule as a policy has it.
func (r slowRule) written() any {
	text := r.target
	if r.allPorts {
		text += ":*"
	} else if r.ports != nil {
		text += ":" + strings.ReplaceAll(strings.Trim(fmt.Sprint(r.ports), "[]"), " ", ",")
	}
	if r.proto != "" {
		text += "/" + r.proto
	}
	if r.deny {
		return text
	}
	long := map[string]any{"host": text, "private": r.private, "read_only": r.readOnly}
	if r.requests {
		long["requests"] = []string{"GET /**"}
	}
	return long
}
