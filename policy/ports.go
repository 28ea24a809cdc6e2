package policy

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// A span is a range of numbers, with both ends included.
type span struct{ lo, hi uint32 }

// spans is a set of numbers: sorted spans that neither touch nor overlap. It holds either ports as
// written, where 0 stands for ping, or services.
type spans []span

// A service is a protocol and a port as one number, so that one set says all that a rule covers.
func service(proto Proto, port uint32) uint32 { return uint32(proto)<<16 | port }

const maxPort = 65535

var (
	allPorts  = spans{{0, maxPort}}
	realPorts = spans{{1, maxPort}}
	webPorts  = spans{{80, 80}, {443, 443}}
	// notQUIC is every service but UDP 80 and 443.
	notQUIC = spans{{0, 1<<16 | 79}, {1<<16 | 81, 1<<16 | 442}, {1<<16 | 444, 2 << 16}}
)

func (s spans) has(n uint32) bool {
	i, _ := slices.BinarySearchFunc(s, n, func(sp span, n uint32) int { return cmp.Compare(sp.hi, n) })
	return i < len(s) && s[i].lo <= n
}

// merged sorts and joins spans in place.
func merged(s []span) spans {
	slices.SortFunc(s, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	out := s[:0]
	for _, sp := range s {
		if last := len(out) - 1; last >= 0 && sp.lo <= out[last].hi+1 {
			out[last].hi = max(out[last].hi, sp.hi)
		} else {
			out = append(out, sp)
		}
	}
	return out
}

func (s spans) intersect(t spans) spans {
	var out spans
	for len(s) > 0 && len(t) > 0 {
		if lo, hi := max(s[0].lo, t[0].lo), min(s[0].hi, t[0].hi); lo <= hi {
			out = append(out, span{lo, hi})
		}
		if s[0].hi < t[0].hi {
			s = s[1:]
		} else {
			t = t[1:]
		}
	}
	return out
}

// String returns ports as a rule writes them.
func (s spans) String() string {
	if s.has(0) {
		return "*"
	}
	parts := make([]string, len(s))
	for i, sp := range s {
		parts[i] = strconv.Itoa(int(sp.lo))
		if sp.hi != sp.lo {
			parts[i] += "-" + strconv.Itoa(int(sp.hi))
		}
	}
	return strings.Join(parts, ",")
}

// parsePorts reads "443", "22,443", "8000-8080" or "*". rule is the whole rule, for messages.
func parsePorts(rule, text string) (spans, error) {
	if strings.TrimSpace(text) == "*" {
		return allPorts, nil
	}
	var ports []span
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		lo, hi := parsePort(from), parsePort(to)
		if lo == 0 || hi == 0 {
			return nil, fault(rule, "has a port that is not a number from 1 to 65535", "write ports as 443, 22,443, 8000-8080 or *")
		}
		if lo > hi {
			return nil, fault(rule, "has a port range that runs backwards", "write "+spans{{uint32(hi), uint32(lo)}}.String())
		}
		ports = append(ports, span{uint32(lo), uint32(hi)})
	}
	return merged(ports), nil
}

// parsePort returns 0 if text is no port.
func parsePort(text string) uint16 {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

// spellsOut reports whether port is written as a number, alone or at the end of a range.
func (s spans) spellsOut(port uint32) bool {
	return slices.ContainsFunc(s, func(sp span) bool { return sp.lo == port || sp.hi == port })
}
