package policy

import (
	"net/url"
	"slices"
	"strings"
)

// An Entry is one rule as written: TARGET[:PORTS][/tcp|/udp], and its options.
type Entry struct {
	Target
	ports spans  // nil if none are written
	proto string // "tcp", "udp", or "" if none is written
	Options
	Place Place
}

// Options are what the long form of an entry, {host: RULE, ...}, adds to it.
type Options struct {
	// Private lets an exact name resolve to a private address.
	Private bool `json:"private,omitempty" yaml:"private,omitempty"`
	// ReadOnly marks the target read-only.
	ReadOnly bool `json:"read_only,omitempty" yaml:"read_only,omitempty"`
	// QUIC makes a name rule count on UDP 80 and 443, as /udp does.
	QUIC bool `json:"quic,omitempty" yaml:"quic,omitempty"`
	// Inline weighs a set's entries against a deny as if they were written in its place.
	Inline bool `json:"inline,omitempty" yaml:"inline,omitempty"`
	// Optional lets a `without` remove nothing.
	Optional bool `json:"optional,omitempty" yaml:"optional,omitempty"`
	// Default makes a `without` remove only a lower layer's entry of the same spelling, if there is one.
	Default bool `json:"default,omitempty" yaml:"default,omitempty"`
	// Requests, if there are any, are the only requests that the rule allows.
	Requests []Pattern `json:"requests,omitempty" yaml:"requests,omitempty"`
}

// ParseEntry reads TARGET[:PORTS][/tcp|/udp]. Its error is an [*Error].
func ParseEntry(text string) (Entry, error) {
	rule := strings.TrimSpace(text)
	if err := checkShape(rule); err != nil {
		return Entry{}, err
	}
	var e Entry
	rest := rule
	if i := strings.LastIndexByte(rest, '/'); i >= 0 {
		switch word := strings.ToLower(strings.TrimSpace(rest[i+1:])); {
		case word == "tcp" || word == "udp":
			e.proto, rest = word, rest[:i]
		case word == "icmp" || word == "sctp" || strings.Contains(rest[:i], ":"):
			return Entry{}, fault(rule, "ends in something other than /tcp or /udp", "a rule has no path and no other protocol; ping comes with the ports *")
		}
	}
	target, ports, hasPorts := strings.Cut(rest, ":")
	var err error
	if e.Target, err = parseTarget(rule, strings.TrimSpace(target)); err != nil {
		return Entry{}, err
	}
	if hasPorts {
		e.ports, err = parsePorts(rule, ports)
	}
	return e, err
}

// checkShape catches what people paste in place of a rule.
func checkShape(rule string) error {
	switch {
	case rule == "":
		return &Error{Message: "a rule is empty", Hint: "write a name, an address or a rule set, or remove the entry"}
	case strings.Contains(rule, "@"):
		// What comes before the @ may be a password, so it is not repeated.
		return fault("…"+rule[strings.LastIndexByte(rule, '@'):], "has a user name", "write the host alone")
	case strings.Contains(rule, "://"):
		return fault(rule, "is a URL, not a rule", urlHint(rule))
	case strings.Count(rule, ":") > 1 && !strings.Contains(rule, ".") || strings.Contains(rule, "::") || rule[0] == '[':
		return fault(rule, "is an IPv6 rule, and sandboxes have IPv4 only", "write the host's name or its IPv4 address")
	}
	return nil
}

func urlHint(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return "write the host alone"
	}
	host, err := ParseHost(u.Hostname())
	if err != nil || host.Addr.Is6() {
		return "write the host alone"
	}
	hint := "write " + host.target().String()
	if u.Port() != "" {
		return hint + ":" + u.Port()
	}
	if set := (Config{}).setWith(host.Name, 443); set != "" {
		hint += ", or the rule set " + set
	}
	return hint
}

// SplitList splits a flag's comma list into rules. A number goes on with the ports before it, as in
// "pypi,github.com:22,443".
func SplitList(list string) []string {
	var rules []string
	start, at := 0, 0
	inPorts := false
	for piece := range strings.SplitSeq(list, ",") {
		ports, _, _ := strings.Cut(strings.TrimSpace(piece), "/")
		if !inPorts || ports == "" || strings.Trim(ports, "0123456789-") != "" {
			if at > 0 {
				rules = append(rules, list[start:at-1])
			}
			start, inPorts = at, strings.Contains(piece, ":")
		}
		at += len(piece) + 1
	}
	return append(rules, list[start:])
}

// String returns the rule in its normal spelling, without options.
func (e Entry) String() string {
	text := e.Target.String()
	if e.ports != nil {
		text += ":" + e.ports.String()
	}
	if e.proto != "" {
		text += "/" + e.proto
	}
	return text
}

// Ports returns the ports and the protocol as written, each "" if it is not.
func (e Entry) Ports() (ports, proto string) { return e.ports.String(), e.proto }

// HasPort reports whether the entry covers port, on any protocol.
func (e Entry) HasPort(port uint16) bool { return e.explicit().ports.has(uint32(port)) }

// explicit returns the entry with its default ports written out, so that equal rules read the same.
func (e Entry) explicit() Entry {
	switch {
	case e.ports != nil:
	case e.named() || e.Kind == KindAnyName:
		e.ports = webPorts
		if e.proto == "" {
			e.proto = "tcp"
		}
	default:
		e.ports = allPorts
	}
	return e
}

// key is the same for entries with the same target and ports.
func (e Entry) key() string { return e.explicit().String() }

// narrow returns what is left of a set's entry under the ports written on the set.
func (e Entry) narrow(set Entry) (_ Entry, left bool) {
	if set.ports == nil && set.proto == "" {
		return e, true
	}
	before := e.explicit()
	after := before
	after.ports = before.ports.intersect(set.explicit().ports)
	if after.proto == "" {
		after.proto = set.proto
	}
	if len(after.ports) == 0 || set.proto != "" && set.proto != after.proto {
		return Entry{}, false
	}
	if after.proto == before.proto && slices.Equal(after.ports, before.ports) {
		return e, true
	}
	return after, true
}

// services returns all that the entry covers, before the special case of UDP 80 and 443.
func (e Entry) services() spans {
	e = e.explicit()
	ports := e.ports.intersect(realPorts)
	var all spans
	for _, proto := range [...]Proto{TCP, UDP} {
		if e.proto == "" || e.proto == proto.String() {
			for _, sp := range ports {
				all = append(all, span{service(proto, sp.lo), service(proto, sp.hi)})
			}
		}
	}
	if e.proto == "" && e.ports.has(0) {
		all = append(all, span{service(ICMP, 0), service(ICMP, 0)})
	}
	return all
}

// fault returns an Error at the entry's place.
func (e Entry) fault(wrong, hint string) error { return e.Place.Wrap(fault(e.String(), wrong, hint)) }
