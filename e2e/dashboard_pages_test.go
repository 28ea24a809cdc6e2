package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

var screenshots = flag.String("screenshots", "", "save a picture of every page of the dashboard in this `directory`")

// withHistory restarts a node with events that are written straight into its log.
func withHistory(t lab.T, n *lab.Served, write func(*event.Log)) {
	n.Postern.Stop()
	dir := filepath.Join(n.State, "events")
	log, err := event.Open(event.Options{Dir: dir})
	lab.Must(t, err)
	write(log)
	lab.Must(t, log.Close())
	files, _ := filepath.Glob(dir + "/*")
	for _, file := range files {
		lab.Must(t, n.User.Own(file))
	}
	n.Start()
}

// anHourOfWork makes up traffic for sandboxes, which it takes as project and name.
func anHourOfWork(log *event.Log, sandboxes [][2]string) {
	random := rand.New(rand.NewPCG(1, 2))
	allowed := []string{"api.anthropic.com", "github.com", "files.pythonhosted.org", "pypi.org"}
	refused := []event.Event{
		{Stage: event.Connect, Host: "api.stripe.com", Port: 443, Protocol: "tcp", Reason: "no-rule"},
		{Stage: event.DNS, Host: "index.crates.io", Reason: "no-rule"},
		{Stage: event.Request, Host: "github.com", Port: 443, Protocol: "tcp", Reason: "read-only", Method: "POST", Path: "/acme/shop.git/git-receive-pack"},
		{Stage: event.DNS, Host: "pastebin.com", Reason: "denied", Rule: "pastebin.com"},
	}
	for second := range 3600 {
		for i, s := range sandboxes {
			if random.IntN(100) > 4+(second/60*(i+3)%11)*(second/600%3+1) {
				continue
			}
			host := allowed[random.IntN(len(allowed))]
			e := event.Event{Stage: event.Connect, Host: host, Port: 443, Protocol: "tcp", Allowed: true, Reason: "allowed", Rule: host, Sent: random.Int64N(9000), Received: random.Int64N(900_000)}
			if i < len(refused) && i != 2 && second/240%3 == 2 && random.IntN(3) == 0 {
				e = refused[random.IntN(len(refused)-i)]
			}
			e.Time, e.Project, e.Sandbox = time.Now().Add(time.Duration(second-3600)*time.Second), s[0], s[1]
			log.Record(e)
		}
	}
}

func TestEveryPageFitsItsScreen(t *testing.T) {
	t.Parallel()
	n, b := serveOnFreePorts(t, lab.Plain, "--name", "build-01"), newBrowser(t)
	visit := func(name, path string) { b.visit(name, n.URL()+path) }
	visit("signin", "/signin")
	token := newToken(t, n, client.ScopeAdmin)
	b.signIn(n.URL(), token)
	visit("empty", "/")

	n.CLI("project", "set", "shop", "--allow", "pypi,github", "--deny", "pastebin.com").OK(t)
	n.CLI("project", "set", "research", "--allow", "pypi,github").OK(t)
	sandboxes := [][2]string{{"shop", "checkout-agent"}, {"shop", "ci-4812"}, {"shop", "docs-build"}, {"research", "eval-runner"}}
	for _, s := range sandboxes {
		n.CLI("create", s[1], "--proxy", "--project", s[0], "--allow", "anthropic").OK(t)
	}
	withHistory(t, n, func(log *event.Log) { anHourOfWork(log, sandboxes) })
	b.signIn(n.URL(), token)
	visit("activity", "/sandboxes/checkout-agent")
	fetchLater(t, runOn(t, n, "scratch", "--mode", "ask"), "https://huggingface.co")
	waitForQuestions(t, n.User, "scratch", 1)
	for name, path := range map[string]string{
		"overview": "/", "asking": "/sandboxes/scratch", "events": "/events?refused&sandbox=ci-4812",
		"settings": "/settings", "set": "/settings/set?name=npm", "project": "/settings/project?name=shop", "missing": "/sandboxes/gone",
	} {
		visit(name, path)
	}
	b.open(n.URL() + "/sandboxes/checkout-agent/rules")
	b.submit(".check input", "POST https://github.com/acme/shop.git/git-receive-pack")
	b.sees(".check output", "read-only")
	b.submit("textarea", "allow:\n  - anthropic\n  - crate\n")
	b.sees(".editor output", "crates")
	b.sees(".gutter mark", "3")
	b.look("rules")
}

