package e2e

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

// A visitor uses the dashboard as a browser would, with a say over every header.
type visitor struct {
	t                 lab.T
	http              *http.Client
	base, cookie, key string
}

func signedIn(t lab.T, n *lab.Served, token string) visitor {
	return visitor{t: t, http: lab.Node.Client(t), base: n.URL()}.signIn(token)
}

func (v visitor) signIn(token string) visitor {
	reply, _ := v.send("/signin", url.Values{"token": {token}})
	if v.key = strings.TrimPrefix(reply.Get("Location"), "/#key="); v.key == "" {
		v.t.Fatalf("no session for the token")
	}
	v.cookie, _, _ = strings.Cut(reply.Get("Set-Cookie"), ";")
	return v
}

// request is a POST if there is a form. Headers come as name and value in turn.
func (v visitor) request(path string, form url.Values, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(context.Background(), http.MethodGet, v.base+path, strings.NewReader(form.Encode()))
	lab.Must(v.t, err)
	if form != nil {
		r.Method = http.MethodPost
	}
	headers = append([]string{"Cookie", v.cookie, "Postern-Key", v.key, "Content-Type", "application/x-www-form-urlencoded"}, headers...)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	return r
}

// send returns the reply's headers, and its status line and body.
func (v visitor) send(path string, form url.Values, headers ...string) (http.Header, string) {
	reply, err := v.http.Do(v.request(path, form, headers...))
	lab.Must(v.t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	lab.Must(v.t, err)
	return reply.Header, reply.Status + "\n" + string(body)
}

func (v visitor) wants(status, path string, form url.Values, headers ...string) string {
	v.t.Helper()
	_, reply := v.send(path, form, headers...)
	if !strings.HasPrefix(reply, status) {
		v.t.Errorf("%s with %q: want %s, got %.300s", path, headers, status, reply)
	}
	return reply
}

func TestWhoMayPressAllow(t *testing.T) {
	t.Parallel()
	n, h := serveDashboard(t), lab.NewHost(t).Web(nil)
	n.CLI("project", "set", "web").OK(t)
	n.CLI("project", "set", "other").OK(t)
	s := runOn(t, n, "job", "--project", "web")
	wantReset(t, s, h.AddrPort(443), helloFor(h.Name))
	admin, reader := signedIn(t, n, newToken(t, n, client.ScopeAdmin)), signedIn(t, n, newToken(t, n, client.ScopeRead))
	operator := signedIn(t, n, newToken(t, n, client.ScopeOperate, "--project", "web"))
	outsider := signedIn(t, n, newToken(t, n, client.ScopeOperate, "--project", "other"))
	const page, answer = "/sandboxes/job", "/sandboxes/job/answer"
	rules := "allow: [" + h.Name + "]"
	allow := url.Values{"allow": {rules}}

	admin.wants("403", answer, allow, "Origin", "http://127.0.0.1:1")
	admin.wants("403", answer, allow, "Sec-Fetch-Site", "same-site")
	admin.wants("421", answer, allow, "Host", "rebound.test")
	admin.wants("421", page, nil, "Host", "rebound.test")
	admin.wants("403", answer, allow, "Postern-Key", "")
	admin.wants("403", answer, allow, "Postern-Key", reader.key)
	admin.wants("401", answer, allow, "Cookie", "")
	admin.wants("303", page, nil, "Cookie", "")
	admin.wants("401", "/signin", url.Values{"token": {""}})
	admin.wants("401", "/v1/sandboxes", nil)
	admin.wants("404", answer+"?"+allow.Encode(), nil)
	reader.wants("403", answer, allow)
	reader.wants("403", page+"/rules", url.Values{"text": {rules}})
	outsider.wants("404", answer, allow)
	outsider.wants("404", page, nil)
	operator.wants("403", answer, url.Values{"allow": {rules}, "project": {"web"}})
	operator.wants("403", answer, url.Values{"allow": {"host_ports: [22]"}})
	operator.wants("403", "/settings", nil)
	operator.wants("403", "/settings/defaults", url.Values{"text": {rules}})
	if shown := reader.wants("200", page, nil); !strings.Contains(shown, h.Name) || strings.Contains(shown, "/answer") {
		t.Error("a reader must see the host, and no button")
	}
	if shown := outsider.wants("200", "/", nil) + outsider.wants("200", "/events", nil); strings.Contains(shown, page) {
		t.Error("another project's sandbox is shown")
	}
	wantReset(t, s, h.AddrPort(443), helloFor(h.Name))
	h.Untouched(t)

	operator.wants("200", answer, allow, "Origin", n.URL())
	wantGreeting(t, s.Client(t), "https://"+h.Name, h)
}

func TestASessionEndsWithItsTokenOrOnSignOut(t *testing.T) {
	t.Parallel()
	n := serveDashboard(t)
	token, err := n.CreateToken(t.Context(), client.TokenRequest{Scope: client.ScopeAdmin})
	lab.Must(t, err)
	leaver, v := signedIn(t, n, token.Token), signedIn(t, n, token.Token)
	leaver.wants("303", "/signout", url.Values{})
	leaver.wants("303", "/", nil)

	stream, err := v.http.Do(v.request("/", nil, "Accept", "text/event-stream"))
	lab.Must(t, err)
	defer stream.Body.Close()
	lab.Must(t, n.RemoveToken(t.Context(), token.ID))
	if sent, err := io.ReadAll(stream.Body); err != nil || !strings.Contains(string(sent), "No sandboxes yet") {
		t.Errorf("the stream: %.200q, %v", sent, err)
	}
	v.wants("303", "/", nil)
}

func TestTextFromASandboxStaysText(t *testing.T) {
	t.Parallel()
	n, h := serveDashboard(t), lab.NewHost(t).Web(nil)
	s := runOn(t, n, "job", "--allow", h.Name, "--read-only", h.Name, "-v")
	query(t, s, "udp", `<img>\027[2J\"'.test`, 1)
	wantReset(t, s, h.AddrPort(443), helloFor("<script>\x1b]0;x\x07.test"))
	tlsConfig := s.TLSConfig(h.Name)
	conn := tls.Client(s.Connect(t, "tcp", h.NamePort(443)), tlsConfig)
	_, err := io.WriteString(conn, "POST /<img/src=x>\"'\u009b2J\u202e HTTP/1.1\r\nHost: "+h.Name+"\r\nConnection: close\r\n\r\n")
	lab.Must(t, err)
	_, _ = io.Copy(io.Discard, conn)

	v := signedIn(t, n, newToken(t, n, client.ScopeAdmin))
	pages := v.wants("200", "/sandboxes/job", nil) + v.wants("200", "/events", nil) +
		v.wants("400", "/sandboxes/job/check", url.Values{"target": {"<img>\x1b[2J"}}) + v.wants("404", "/sandboxes/%3Cimg%3E%1B", nil)
	if !strings.Contains(pages, "&lt;img") || strings.Contains(pages, "<img>") || strings.Contains(pages, "<img/") || strings.Contains(pages, "<script>") {
		t.Errorf("markup is missing, or is not text:\n%s", pages)
	}
	_, portal, _ := lab.Get(s.Client(t), "http://postern.internal/")
	_, portalJSON, _ := lab.Get(s.Client(t), "http://postern.internal/json")
	for where, text := range map[string]string{
		"pages": pages, "portal": portal, "portal JSON": portalJSON,
		"blocked": n.CLI("blocked", "job").OK(t), "blocked --json": n.CLI("blocked", "job", "--json").OK(t),
		"events": n.CLI("events", "job").OK(t), "events --json": n.CLI("events", "job", "--json").OK(t), "run": s.Close().Stderr,
	} {
		if !strings.Contains(text, "img") || strings.ContainsAny(text, "\x1b\x07\u009b\u202e") {
			t.Errorf("%s: %q", where, text)
		}
	}
}

func TestTheDashboardSpansACluster(t *testing.T) {
	t.Parallel()
	cluster, h := lab.NewEtcd(t, nil).NewCluster(t), lab.NewHost(t).Web(nil)
	near, far := cluster.Add("near", "--listen", "127.0.0.1:0"), cluster.Add("far")
	s := runOn(t, far.Served, "job")
	wantReset(t, s, h.AddrPort(443), helloFor(h.Name))
	v := visitor{t: t, http: near.Net.Client(t), base: near.URL()}.signIn(newToken(t, near.Served, client.ScopeOperate))
	shows := func(path, text string) {
		lab.Eventually(t, text, func() bool { _, page := v.send(path, nil); return strings.Contains(page, text) })
	}
	shows("/", "run on far")
	shows("/sandboxes/job", h.Name)
	shows("/events", h.Name)
	h.Untouched(t)
	v.wants("200", "/sandboxes/job/answer", url.Values{"allow": {"allow: [" + h.Name + "]"}})
	wantGreeting(t, s.Client(t), "https://"+h.Name, h)
	far.Postern.Kill()
	shows("/", "No answer from far")
}
