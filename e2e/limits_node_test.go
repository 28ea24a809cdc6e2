package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

// largeCap, in MiB, is the memory in which the largest policy or request must be read.
const largeCap = 256

// slowToTake reports whether to try only past a limit, since input at it takes the race detector many seconds.
func slowToTake(limit int) bool { return lab.Race() && limit >= policy.MaxRules }

// numbered joins a pattern filled in with each number below count.
func numbered(count int, pattern string) string {
	var all strings.Builder
	for i := range count {
		fmt.Fprintf(&all, pattern, i)
	}
	return all.String()
}

func TestAPolicyPastALimitDoesNotLoad(t *testing.T) {
	t.Parallel()
	const allow = "allow: [a.test]\n"
	for _, c := range []struct {
		cause string
		limit int
		file  func(size int) string
	}{
		{"8 MiB", policy.MaxFileSize, func(n int) string { return allow + strings.Repeat("#", n-len(allow)) }},
		{"1,000,000", 1_000_000, func(n int) string { return allow + strings.Repeat("\n", n-1) }},
		{"aliases", 63, func(n int) string { // each of 128 KiB and a little
			return "allow:\n- {host: a.test, requests: [&r 'GET /" + strings.Repeat("a", 128<<10) + "'" + strings.Repeat(", *r", n) + "]}"
		}},
		{"100,000", policy.MaxRules, func(n int) string { return "allow:\n- a.test\n" + numbered(n-1, "- n%d.test\n") }},
		{"1,000 rules", 1000, func(n int) string {
			return "egress:\n" + numbered(n-1, "- {action: allow, domain: n%d.test}\n") + "- {action: allow, domain: a.test}"
		}},
		{"253", 253, func(n int) string {
			return "allow: [a.test, " + strings.Repeat("a", n-250) + strings.Repeat(".test", 50) + "]"
		}},
	} {
		wantLoadsUpTo(t, c.limit, c.cause, func(n int) []string { return []string{"--policy", lab.File(t, "policy.yaml", c.file(n))} })
	}
	wantLoadsUpTo(t, 32, "32 rule sets", func(depth int) []string {
		sets := "rule_sets:\n  s1: [a.test]\n"
		for i := 1; i < depth; i++ {
			sets += fmt.Sprintf("  s%d: [s%d]\n", i+1, i)
		}
		return []string{"--config", lab.File(t, "node.yaml", sets), "--allow", fmt.Sprint("s", depth)}
	})
}

// wantLoadsUpTo tries rules that allow a.test, with a size at their limit and one past it.
func wantLoadsUpTo(t *testing.T, limit int, cause string, flags func(size int) []string) {
	t.Helper()
	for size, want := range map[int]int{limit: 0, limit + 1: 2} {
		if size == limit && slowToTake(size) {
			continue
		}
		got := lab.Plain.Capped(largeCap).Run(t, append([]string{"postern", "check", "a.test"}, flags(size)...)...)
		if got.Code != want || want != 0 && !strings.Contains(got.Stderr, cause) {
			t.Errorf("%s, at %d: exit %d, %.500s", cause, size, got.Code, got.Stderr)
		}
	}
}

func TestARequestPastALimitChangesNothing(t *testing.T) {
	t.Parallel()
	n := serveOnFreePorts(t, lab.Plain.Capped(largeCap))
	runOn(t, n, "job")
	token, web := newToken(t, n, client.ScopeAdmin), lab.Node.Client(t)
	call := func(route, body string) (status int, reply string) {
		method, path, _ := strings.Cut(route, " ")
		request, err := http.NewRequest(method, n.URL()+path, strings.NewReader(body))
		lab.Must(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}, "Expect": {"100-continue"}}
		response, err := web.Do(request)
		lab.Must(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		lab.Must(t, err)
		return response.StatusCode, string(text)
	}
	web.Transport.(*http.Transport).ExpectContinueTimeout = lab.Patience
	state := func() (all string) {
		for _, list := range []string{"sandboxes", "projects", "secrets", "tokens"} {
			_, reply := call("GET /v1/"+list, "")
			all += reply
		}
		return all
	}
	padded := func(body string) func(int) string {
		return func(size int) string { return body + strings.Repeat(" ", size-len(body)) }
	}
	filled := func(pattern, with string) func(int) string {
		return func(size int) string { return fmt.Sprintf(pattern, strings.Repeat(with, size)) }
	}
	for _, c := range []struct {
		route  string
		limit  int
		body   func(size int) string
		status int
	}{
		{"POST /v1/tokens", 64 << 10, padded(`{"scope":"admin"}`), 413},
		{"PUT /v1/secrets/KEY", 16 << 10, filled(`{"value":"%s"}`, "x"), 400},
		{"POST /v1/sandboxes", 128, filled(`{"kind":"proxy","name":"%s"}`, "x"), 400},
		{"PUT /v1/projects/padded", 10 << 20, padded(`{"network":{}}`), 413},
		{"PUT /v1/projects/large", policy.MaxFileSize, filled(`{"network":"%s"}`, "#"), 413},
	} {
		before := state()
		if status, reply := call(c.route, c.body(c.limit+1)); status != c.status || state() != before {
			t.Errorf("%s past %d: %d %.300s", c.route, c.limit, status, reply)
		}
		if slowToTake(c.limit) {
			continue
		}
		if status, reply := call(c.route, c.body(c.limit)); status >= 300 {
			t.Errorf("%s at %d: %d %.300s", c.route, c.limit, status, reply)
		}
	}
	for limit, want := range map[int]int{10_000: 200, 10_001: 400} {
		if status, reply := call(fmt.Sprint("GET /v1/events?limit=", limit), ""); status != want {
			t.Errorf("a page of %d events: %d %s", limit, status, reply)
		}
	}
	for i := range uint16(65) {
		if _, err := n.Publish(t.Context(), "job", client.Port{Port: 1 + i}); (err != nil) != (i == 64) {
			t.Errorf("port %d: %v", 1+i, err)
		}
	}
	export := lab.File(t, "export.json", "{}")
	lab.Must(t, os.Truncate(export, client.MaxExport+1))
	if got := n.User.Capped(2*largeCap).Run(t, "postern", "import", export); got.Code != 2 || !strings.Contains(got.Stderr, "limit") {
		t.Errorf("an import past its limit: %v", got)
	}
}
