package policy

import (
	"net/url"
	"slices"
	"strings"
)

// A Pattern matches requests by method and path, as in "GET /v1/**".
type Pattern struct {
	method   string
	path     string
	segments []string // as written
}

// ParsePattern reads METHOD PATH. `*` is any method or one path segment, and `**` the rest of the path.
func ParsePattern(text string) (Pattern, error) {
	const hint = `write a method and a path, as in "GET /v1/**" or "* /jobs/*/lock"`
	fields := strings.Fields(text)
	if len(fields) != 2 || fields[1][0] != '/' || !isToken(fields[0]) || fields[0] != "*" && strings.ContainsAny(fields[0], "*|") {
		return Pattern{}, fault(text, "is not a request pattern", hint)
	}
	p := Pattern{method: strings.ToUpper(fields[0]), path: fields[1], segments: strings.Split(fields[1][1:], "/")}
	if err := checkPath(text, p.path); err != nil {
		return Pattern{}, err
	}
	for i, segment := range p.segments {
		if strings.Contains(segment, "*") && segment != "*" && (segment != "**" || i != len(p.segments)-1) {
			return Pattern{}, fault(text, "has a misplaced wildcard", "* stands for one whole segment, and ** for the rest of the path")
		}
	}
	return p, nil
}

// checkPath refuses a path in a policy that no allowed request could have.
func checkPath(text, path string) error {
	if strings.ContainsAny(path, "?#") {
		return fault(text, "has a query, which is never matched", "write the path alone")
	}
	if _, err := url.PathUnescape(path); err != nil || hasDotSegment(path) || strings.ContainsFunc(path, isControl) {
		return fault(text, "has a dot segment, a control character or a bad % escape", "write the path as it is sent")
	}
	return nil
}

// String returns the pattern as a policy writes it.
func (p Pattern) String() string { return p.method + " " + p.path }

// MarshalText returns the pattern as a policy writes it.
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func (p Pattern) matches(method, path string) bool {
	if p.method != "*" && p.method != method {
		return false
	}
	rest, more := strings.CutPrefix(path, "/")
	if !more {
		return false
	}
	for _, want := range p.segments {
		if want == "**" {
			return true
		}
		if !more {
			return false
		}
		var got string
		got, rest, more = strings.Cut(rest, "/")
		if want == "*" && got == "" || want != "*" && unescape(got) != unescape(want) {
			return false
		}
	}
	return !more
}

func matchesAny(patterns []Pattern, method, path string) bool {
	return slices.ContainsFunc(patterns, func(p Pattern) bool { return p.matches(method, path) })
}

// unescape decodes each well-formed % escape once. Unlike net/url it goes on past a bad one, as
// many servers do.
func unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if c, err := url.PathUnescape(s[i : i+3]); err == nil {
				out, i = append(out, c...), i+2
				continue
			}
		}
		out = append(out, s[i])
	}
	return string(out)
}

// lookalikes pairs the spellings that some servers fold into a dot or a slash with what they become:
// the backslash, IIS's %u escapes, overlong UTF-8 and the full-width forms.
var lookalikes = [...][2]string{
	{`\`, "/"}, {"%u002e", "."}, {"%u002f", "/"}, {"%u005c", "/"},
	{"\xc0\xae", "."}, {"\xe0\x80\xae", "."}, {"\xc0\xaf", "/"}, {"\xe0\x80\xaf", "/"}, {"\xc1\x9c", "/"},
	{"．", "."}, {"／", "/"}, {"＼", "/"},
}

// widestReading returns s as the most forgiving chain of servers could read it, in lower case. It
// fails if s is escaped more times over than any real client does.
func widestReading(s string) (_ string, ok bool) {
	for range 5 {
		before := s
		s = unescape(lowerASCII(s))
		for _, pair := range lookalikes {
			s = strings.ReplaceAll(s, pair[0], pair[1])
		}
		if s == before {
			return s, true
		}
	}
	return s, false
}

// lowerASCII differs from strings.ToLower in leaving invalid UTF-8 as it is.
func lowerASCII(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return 'A' <= r && r <= 'Z' }) {
		return s
	}
	out := []byte(s)
	for i, c := range out {
		if 'A' <= c && c <= 'Z' {
			out[i] += 'a' - 'A'
		}
	}
	return string(out)
}

// hasDotSegment reports whether any server could find a "." or ".." segment in path, and so serve
// another path than the one judged.
func hasDotSegment(path string) bool {
	path, ok := widestReading(path)
	for segment := range strings.SplitSeq(path, "/") {
		// Servlet containers drop ";parameters", and C programs stop at a NUL.
		if end := strings.IndexAny(segment, ";\x00?#"); end >= 0 {
			segment = segment[:end]
		}
		if segment = strings.TrimSpace(segment); segment == "." || segment == ".." {
			return true
		}
	}
	return !ok
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// isToken reports whether s is a token of RFC 9110, as methods and header names are.
func isToken(s string) bool {
	return s != "" && strings.Trim(lowerASCII(s), "abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~") == ""
}
