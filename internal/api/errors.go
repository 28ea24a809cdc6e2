package api

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern-sh/postern/client"
)

// A Failure is the body of every response that is not a success.
type Failure struct {
	Err client.Error `json:"error"`
}

func (f *Failure) Error() string { return f.Err.Message }

// GetStatus returns the HTTP status that goes with the code.
func (f *Failure) GetStatus() int {
	switch f.Err.Code {
	case client.CodeInvalid:
		return http.StatusBadRequest
	case client.CodeUnauthenticated:
		return http.StatusUnauthorized
	case client.CodePermissionDenied:
		return http.StatusForbidden
	case client.CodeNotFound:
		return http.StatusNotFound
	case client.CodeConflict:
		return http.StatusConflict
	case client.CodePreconditionFailed:
		return http.StatusPreconditionFailed
	case client.CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case client.CodeUnavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

func failureOf(err error) *Failure {
	if known, ok := errors.AsType[*client.Error](err); ok {
		return &Failure{*known}
	}
	return &Failure{client.Error{Code: client.CodeInternal, Message: err.Error()}}
}

// StatusOf returns the HTTP status with which the API would answer err.
func StatusOf(err error) int { return failureOf(err).GetStatus() }

// WriteError answers with err in the API's form.
func WriteError(w http.ResponseWriter, err error) {
	failure := failureOf(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(failure.GetStatus())
	_ = json.NewEncoder(w).Encode(failure) // the caller may have hung up
}

// configureHuma sets what huma offers only as package variables.
var configureHuma = sync.OnceFunc(func() {
	huma.DefaultArrayNullable = false
	huma.NewError = humaFailure
})

// humaFailure words what huma finds wrong with a request. It never repeats a value from the
// request, which could be a secret.
func humaFailure(status int, message string, causes ...error) huma.StatusError {
	const maxCauses = 5
	var details []string
	for _, cause := range causes[:min(len(causes), maxCauses)] {
		if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
			details = append(details, strings.TrimPrefix(detail.Location, "body.")+": "+detail.Message)
		}
	}
	if len(details) > 0 {
		message = strings.Join(details, "; ")
	}
	code := client.CodeInvalid
	switch {
	case status == http.StatusRequestEntityTooLarge:
		code = client.CodeTooLarge
	case status >= http.StatusInternalServerError:
		code = client.CodeInternal
	}
	return &Failure{client.Error{Code: code, Message: message}}
}
