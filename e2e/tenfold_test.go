package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

// Each usual size is that of a large job. Those of connections and DNS answers have tests of their own.
func TestTenTimesTheUsualSizes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		what  string
		usual int
		try   func(t *testing.T, u lab.User, size int)
	}{
		{"rules", 500, tryRules},
		{"blocked names", 100, tryBlockedNames},
		{"headers", 30, tryHeaders},
		{"bytes in a URL and a cookie", 2 << 10, tryLongHeaders},
		{"bytes in a body", 4 << 20, tryBody},
		{"secrets", 5, trySecrets},
		{"lines of the hosts file", 2000, tryHostsFile},
		{"sandboxes", 20, trySandboxes},
		{"events", 2000, tryEvents},
	} {
		t.Run(c.what, func(t *testing.T) { c.try(t, lab.Plain.Capped(smallCap), 10*c.usual) })
	}
}

func tryRules(t *testing.T, u lab.User, count int) {
	h, denied := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	rules := "allow:\n" + numbered(count/2, "- .n%d.test\n") + "- " + h.Name + "\n- ." + denied.Domain +
		"\ndeny:\n" + numbered(count/2, "- x.n%d.test\n") + "- " + denied.Name
	s := u.Sandbox(t, "--policy", lab.File(t, "policy.yaml", rules))
	wantGreeting(t, s.Client(t), "https://"+h.Name, h)
	wantReset(t, s, denied.AddrPort(443), helloFor(denied.Name))
	denied.Untouched(t)
	if report := portalReport(t, s); len(report.Rules) != 200 || report.MoreRules != count+3-200 {
		t.Errorf("the portal has %d rules, and %d more", len(report.Rules), report.MoreRules)
	}
}

func tryBlockedNames(t *testing.T, u lab.User, count int) {
	s, domain := u.Sandbox(t), lab.NewDomain()
	for i := range count {
		query(t, s, "udp", fmt.Sprint("n", i, ".", domain), dns.TypeA)
	}
	if shown := len(portalReport(t, s).Refusals); shown != 50 {
		t.Errorf("the portal has %d refusals", shown)
	}
	if refusals, asked := len(refusalsOf(t, s)), lab.Queries(domain); refusals != count || len(asked) > 0 {
		t.Errorf("%d refusals, and %d queries upstream", refusals, len(asked))
	}
}

func portalReport(t *testing.T, s *lab.Sandbox) (report struct {
	Rules, Refusals []any
	MoreRules       int `json:"more_rules"`
}) {
	_, body, err := lab.Get(s.Client(t), "http://postern.internal/json")
	lab.Must(t, err)
	lab.Must(t, json.Unmarshal([]byte(body), &report))
	return report
}

func tryHeaders(t *testing.T, u lab.User, count int) {
	wantHeadPasses(t, u, "/", strings.Fields(numbered(count, "Header-%d "+strings.Repeat("v", 40)+" "))...)
}

func tryLongHeaders(t *testing.T, u lab.User, size int) {
	wantHeadPasses(t, u, "/"+strings.Repeat("p/", size/2), "Cookie", strings.Repeat("c", size))
}

func wantHeadPasses(t *testing.T, u lab.User, path string, header ...string) {
	h := lab.NewHost(t).Web(nil)
	s := u.Sandbox(t, inspectAll(t, h.Name)...)
	for _, w := range httpWays {
		if _, body := sendHTTP(t, w.client(t, s), "GET", w.url(h.Name, path), "", header...); body != h.Greeting() {
			t.Fatalf("%s: %.300s", w.name, body)
		}
		got := lastRequest(t, h)
		for i := 0; i < len(header); i += 2 {
			if got.URI != path || got.Header.Get(header[i]) != header[i+1] {
				t.Fatalf("%s: the path or %s has changed", w.name, header[i])
			}
		}
	}
}

