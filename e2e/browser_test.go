package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/postern-sh/postern/internal/lab"
)

// A browser is a real Chromium on the node.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	lab.Need(t, "chromium")
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.NoSandbox,
		chromedp.UserDataDir(lab.TempDir(t)), chromedp.WindowSize(1200, 900), chromedp.WSURLReadTimeout(lab.Patience))
	ctx, cancel := context.WithTimeout(context.Background(), 4*lab.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	lab.Must(b.t, chromedp.Do(b.ctx, steps...))
}

// open loads a page of the dashboard, and waits until it is live.
func (b browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
	b.sees("#link", "Live")
}

func (b browser) eval(script string) (result string) {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	lab.Must(b.t, err)
	return result
}

// until waits for a script to be true. The page may be replaced meanwhile.
func (b browser) until(script string) {
	b.t.Helper()
	lab.Eventually(b.t, script, func() bool {
		ok, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+script+")"))
		return ok
	})
}

func (b browser) sees(selector, text string) {
	b.t.Helper()
	b.until(fmt.Sprintf("document.querySelector(%q).textContent.includes(%q)", selector, text))
}

// click aims the mouse by script, since a live page replaces the nodes that the driver keeps track of.
func (b browser) click(selector string) {
	b.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	b.until(element + ".checkVisibility()")
	var x, y float64
	_, err := fmt.Sscan(b.eval(fmt.Sprintf(
		"(e => { e.scrollIntoView({block: 'center'}); const r = e.getBoundingClientRect(); return `${r.x + r.width/2} ${r.y + r.height/2}` })(%s)", element)), &x, &y)
	lab.Must(b.t, err)
	b.do(chromedp.MouseClickXY(x, y))
}

// press clicks the button whose label starts so.
func (b browser) press(label string) {
	b.t.Helper()
	b.click(fmt.Sprintf("button[aria-label^=%q]", label))
}

// submit types over a field's text, and sends its form from the keyboard.
func (b browser) submit(selector, text string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("(f => { f.focus(); f.select(); document.execCommand('insertText', false, %q) })(document.querySelector(%q))", text, selector))
	if strings.HasSuffix(selector, "textarea") {
		b.eval("document.activeElement.dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', ctrlKey: true, bubbles: true}))")
	} else {
		b.do(chromedp.KeyEvent("\r"))
	}
}

func (b browser) signIn(url, token string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
	b.submit("#token", token)
	b.sees("#link", "Live")
}

// serveBlankPage returns the address of another origin on the node's loopback.
func serveBlankPage(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
