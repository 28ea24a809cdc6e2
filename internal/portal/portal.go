// Package portal answers http://postern.internal/ inside a sandbox. It tells a program the rules that
// it runs under, what it was refused and what to ask for, so that an agent can explain a failure in
// place of trying again. It changes nothing, and knows of no other sandbox.
package portal

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/policy"
)

// These keep a report small enough for a model's context.
const (
	maxRules    = 200
	maxRefusals = 50
)

type report struct {
	Sandbox string `json:"sandbox"`
	Mode    string `json:"mode"`
	Offline bool   `json:"offline"`

	Waiting  []client.Question `json:"waiting"`
	Refusals []refusal         `json:"refusals"`
	// AskFor holds the commands with which the operator can allow them.
	AskFor []string `json:"ask_for"`

	Rules     []policy.Rule `json:"rules"`
	MoreRules int           `json:"more_rules,omitempty"`
}

type refusal struct {
	event.BlockedHost
	Why    string `json:"why"`
	Passes bool   `json:"passes"`
}

// New returns the handler for one sandbox of a node.
func New(n *node.Node, sandbox string) http.Handler {
	var mu sync.Mutex // one report at a time, so that a sandbox cannot spend the node's cores here
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "postern.internal only reads: rules are changed from outside the sandbox", http.StatusMethodNotAllowed)
			return
		case r.URL.Path != "/" && r.URL.Path != "/json":
			http.Error(w, "there are / and /json", http.StatusNotFound)
			return
		}
		mu.Lock()
		rep, err := newReport(n, sandbox)
		mu.Unlock()
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		rep.send(w, r.URL.Path == "/json" || strings.Contains(r.Header.Get("Accept"), "application/json"))
	})
}

func (rep *report) send(w http.ResponseWriter, asJSON bool) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !asJSON {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write(rep.text())
		return
	}
	data, _ := json.MarshalIndent(rep, "", "  ") // it holds nothing that cannot be encoded
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(event.PrintableJSON(data), '\n'))
}

func newReport(n *node.Node, name string) (*report, error) {
	reader := node.Caller{Scope: client.ScopeRead}
	s, err := n.Sandbox(reader, name)
	if err != nil {
		return nil, err
	}
	blocked, err := n.Blocked(reader, name)
	if err != nil {
		return nil, err
	}
	rep := &report{
		Sandbox: s.Name, Mode: s.Mode, Offline: s.Offline, Waiting: blocked.Questions, Refusals: []refusal{}, AskFor: []string{},
		Rules: s.Effective[:min(len(s.Effective), maxRules)], MoreRules: max(len(s.Effective)-maxRules, 0),
	}
	for i := range rep.Rules {
		rep.Rules[i].Source = "" // a path on the host
	}
	for _, q := range blocked.Questions {
		rep.askFor(q.Hint)
	}
	slices.SortStableFunc(blocked.Hosts, func(a, b client.BlockedHost) int { return b.Last.Compare(a.Last) })
	for _, b := range blocked.Hosts[:min(len(blocked.Hosts), maxRefusals)] {
		rep.Refusals = append(rep.Refusals, refusal{b.BlockedHost, policy.Reason(b.Reason).Explain(b.Rule), b.Passes})
		rep.askFor(b.Hint)
	}
	return rep, nil
}

func (rep *report) askFor(hint string) {
	if command := client.AllowCommand(rep.Sandbox, hint); hint != "" && !slices.Contains(rep.AskFor, command) {
		rep.AskFor = append(rep.AskFor, command)
	}
}
