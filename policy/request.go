package policy

import (
	"cmp"
	"strings"
)

// DecideRequest decides the connection and then, if its host is inspected, the request.
func (p *Policy) DecideRequest(r Request) Verdict {
	v, name := p.decide(r.Conn)
	if !v.Allowed || !v.Inspect {
		return v
	}
	r.Path = cmp.Or(r.Path, "/")
	if hasDotSegment(r.Path) {
		return Verdict{Reason: ReasonBadRequest, Rule: v.Rule, Detail: "its path has a dot segment"}
	}
	if name.limited() {
		if wrong := unmatched(r, name.slot); wrong != "" {
			return Verdict{Reason: ReasonBadRequest, Rule: name.allow.text, Detail: wrong}
		}
	}
	if mark := name.slot.mark(); mark != nil {
		if wrong := notReading(r); wrong != "" {
			return Verdict{Reason: ReasonReadOnly, Rule: mark.text, Detail: wrong}
		}
	} else if name.slot.isWatched() {
		return noteWrite(r, v)
	}
	return v
}

// noteWrite gives an allowed request the reason read-only if it is a write. See [Layers.Learn].
func noteWrite(r Request, v Verdict) Verdict {
	var readErr error
	if read := r.Body; read != nil {
		r.Body = func() (body []byte, _ error) {
			body, readErr = read()
			return body, readErr
		}
	}
	wrong := notReading(r)
	if readErr != nil { // part of the body is gone, so it cannot be sent on
		return Verdict{Reason: ReasonBadRequest, Rule: v.Rule, Detail: wrong}
	}
	if wrong != "" {
		v.Reason = ReasonReadOnly
	}
	return v
}

const noOverride = "method-override headers are refused"

// unmatched says why no winner's `requests` allow r, or returns "".
func unmatched(r Request, s *slot) string {
	if r.overridesMethod() {
		return noOverride
	}
	for winner := range s.winners(r.service()) {
		if matchesAny(winner.Requests, r.Method, r.Path) {
			return ""
		}
	}
	return "it matches none of the host's request rules"
}

// header returns all values of a header, under any spelling that a server could take for it:
// CGI and Rack read an underscore as a hyphen.
func (r Request) header(name string) []string {
	var values []string
	for key, more := range r.Header {
		if len(key) == len(name) && strings.EqualFold(strings.ReplaceAll(key, "_", "-"), name) {
			values = append(values, more...)
		}
	}
	return values
}

// overridesMethod reports whether the origin may act on another method than the one judged.
func (r Request) overridesMethod() bool {
	return r.header("X-HTTP-Method-Override") != nil || r.header("X-HTTP-Method") != nil || r.header("X-Method-Override") != nil
}
