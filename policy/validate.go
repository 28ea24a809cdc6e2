package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// Validate finds the faults of a Spec that do not depend on the node or on other layers.
// [ParseSpec] and [Compile] call it.
func (s Spec) Validate() error {
	if s.size() > MaxRules {
		return tooManyRules(Place{})
	}
	if !slices.Contains([]Mode{"", Enforce, Ask, Audit}, s.Mode) {
		return fault(string(s.Mode), "is not a mode", "write enforce, ask or audit")
	}
	_, secretsErr := uniteSecrets(s.Secrets)
	return cmp.Or(
		each(s.Allow, Entry.CheckAllow), each(s.Deny, Entry.checkDeny),
		each(s.ReadOnly, Entry.checkMark), each(s.Writable, Entry.checkMark), secretsErr, checkHostPorts(s.HostPorts))
}

func each(entries []Entry, check func(Entry) error) error {
	for _, e := range entries {
		if err := check(e); err != nil {
			return err
		}
	}
	return nil
}

func tooManyRules(at Place) error {
	return at.Wrap(&Error{Message: "the policy has more than the limit of 100,000 rules, with its sets expanded", Hint: "cover many names with one wildcard, or many addresses with one network"})
}

const hostPortHint = "to reach a port on the node's localhost, use --host-port PORT, or host_ports in a file"

// CheckAllow finds the faults of an entry of allow, default_rules or a rule set.
func (e Entry) CheckAllow() error {
	switch why := e.unreachable(); {
	case why == ReasonMetadata:
		return e.fault("is a cloud metadata service, which no rule can allow", "remove the entry, and give the sandbox a secret in place of the node's credentials")
	case why == ReasonNode:
		return e.fault("is the node itself, which no rule can allow", hostPortHint)
	case e.Options.Private && e.Kind != KindExact:
		return e.fault("is not an exact name, so it cannot be private", "name each private host, or allow the network, as in 10.20.0.0/16")
	case (e.Requests != nil || e.ReadOnly) && e.Kind == KindNetwork:
		return e.fault("is an address, and only names take requests or read_only", "write the host's name")
	case e.Requests != nil && e.Kind == KindSet:
		return e.fault("is a rule set, which takes no requests", "write them on each host")
	case e.Requests != nil && e.proto == "udp":
		return e.fault("is UDP, which carries no requests", "remove /udp or the requests")
	case e.Inline && e.Kind != KindSet:
		return e.fault("is not a rule set, so it cannot be inline", "remove inline")
	}
	return nil
}

// unreachable returns the reason for which nothing that t matches can ever be allowed, or "".
func (t Target) unreachable() Reason {
	switch {
	case t.Kind == KindExact || t.Kind == KindNetwork:
		return never(t.Name, t.Network)
	case t.named() && never(t.Name, netip.Prefix{}) == ReasonNode:
		return ReasonNode
	}
	return ""
}

func (e Entry) checkDeny() error {
	if e.ports != nil || e.proto != "" {
		return e.fault("has ports or a protocol, but a deny covers them all", "deny "+e.Target.String()+", or allow only the ports that you want")
	}
	return nil
}

func (e Entry) checkMark() error {
	if e.Kind == KindNetwork {
		return e.fault("is an address, and only names are read-only or writable", "write the host's name")
	}
	if e.ports != nil || e.proto != "" {
		return e.fault("has ports or a protocol, but a host is read-only or writable on them all", "write "+e.Target.String())
	}
	return nil
}

func checkHostPorts(ports []HostPort) error {
	nodeOf := map[uint16]uint16{}
	for _, h := range ports {
		if node, taken := nodeOf[h.Inside]; taken && node != h.Node {
			return &Error{Message: fmt.Sprintf("the host ports %d and %d both appear inside on port %d", node, h.Node, h.Inside), Hint: "give one of them another port, as INSIDE:PORT"}
		}
		nodeOf[h.Inside] = h.Node
	}
	return nil
}