func tryBody(t *testing.T, u lab.User, size int) {
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		block := make([]byte, 1<<20)
		for range size / len(block) {
			_, _ = w.Write(block)
		}
	}))
	s := u.Sandbox(t, inspectAll(t, h.Name)...)
	response, err := s.Client(t).Get("https://" + h.Name)
	lab.Must(t, err)
	defer response.Body.Close()
	if got, err := io.Copy(io.Discard, response.Body); got != int64(size) {
		t.Errorf("got %d bytes, %v", got, err)
	}
}

func trySecrets(t *testing.T, u lab.User, count int) {
	h := lab.NewHost(t).Web(nil)
	u = u.With(strings.Fields(numbered(count, "KEY%d=value-of-%03[1]d "))...)
	s := u.Sandbox(t, strings.Fields(numbered(count, "--secret KEY%d="+h.Name+" "))...)
	var placeholders string
	for i := range count {
		placeholders += s.Getenv(fmt.Sprint("KEY", i)) + ";"
	}
	sendHTTP(t, s.Client(t), "GET", "https://"+h.Name, "", "Keys", placeholders)
	if got := lastRequest(t, h).Header.Get("Keys"); got != numbered(count, "value-of-%03d;") || strings.Contains(placeholders, "value") {
		t.Errorf("the sandbox has %q, and the origin got %q", placeholders, got)
	}
}

func tryHostsFile(t *testing.T, u lab.User, lines int) {
	h := lab.NewHost(t).Web(nil)
	name := "last." + h.Domain
	hosts := lab.File(t, "hosts", numbered(lines/2, "0.0.0.0 ad%d.test\n")+numbered(lines/2, "10.20.0.1 box%d.test\n")+h.Addr.String()+" "+name)
	s := u.SandboxBy(t, afterMounts(u, "mount --bind "+hosts+" /etc/hosts", "postern", "run", "--allow", name, "--")...)
	wantGreeting(t, s.Client(t), "https://"+name, h)
}

func trySandboxes(t *testing.T, u lab.User, count int) {
	n := serveOnFreePorts(t, u)
	n.CLI("project", "set", "all", "--allow", "dev").OK(t)
	for i := range count {
		_, err := n.Create(t.Context(), client.CreateRequest{Name: fmt.Sprint("s", i), Project: "all", Kind: client.KindProxy})
		lab.Must(t, err)
	}
	n.CLI("project", "set", "all", "--allow", "a.test").OK(t)
	n.Postern.Stop()
	n.Start()
	if answer, err := n.Check(t.Context(), fmt.Sprint("s", count-1), "a.test"); !answer.Allowed {
		t.Errorf("the last sandbox lacks its project's change: %+v, %v", answer, err)
	}
	page := signedIn(t, n, newToken(t, n, client.ScopeRead)).wants("200", "/?page=2", nil)
	if rows := strings.Count(page, `href="/sandboxes/`); rows != 50 || !strings.Contains(page, fmt.Sprint("51–100 of ", count)) {
		t.Errorf("the second page has %d rows, or the wrong total", rows)
	}
}

func tryEvents(t *testing.T, u lab.User, count int) {
	n := serveOnFreePorts(t, u)
	n.CLI("create", "job", "--proxy").OK(t)
	withHistory(t, n, func(log *event.Log) {
		for i := range count {
			log.Record(event.Event{Time: time.Now(), Sandbox: "job", Stage: event.DNS, Host: fmt.Sprint("n", i, ".test"), Reason: "no-rule"})
			if i%1000 == 0 {
				log.Flush()
			}
		}
	})
	if lines := strings.Count(n.CLI("events", "job", "--since", "1h").OK(t), ".test"); lines != count {
		t.Errorf("%d events are listed", lines)
	}
	v := signedIn(t, n, newToken(t, n, client.ScopeRead))
	for path, want := range map[string]int{"/events": 100, "/sandboxes/job": 200} {
		if rows := strings.Count(v.wants("200", path, nil), `class="host"`); rows != want {
			t.Errorf("%s has %d rows", path, rows)
		}
	}
}
