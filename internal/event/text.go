package event

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// A Format appends one event to buf, as one line.
type Format func(buf []byte, e Event) []byte

// AppendJSON is the Format of JSON lines. It escapes all that Printable does, since JSON itself lets
// some control characters through, and such lines end up on terminals too.
func AppendJSON(buf []byte, e Event) []byte {
	line, _ := json.Marshal(&e) // fails only for a year past 9999
	return append(append(buf, PrintableJSON(line)...), '\n')
}

// AppendText is the Format for people:
//
//	14:03:27 job refused example.com:443 (no-rule)
//	14:03:29 job allowed github.com:443 GET /acme/app.git/info/refs 200, 310 B out, 4.2 kB in (github.com)
func AppendText(buf []byte, e Event) []byte {
	line := fmt.Sprintf("%s %s %s %s", e.Time.Local().Format(time.TimeOnly), e.Sandbox, e.Outcome(), e.Target())
	if detail := e.Detail(); detail != "" {
		line += " " + detail
	}
	if why := e.Why(); why != "" {
		line += " (" + why + ")"
	}
	return append(append(buf, Printable(line)...), '\n')
}

// Outcome returns "allowed", "refused", "failed" (allowed, but not reached) or "audited" (let through
// only by audit mode).
func (e *Event) Outcome() string {
	switch {
	case !e.Allowed:
		return "refused"
	case e.Error != "":
		return "failed"
	case e.audited():
		return "audited"
	}
	return "allowed"
}

func (e *Event) audited() bool { return e.Allowed && e.Reason != "allowed" && e.Reason != "" }

// Target returns what the traffic was aimed at, spelled as postern check takes it.
func (e *Event) Target() string {
	if e.Stage == DNS {
		return "dns:" + e.host()
	}
	return Target(e.host(), e.Port, e.Protocol)
}

// Target joins a host, a port and a protocol, and leaves out no port and TCP.
func Target(host string, port uint16, protocol string) string {
	if port != 0 {
		host += ":" + strconv.Itoa(int(port))
	}
	if protocol != "" && protocol != "tcp" {
		host += "/" + protocol
	}
	return host
}

func (e *Event) host() string {
	if e.Host == "" && e.Address.IsValid() {
		return e.Address.String()
	}
	return e.Host
}

// Detail returns the request, the bytes and the error, as far as the event has them.
func (e *Event) Detail() string {
	var parts []string
	if request := strings.TrimSpace(e.Method + " " + e.Path); e.Status != 0 {
		parts = append(parts, strings.TrimSpace(request+" "+strconv.Itoa(e.Status)))
	} else if request != "" {
		parts = append(parts, request)
	}
	if e.Sent != 0 || e.Received != 0 {
		parts = append(parts, Bytes(e.Sent)+" out", Bytes(e.Received)+" in")
	}
	if e.Error != "" {
		parts = append(parts, e.Error)
	}
	return strings.Join(parts, ", ")
}

// Why returns the reason, unless it is just "allowed", and the rule.
func (e *Event) Why() string {
	switch {
	case e.Search:
		return "search domain"
	case e.Reason == "allowed" || e.Reason == "":
		return e.Rule
	case e.Rule == "":
		return e.Reason
	}
	return e.Reason + ": " + e.Rule
}

// Bytes returns a size as people read it, such as "4.2 kB".
func Bytes(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10) + " B"
	}
	size, unit := float64(n)/1000, 0
	for ; size >= 999.95; unit++ {
		size /= 1000
	}
	return fmt.Sprintf("%.1f %cB", size, "kMGTPE"[unit])
}

// Times returns "once", "2 times" and so on.
func Times(n int) string {
	if n == 1 {
		return "once"
	}
	return strconv.Itoa(n) + " times"
}

// Printable returns s with Go's escapes in place of all that could move a cursor, end a line, reorder
// text or hide in it. Text from a sandbox passes through it before anyone sees it.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, isHidden) {
		return s
	}
	var safe strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if isHidden(r) || r == utf8.RuneError {
			quoted := strconv.Quote(s[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		} else {
			safe.WriteString(s[:size])
		}
		s = s[size:]
	}
	return safe.String()
}

func isHidden(r rune) bool { return !strconv.IsPrint(r) }

// PrintableJSON returns JSON of the same meaning that is safe to print.
func PrintableJSON(data []byte) []byte {
	escapes := func(r rune) bool { return r > '~' && isHidden(r) }
	if !bytes.ContainsFunc(data, escapes) {
		return data
	}
	var safe []byte
	for _, r := range string(data) {
		if !escapes(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}
