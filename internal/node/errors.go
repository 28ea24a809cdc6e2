package node

import (
	"errors"
	"fmt"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

func fail(code client.Code, format string, args ...any) *client.Error {
	return &client.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func hinted(err *client.Error, format string, args ...any) error {
	err.Hint = fmt.Sprintf(format, args...)
	return err
}

func notFound(kind, name string) error {
	return fail(client.CodeNotFound, "there is no %s named %.140q", kind, name)
}

// invalid blames the request for err, and keeps the hint of a policy's error.
func invalid(err error) error {
	if _, known := errors.AsType[*client.Error](err); known || err == nil {
		return err
	}
	e := &client.Error{Code: client.CodeInvalid, Message: err.Error()}
	if cause, ok := errors.AsType[*policy.Error](err); ok {
		e.Hint = cause.Hint
	}
	return e
}

// prefixed is invalid, with a word on where the fault lies.
func prefixed(prefix string, err error) error {
	e, ok := errors.AsType[*client.Error](invalid(err))
	if !ok {
		return nil
	}
	return &client.Error{Code: e.Code, Message: prefix + e.Message, Hint: e.Hint}
}

// A Match is a write's condition on the record's revision, which is 0 if there is no record.
// Nil always holds.
type Match func(revision int64) bool

func (m Match) check(revision int64) error {
	if m == nil || m(revision) {
		return nil
	}
	return hinted(fail(client.CodePreconditionFailed, "the record has changed: its revision is now %d", revision),
		"read it again, and repeat the change")
}
