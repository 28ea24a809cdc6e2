package policy

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/postern-sh/postern/policy/internal/tree"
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
	if place := (Place{e.File, e.Line}).String(); place != "" {
		return place + ": " + e.Message
	}
	return e.Message
}

// A Place is where something was written.
type Place struct {
	File string // a file or a flag; may be empty
	Line int    // 0 if there is none
}

// String returns "file:line", "file" or "".
func (p Place) String() string {
	if p.File == "" || p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// Wrap returns err as an [*Error] at this place.
func (p Place) Wrap(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return &Error{p.File, p.Line, e.Message, e.Hint}
	}
	return &Error{p.File, p.Line, err.Error(), ""}
}

// fault returns an Error that says what is wrong with text.
func fault(text, wrong, hint string) error {
	return &Error{Message: fmt.Sprintf("%s %s", Quote(text), wrong), Hint: hint}
}

// Quote quotes untrusted text for a message, and shortens it if it is long.
func Quote(s string) string { return tree.Quote(s) }
