package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/lab"
)

// waitForQuestions waits until a run's questions hold this many connections in all.
func waitForQuestions(t *testing.T, u lab.User, name string, connections int) []client.Question {
	t.Helper()
	var blocked client.Blocked
	lab.Eventually(t, fmt.Sprint(connections, " held connections"), func() bool {
		lab.Must(t, json.Unmarshal([]byte(u.Run(t, "postern", "blocked", name, "--json").OK(t)), &blocked))
		held := 0
		for _, q := range blocked.Questions {
			held += q.Count
		}
		return held == connections
	})
	return blocked.Questions
}

func TestAskHoldsConnectionsUntilAllow(t *testing.T) {
	t.Parallel()
	u, name := lab.Plain, lab.Unique("ask")
	web, echo := lab.NewHost(t).Web(nil), lab.NewHost(t).TCP(22, nil)
	s := u.Sandbox(t, "--name", name, "--mode", "ask")
	first, second := fetchLater(t, s, "https://"+web.Name), fetchLater(t, s, "https://"+web.Name)
	raw := s.Connect(t, "tcp", echo.NamePort(22))
	if questions := waitForQuestions(t, u, name, 3); len(questions) != 2 {
		t.Errorf("repeats did not join: %+v", questions)
	}
	if listed := u.Run(t, "postern", "blocked", name).OK(t); !strings.Contains(listed, web.NamePort(443)) {
		t.Error(listed)
	}
	for _, h := range []*lab.Host{web, echo} {
		if h.Untouched(t); len(lab.Queries(h.Domain)) > 0 {
			t.Errorf("%s went upstream before the answer", h.Name)
		}
	}

	u.Run(t, "postern", "allow", name, web.Name).OK(t)
	if first() != web.Greeting() || second() != web.Greeting() {
		t.Error("a held request did not pass")
	}
	waitForQuestions(t, u, name, 1)
	u.Run(t, "postern", "allow", name, echo.NamePort(22)).OK(t)
	lab.Must(t, echoes(raw, "ping"))
	wantReasons(t, s)
}

func TestAskRefusesOnDenyAndPastItsCap(t *testing.T) {
	t.Parallel()
	u, name, h := lab.Plain, lab.Unique("ask"), lab.NewHost(t).Web(nil)
	h.Alias("*." + h.Domain)
	s := u.Capped(smallCap).Sandbox(t, "--name", name, "--mode", "ask", "--deny", "denied."+h.Domain)
	wantReset(t, s, h.AddrPort(443), helloFor("denied."+h.Domain)) // a deny is never a question
	var held []func() string
	for i := range gateway.MaxQuestions {
		held = append(held, fetchLater(t, s, fmt.Sprintf("http://n%d.%s", i, h.Domain)))
	}
	waitForQuestions(t, u, name, gateway.MaxQuestions)
	if status, body, _ := lab.Get(s.Client(t), "http://more."+h.Domain); status != http.StatusForbidden || !strings.Contains(body, "pending questions") {
		t.Errorf("past the cap: %d %s", status, body)
	}
	u.Run(t, "postern", "deny", name, "*."+h.Domain).OK(t)
	for _, wait := range held {
		if body := wait(); !strings.Contains(body, "permission_denied") {
			t.Errorf("after deny: %q", body)
		}
	}
	if h.Untouched(t); len(lab.Queries(h.Domain)) > 0 {
		t.Errorf("names went upstream: %v", lab.Queries(h.Domain))
	}
}

func TestAskRefusesAfterAMinuteOfSilence(t *testing.T) {
	u, h := lab.Plain.Fresh(t).Capped(smallCap), lab.NewHost(t).Web(nil).TCP(22, nil)
	s, asked := u.Sandbox(t, "--name", "job", "--mode", "ask"), time.Now()
	web, secure := fetchLater(t, s, "http://"+h.Name), fetchLater(t, s, "https://"+h.Name)
	raw, ended := s.Connect(t, "tcp", h.NamePort(22)), make(chan error, 1)
	go func() { ended <- echoes(raw, "ping") }()
	waitForQuestions(t, u, "job", 3)
	t.Parallel() // only now, so that the minute passes while the tests that run alone do

	if err, body := <-ended, web(); !isReset(err) || !strings.Contains(body, "permission_denied") || secure() != "" {
		t.Errorf("got %v and %q, want a reset and a refusal", err, body)
	}
	waitForQuestions(t, u, "job", 0)
	if h.Untouched(t); len(lab.Queries(h.Domain)) > 0 {
		t.Errorf("the name went upstream: %v", lab.Queries(h.Domain))
	}
	u.Run(t, "postern", "allow", "job", h.Name).OK(t)
	wantGreeting(t, s.Client(t), "https://"+h.Name, h)
	wantReasons(t, s, "no-rule", "no-rule", "no-rule")
	for _, e := range refusalsOf(t, s) {
		if e.Time.Before(asked.Add(gateway.AskTimeout - time.Second)) {
			t.Errorf("another deadline came first: %+v", e)
		}
	}
}

func TestThePortalExplainsARefusal(t *testing.T) {
	t.Parallel()
	n, h := serveDashboard(t), lab.NewHost(t).Web(nil)
	file := lab.File(t, "private-path.yaml", "allow: [own.test]")
	wantReset(t, runOn(t, n, "neighbour", "--allow", "theirs.test"), h.AddrPort(443), helloFor("refused.theirs.test"))
	for name, s := range map[string]*lab.Sandbox{
		"served": runOn(t, n, "served", "--policy", file), "lone": n.User.Sandbox(t, "--name", "lone", "--policy", file),
	} {
		wantReset(t, s, h.AddrPort(443), helloFor(h.Name))
		command := "postern allow " + name + " " + h.Name
		for _, path := range []string{"/", "/json"} {
			_, body, err := lab.Get(s.Client(t), "http://postern.internal"+path)
			if !strings.Contains(body, "own.test") || !strings.Contains(body, command) || !strings.Contains(body, "no rule allows it") ||
				strings.Contains(body, "theirs") || strings.Contains(body, "private-path") || json.Valid([]byte(body)) != (path == "/json") {
				t.Errorf("%s%s: %s, %v", name, path, body, err)
			}
		}
		if status := rawStatus(t, s, "postern.internal:80", "POST / HTTP/1.1\r\nHost: postern.internal\r\n\r\n"); status != http.StatusMethodNotAllowed {
			t.Errorf("a POST got %d", status)
		}
		n.CLI(strings.Fields(command)[1:]...).OK(t)
		wantGreeting(t, s.Client(t), "https://"+h.Name, h)
		if _, body, _ := lab.Get(s.Client(t), "http://postern.internal/"); !strings.Contains(body, "allowed now") || strings.Contains(body, command) {
			t.Error(body)
		}
	}
}

func TestCAIsTheNodesOrElseTheUsers(t *testing.T) {
	t.Parallel()
	n := serveDashboard(t)
	served, own := n.CLI("ca").OK(t), n.CLI("ca", "--user").OK(t)
	for pem, flags := range map[string][]string{served: {"--node", n.Socket()}, own: nil} {
		if bundle := n.User.Run(t, runShell(`cat "$SSL_CERT_FILE"`, flags...)...).OK(t); !strings.Contains(bundle, pem) || strings.Contains(pem, "KEY") {
			t.Errorf("a run with %q does not trust %s", flags, pem)
		}
	}
	if n.Postern.Stop(); served == own || n.CLI("ca").OK(t) != own {
		t.Error("with no node, the CA must be the user's own")
	}
}
