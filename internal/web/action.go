package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// maxForm holds the largest policy file, with every byte escaped.
const maxForm = 3*policy.MaxFileSize + 4096

// A result is what an action has to say. The page shows it in its form, or as a passing note.
type result struct {
	Failed        bool
	Message, Hint string
	// Line is where an editor's text is wrong.
	Line int
	// Revision is that of the record that an editor has saved.
	Revision int64
	// Location, if set, is the page to go to.
	Location string
}

func problemOf(err error) *result {
	if err == nil {
		return nil
	}
	problem := &result{Failed: true, Message: err.Error()}
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		problem.Hint = refusal.Hint
	}
	if client.IsCode(err, client.CodePreconditionFailed) {
		problem.Message, problem.Hint = "these rules have changed since you opened them", "copy your text, and reload the page"
	}
	_, _ = fmt.Sscanf(problem.Message, "line %d:", &problem.Line) // most errors name none
	return problem
}

// lineOfEntry returns the line of a text that holds the entry which a message starts by quoting, or 0.
// What is wrong only with all layers together, as an unknown set is, comes with no line.
func lineOfEntry(message, text string) int {
	quoted, _ := strconv.QuotedPrefix(message)
	entry, err := strconv.Unquote(quoted)
	if err != nil {
		return 0
	}
	return 1 + slices.IndexFunc(strings.Split(strings.ToLower(text), "\n"), func(line string) bool {
		line, _, _ = strings.Cut(line, "#")
		return slices.Contains(strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r[]{},'\"", r) }), entry)
	})
}

// action serves a form.
func (d *Dashboard) action(do func(*visit) (result, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var done result
		v, err := d.newVisit(r)
		if r.Body = http.MaxBytesReader(w, r.Body, maxForm); err == nil && r.ParseForm() != nil {
			err = &client.Error{Code: client.CodeInvalid, Message: "the form is damaged or too large"}
		}
		if err == nil {
			done, err = do(v)
		}
		if err != nil {
			done = *problemOf(err)
			done.Line = cmp.Or(done.Line, lineOfEntry(done.Message, r.PostForm.Get("text")))
		} else if v.unanswered != "" {
			done.Hint = "not confirmed yet by " + v.unanswered
		}
		render(w, statusOf(err), "result", done)
	})
}

// An editor is a form that replaces the text of some rules.
type editor struct {
	Action, Label, Text, Example string
	Revision                     int64
	ReadOnly                     bool
}

func (v *visit) editedRules() client.Given {
	return client.Given{Network: client.RulesText(v.PostForm.Get("text"))}
}

// ifUnchanged keeps an editor from overwriting a change that its user has not seen.
func (v *visit) ifUnchanged() client.Option {
	revision, _ := strconv.ParseInt(v.PostForm.Get("revision"), 10, 64) // 0 matches no record
	return client.IfMatch(revision)
}

// policyText returns rules for an editor: the file as it was written, with its comments, if they came
// as one, and otherwise as YAML.
func policyText(written, native client.Rules) string {
	var file string
	if json.Unmarshal(written, &file) == nil {
		return file
	}
	spec, err := policy.ParseSpec("", native)
	switch {
	case err != nil:
		return string(native)
	case spec.IsZero():
		return ""
	}
	return string(spec.YAML())
}