// The longest names that can be, and the states that a usual day does not show.
func TestOddPagesFitTheirScreens(t *testing.T) {
	t.Parallel()
	long, label := strings.Repeat("w", 128), strings.Repeat("w", 61)+"."
	host := strings.Repeat(label, 4) + "test"
	n, b := serveOnFreePorts(t, lab.Plain, "--name", label+"test"), newBrowser(t)
	visit := func(name, path string) { b.visit(name, n.URL()+path) }
	n.CLI("project", "set", long, "--deny", "*."+host[2:]).OK(t)
	n.CLI("create", long, "--proxy", "--project", long, "--group", long).OK(t)
	n.CLI("create", "shut", "--proxy", "--project", long, "--offline", "--mode", "audit").OK(t)
	withHistory(t, n, func(log *event.Log) {
		for _, e := range []event.Event{
			{Host: host, Reason: "no-rule"},
			{Host: "api.stripe.com", Reason: "no-rule"},
			{Host: "mirror.corp.example", Reason: "private"},
			{Host: "busy.test", Reason: "limit", Error: "more than 8192 open connections"},
			{Host: host, Reason: "read-only", Method: "POST", Path: strings.Repeat("/"+long, 7)},
			{Host: host, Reason: "no-rule", Allowed: true, Sent: 1 << 40, Received: 1 << 50},
			{Host: "down.test", Reason: "allowed", Rule: "down.test", Allowed: true, Error: "connection refused"},
		} {
			e.Time, e.Project, e.Sandbox, e.Stage, e.Port, e.Protocol = time.Now(), long, long, event.Connect, 443, "tcp"
			log.Record(e)
		}
	})
	b.do(chromedp.Navigate(n.URL()))
	b.submit("#token", "wrong")
	b.sees(".result", "wrong or revoked")
	b.look("wrong-token")

	b.signIn(n.URL(), newToken(t, n, client.ScopeAdmin))
	b.open(n.URL() + "/sandboxes/" + long)
	b.press("Allow api.stripe.com")
	b.sees(".settled", "allowed now")
	b.look("long-activity")
	b.open(n.URL() + "/settings/set?name=pypi")
	b.submit("textarea", "allow: [mirror.corp.example]")
	b.sees("#about", "Restore")
	b.look("edited-set")
	for name, path := range map[string]string{
		"long-overview": "/", "long-events": "/events", "long-settings": "/settings", "long-project": "/settings/project?name=" + long,
		"no-match": "/?q=nothing", "no-events": "/events?sandbox=shut", "offline": "/sandboxes/shut/rules", "bad-name": "/settings/set?name=a.b",
	} {
		visit(name, path)
	}

	b.signIn(n.URL()+"/signin", newToken(t, n, client.ScopeRead))
	visit("forbidden", "/settings")
	b.open(n.URL() + "/sandboxes/" + long + "/rules")
	b.submit(".check input", "api.stripe.com")
	b.sees(".check output", "Passes")
	b.look("reader")
}

func (b browser) visit(name, url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
	b.until("document.querySelector('#link')?.textContent !== ''")
	b.look(name)
}

// look checks that the page needs no sideways scrolling and no card cuts its content off, and saves pictures of it if asked to.
func (b browser) look(name string) {
	b.t.Helper()
	for _, width := range []int64{390, 1200} {
		b.do(chromedp.EmulateViewport(width, 700))
		if b.eval("[...document.querySelectorAll('html, .card')].some(e => e.scrollWidth > e.clientWidth + 1)") != "false" {
			b.t.Errorf("the page %s, or a card on it, does not fit in %d pixels", name, width)
		}
		for _, theme := range []string{"dark", "light"} {
			if *screenshots != "" {
				b.eval("document.documentElement.dataset.theme = '" + theme + "'")
				png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				lab.Must(b.t, err)
				lab.Must(b.t, os.WriteFile(fmt.Sprintf("%s/%s-%d-%s.png", *screenshots, name, width, theme), png, 0o600))
			}
		}
	}
}

// BenchmarkDashboard times pages on a node with 2,000 sandboxes, each busy in every minute of the
// last hour, and a million events.
func BenchmarkDashboard(b *testing.B) {
	const sandboxes, events = 2000, 1_000_000
	n := serveDashboard(b)
	project := func(i int) string { return fmt.Sprint("p", i%20) }
	for i := range sandboxes {
		if i < 20 {
			n.CLI("project", "set", project(i), "--allow", "dev").OK(b)
		}
		_, err := n.Create(context.Background(), client.CreateRequest{Name: fmt.Sprint("s", i), Project: project(i), Kind: client.KindProxy})
		lab.Must(b, err)
	}
	withHistory(b, n, func(log *event.Log) {
		for i := range events {
			log.Record(event.Event{
				Time: time.Now().Add(time.Hour / events * time.Duration(i-events)), Project: project(i), Sandbox: fmt.Sprint("s", i%sandboxes),
				Stage: event.Connect, Host: fmt.Sprintf("host%d.example.com", i%23), Port: 443, Protocol: "tcp", Allowed: i%7 != 0, Reason: "no-rule",
			})
			if i%10_000 == 0 {
				log.Flush()
			}
		}
	})
	v := signedIn(b, n, newToken(b, n, client.ScopeAdmin))
	for _, path := range []string{"/", "/?q=p7", "/sandboxes/s7", "/sandboxes/s7/rules", "/events", "/events?sandbox=s7&refused", "/settings"} {
		b.Run(path, func(b *testing.B) {
			before := lab.CPU(n.Postern.Pid)
			for b.Loop() {
				v.wants("200", path, nil)
			}
			b.ReportMetric((lab.CPU(n.Postern.Pid)-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
		})
	}
}
