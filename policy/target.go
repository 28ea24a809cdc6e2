package policy

import (
	"errors"
	"net/netip"
	"strings"
	"unicode/utf8"
)

// Kind is the form of a rule's target.
type Kind uint8

// The forms of target.
const (
	KindSet      Kind = iota + 1 // pypi
	KindExact                    // example.com
	KindBelow                    // *.example.com
	KindDomain                   // .example.com
	KindAnyName                  // *.*
	KindNetwork                  // 198.51.100.7, 10.0.0.0/8
	KindAnything                 // *
)

// A Target is what a rule matches.
type Target struct {
	Kind    Kind
	Name    Name // the set or the name, without any wildcard
	Network netip.Prefix
}

// String returns the target as a rule writes it.
func (t Target) String() string {
	switch t.Kind {
	case KindExact:
		if t.Name.parent() == "" {
			return string(t.Name) + "."
		}
	case KindBelow:
		return "*." + string(t.Name)
	case KindDomain:
		return "." + string(t.Name)
	case KindAnyName:
		return "*.*"
	case KindAnything:
		return "*"
	case KindNetwork:
		if t.Network.IsSingleIP() {
			return t.Network.Addr().String()
		}
		return t.Network.String()
	}
	return string(t.Name)
}

// Private reports whether the target is a network that lies inside a private range.
func (t Target) Private() bool { return within(privateNetworks, t.Network) }

// named reports whether the target spells out a name.
func (t Target) named() bool {
	return t.Kind == KindExact || t.Kind == KindBelow || t.Kind == KindDomain
}

func (t Target) matches(n Name) bool {
	switch t.Kind {
	case KindExact:
		return n == t.Name
	case KindBelow:
		return n.below(t.Name)
	case KindDomain:
		return n == t.Name || n.below(t.Name)
	}
	return t.Kind == KindAnyName || t.Kind == KindAnything
}

// target returns the target that matches h alone.
func (h Host) target() Target {
	if h.Name != "" {
		return Target{Kind: KindExact, Name: h.Name}
	}
	return Target{Kind: KindNetwork, Network: single(h.Addr)}
}

// parseTarget reads a rule less its ports and protocol. rule is the whole rule, for messages.
func parseTarget(rule, text string) (Target, error) {
	switch text {
	case "*":
		return Target{Kind: KindAnything}, nil
	case "*.*", "*.*.":
		return Target{Kind: KindAnyName}, nil
	}
	if strings.Contains(text, "/") {
		return parseNetwork(rule, text)
	}
	kind := KindExact
	if rest, ok := strings.CutPrefix(text, "*."); ok {
		kind, text = KindBelow, rest
	} else if rest, ok := strings.CutPrefix(text, "."); ok {
		kind, text = KindDomain, rest
	}
	name, err := normalise(text)
	if err != nil {
		if addr, err := netip.ParseAddr(strings.TrimSuffix(text, ".")); err == nil && kind == KindExact {
			return Host{Addr: addr}.target(), nil
		}
		return Target{}, badName(rule, text, err)
	}
	if last, _ := utf8.DecodeLastRuneInString(text); kind == KindExact && name.parent() == "" && !strings.ContainsRune(".。．｡", last) {
		kind = KindSet
	}
	return Target{Kind: kind, Name: name}, nil
}

func badName(rule, text string, err error) error {
	switch {
	case strings.Contains(text, "*"):
		return fault(rule, "has a wildcard that is not a whole first label", "write *.example.com for every name below example.com, or a network such as 10.0.0.0/8")
	case strings.HasPrefix(text, "!"):
		return fault(rule, "is not a rule", "to take a rule back, list it under without")
	case strings.ContainsAny(text, ", "):
		return fault(rule, "is not one rule", "give each rule an entry of its own, and write ports as example.com:22,443")
	case parsePort(text) != 0:
		return fault(rule, "is a port, not a rule", `inside [ ], put a rule with several ports in quotes: "example.com:22,443"`)
	case errors.Is(err, errNumericName):
		return fault(rule, "is neither a name nor an IPv4 address", "write an address as four numbers from 0 to 255, such as 198.51.100.7")
	}
	return fault(rule, "is not a valid name: "+err.Error(), "write a name such as example.com")
}

func parseNetwork(rule, text string) (Target, error) {
	host, _, _ := strings.Cut(text, "/")
	prefix, err := netip.ParsePrefix(text)
	if err == nil && prefix != prefix.Masked() {
		return Target{}, fault(rule, "has host bits set", "write "+prefix.Masked().String()+" for the network, or "+host+" for the address")
	}
	if err == nil {
		return Target{Kind: KindNetwork, Network: prefix}, nil
	}
	target, err := parseTarget(rule, host)
	if err != nil {
		return Target{}, err
	}
	if target.Kind == KindNetwork {
		return Target{}, fault(rule, "is not a valid network", "write a length from 0 to 32, as in 10.0.0.0/8")
	}
	return Target{}, fault(rule, "has a path", "write "+target.String()+"; to limit its paths, use {host: "+target.String()+`, requests: ["GET /path/**"]}`)
}
