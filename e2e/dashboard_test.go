package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

func serveDashboard(t lab.T) *lab.Served { return serveOnFreePorts(t, lab.Plain) }

// serveOnFreePorts starts a node whose API and proxy are in the way of no other test's.
func serveOnFreePorts(t lab.T, u lab.User, flags ...string) *lab.Served {
	return u.Serve(t, append(flags, "--listen", "127.0.0.1:0", "--proxy-listen", "127.0.0.1:0")...)
}

func newToken(t lab.T, n *lab.Served, scope client.Scope, flags ...string) string {
	return strings.TrimSpace(n.CLI(append([]string{"token", "create", "--scope", string(scope)}, flags...)...).OK(t))
}

// runOn starts a sandbox of this name on a node.
func runOn(t *testing.T, n *lab.Served, name string, flags ...string) *lab.Sandbox {
	return n.User.Sandbox(t, append([]string{"--node", n.Socket(), "--name", name}, flags...)...)
}

// fetchLater starts a request, and returns what waits for its body.
func fetchLater(t *testing.T, s *lab.Sandbox, url string) (wait func() string) {
	body, c := make(chan string, 1), s.Client(t)
	go func() {
		_, text, _ := lab.Get(c, url)
		body <- text
	}()
	return func() string { return <-body }
}

func TestAllowingFromTheDashboard(t *testing.T) {
	t.Parallel()
	n, b := serveDashboard(t), newBrowser(t)
	n.CLI("project", "set", "web").OK(t)
	b.signIn(n.URL(), newToken(t, n, client.ScopeAdmin))
	b.sees("main", "No sandboxes yet")

	for _, mode := range []string{"enforce", "ask"} {
		own, shared := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
		s := runOn(t, n, mode, "--project", "web", "--mode", mode)
		b.open(n.URL() + "/sandboxes/" + mode)
		b.eval("window.notReloaded = true")
		for button, h := range map[string]*lab.Host{"Allow ": own, "Allow for project web: ": shared} {
			held := fetchLater(t, s, "https://"+h.Name)
			b.sees("main", h.Name)
			h.Untouched(t)
			b.press(button + h.Name)
			b.sees("#toasts", "Allowed "+h.Name)
			if body := held(); (body == h.Greeting()) != (mode == "ask") {
				t.Errorf("in %s mode the first request got %q", mode, body)
			}
			wantGreeting(t, s.Client(t), "https://"+h.Name, h)
			b.until("!document.querySelector('.answers')")
		}
		if b.eval("window.notReloaded") != "true" {
			t.Error("the page was loaded again")
		}
		later := runOn(t, n, "after-"+mode, "--project", "web")
		wantGreeting(t, later.Client(t), "https://"+shared.Name, shared)
		wantReset(t, later, own.AddrPort(443), helloFor(own.Name))
	}

	denied := lab.NewHost(t).Web(nil)
	held := fetchLater(t, runOn(t, n, "denying", "--mode", "ask"), "http://"+denied.Name)
	b.open(n.URL())
	b.sees("#list", "The sandbox blocked 2 hosts")
	b.press("Deny " + denied.Name)
	if body := held(); !strings.Contains(body, "permission_denied") {
		t.Errorf("a denied request got %q", body)
	}
	denied.Untouched(t)
}

func TestEditingRulesInTheDashboard(t *testing.T) {
	t.Parallel()
	n, b := serveDashboard(t), newBrowser(t)
	own, inSet, forAll := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	s := runOn(t, n, "job")
	b.signIn(n.URL(), newToken(t, n, client.ScopeAdmin))

	b.open(n.URL() + "/sandboxes/job/rules")
	b.submit(".check input", own.Name)
	b.sees(".check output", "Refused (no-rule)")
	b.submit("textarea", "allow:\n  - pypi\n  - https://"+own.Name+"/x")
	b.sees(".editor output", "is a URL")
	b.sees(".gutter mark", "3")
	b.submit("textarea", "# kept\nallow: [pypi, "+own.Name+"]")
	b.sees(".editor output", "Saved")
	b.sees("#effective", own.Name)
	b.submit(".check input", own.Name)
	b.sees(".check output", "Passes")
	wantGreeting(t, s.Client(t), "https://"+own.Name, own)

	n.CLI("deny", "job", "later.test").OK(t)
	b.submit("textarea", "allow: ['*']")
	b.sees(".editor output", "have changed since")

	b.open(n.URL() + "/settings/set?name=pypi")
	b.submit("textarea", "allow: ["+inSet.Name+"]")
	b.sees("#about", "Restore the built-in set")
	wantGreeting(t, s.Client(t), "https://"+inSet.Name, inSet)
	b.eval("window.confirm = () => true")
	b.click("button.danger")
	b.until("document.querySelector('textarea').value.includes('pypi.org') && !document.querySelector('button.danger')")
	b.sees("#link", "Live")
	wantReset(t, s, inSet.AddrPort(443), helloFor(inSet.Name))

	b.open(n.URL() + "/settings")
	b.submit("textarea", "allow: ["+forAll.Name+"]")
	b.sees(".editor output", "Saved")
	wantGreeting(t, s.Client(t), "https://"+forAll.Name, forAll)
	b.submit("[action='/settings/project'] input", "Web")
	b.sees("#about", "new")
	b.sees("#link", "Live")
	b.submit("textarea", "allow: [npm]")
	b.sees(".editor output", "Saved")
	if listed := n.CLI("project", "ls").OK(t); !strings.Contains(listed, "web") {
		t.Error(listed)
	}
}

func TestRunWithUI(t *testing.T) {
	t.Parallel()
	b, h := newBrowser(t), lab.NewHost(t).Web(nil)
	s := lab.Plain.Sandbox(t, "--ui", "--mode", "ask")
	link := regexp.MustCompile(`http://\S+`).FindString(s.Postern.Stderr())
	b.open(link)
	held := fetchLater(t, s, "https://"+h.Name)
	b.press("Allow " + h.Name)
	if body := held(); body != h.Greeting() {
		t.Errorf("the held request got %q", body)
	}
	if status, _, _ := lab.Get(lab.Node.Client(t), link); status != 401 {
		t.Errorf("the link's second use got %d", status)
	}
	b.open(link) // The browser that used it is still let in.

	// A page of another origin, such as a port that the sandbox published, has the cookie sent.
	dashboard := b.eval("location.href")
	b.do(chromedp.Navigate("http://" + serveBlankPage(t)))
	b.eval(fmt.Sprintf(`fetch(%q, {method: "POST", mode: "no-cors", credentials: "include", body: new URLSearchParams({allow: "allow: [forged.test]"})}).then(() => window.sent = true)`, dashboard+"/answer"))
	b.until("window.sent")
	if b.open(dashboard + "/rules"); strings.Contains(b.eval("document.body.textContent"), "forged.test") {
		t.Error("another origin changed the rules")
	}
	s.Close().OK(t)
	b.sees("#link", "The run has ended")
}
