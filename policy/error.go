package policy

import (
	"strconv"
	"strings"
)

// An Error is a fault in a policy, with its place and what to write instead.
type Error struct {
	File    string // a file or a flag; may be empty
	Line    int    // 0 if there is none
	Message string
	Hint    string // may be empty
}

// Error returns "file:line: message", without the hint.
func (e *Error) Error() string {
	switch {
	case e.File == "":
		return e.Message
	case e.Line == 0:
		return e.File + ": " + e.Message
	}
	return e.File + ":" + strconv.Itoa(e.Line) + ": " + e.Message
}

// Quote quotes untrusted text for a message, and shortens it if it is long.
func Quote(s string) string {
	const most = 120 // enough for any real rule; short enough for one line
	if len(s) > most {
		s = strings.ToValidUTF8(s[:most], "") + "…"
	}
	return strconv.Quote(s)
}
