package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// A Code is the stable name of a kind of error.
type Code string

// The codes, each with its HTTP status.
const (
	CodeInvalid            Code = "invalid"             // 400
	CodeUnauthenticated    Code = "unauthenticated"     // 401
	CodePermissionDenied   Code = "permission_denied"   // 403
	CodeNotFound           Code = "not_found"           // 404
	CodeConflict           Code = "conflict"            // 409
	CodePreconditionFailed Code = "precondition_failed" // 412
	CodeTooLarge           Code = "too_large"           // 413
	CodeInternal           Code = "internal"            // 500
	CodeUnavailable        Code = "unavailable"         // 503
)

// An Error is the node's reason for refusing a call.
type Error struct {
	Code    Code   `json:"code" enum:"invalid,unauthenticated,permission_denied,not_found,conflict,precondition_failed,too_large,internal,unavailable"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty" doc:"What to do instead."`
}

func (e *Error) Error() string { return e.Message }

// IsCode reports whether err is an Error with this code.
func IsCode(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// ReadError returns the Error in a response that is not a success.
func ReadError(response *http.Response) *Error {
	var body struct{ Error *Error }
	if json.NewDecoder(response.Body).Decode(&body) != nil || body.Error == nil {
		return &Error{Code: CodeInternal, Message: "the node answered " + response.Status}
	}
	return body.Error
}

// An UnreachableError means that no answer came. A change may or may not have been made.
type UnreachableError struct {
	Address string
	Err     error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("cannot reach the node at %s: %v", e.Address, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }
