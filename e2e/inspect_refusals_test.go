package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/proxy"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

// connectThroughGateway returns a tunnel that the gateway's proxy has accepted.
func connectThroughGateway(t *testing.T, s *lab.Sandbox, target string) net.Conn {
	conn := s.Connect(t, "tcp", gatewayProxy)
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	resp, err := http.ReadResponse(newRawHTTP(conn).in, &http.Request{Method: http.MethodConnect})
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("CONNECT %s: %v, %v", target, resp, err)
	}
	return conn
}

func TestHostMustEqualTheServerName(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	other := h.Alias("other." + h.Domain)
	s := withSecretFor(t, h.Name, "--allow", h.Name+","+other)
	key := s.Getenv("API_KEY")
	eachWay(t, tlsWays, func(t *testing.T, w httpWay) {
		if resp, _ := sendHTTP(t, w.client(t, s), "GET", w.url(h.Name, "/"), "", "Host", other, "X-Key", key); resp.StatusCode != http.StatusMisdirectedRequest {
			t.Errorf("got %d", resp.StatusCode)
		}
	})
	for name, conn := range map[string]*rawHTTP{
		"direct":          http1InTLS.raw(t, s, h.Name),
		"plain in tunnel": newRawHTTP(connectThroughGateway(t, s, h.NamePort(80))),
		"TLS in tunnel":   newRawHTTP(tls.Client(connectThroughGateway(t, s, h.NamePort(443)), s.TLSConfig(h.Name))),
	} {
		for _, head := range []string{"GET / HTTP/1.1\nHost: " + other, "GET https://" + other + "/ HTTP/1.1\nHost: " + h.Name} {
			if resp, _ := conn.ask(t, head+"\nX-Key: "+key+"\n\n"); resp.StatusCode != http.StatusMisdirectedRequest {
				t.Errorf("%s, %q: got %d", name, head, resp.StatusCode)
			}
		}
	}
	if tls.Client(connectThroughGateway(t, s, h.NamePort(443)), s.TLSConfig(other)).Handshake() == nil {
		t.Error("a server name other than the CONNECT target was accepted")
	}
	h.Untouched(t)
	if _, body := http1InTLS.raw(t, s, h.Name).ask(t, "GET / HTTP/1.1\nHost: "+strings.ToUpper(h.Name)+".:443\n\n"); body != h.Greeting() {
		t.Errorf("another spelling of the same name got %s", body)
	}
}

func TestPathJudgedIsPathSent(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	s := lab.Plain.Sandbox(t, "--policy", lab.File(t, "policy.yaml", "allow: [{host: "+h.Name+", requests: [GET /v1/**]}]"))
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		get := func(uri string) int {
			u := &url.URL{Scheme: w.scheme, Host: h.Name, Opaque: uri}
			resp, err := w.client(t, s).Do(&http.Request{Method: http.MethodGet, URL: u, Header: http.Header{}})
			lab.Must(t, err)
			resp.Body.Close()
			return resp.StatusCode
		}
		before := len(h.Requests())
		for _, uri := range []string{
			"/v1/../x", "/v1/%2e%2E/x", "/v1/.%2e/x", "/v1/..%2fx", "/v1/a%2f..%2f..%2fx", `/v1/..\x`, "/v1/..%5cx", "/v1/..;/x",
			"/v1/%252e%252e/x", "/v1/..", "/v1/./x", "/v1%2fx", "/x#/v1/", "/v1/a#b", "/v1/a b",
		} {
			if status := get(uri); status != http.StatusForbidden && status != http.StatusBadRequest || len(h.Requests()) != before {
				t.Fatalf("%s: got %d, and the origin %v", uri, status, h.Requests()[before:])
			}
		}
		for _, uri := range []string{"/v1/@scope%2fname", "/v1/a%2Fb|c", "/v1/%41//b;c?x=%zz;y&&", "/v1/a..b?", "/v1/é"} {
			if status := get(uri); status != http.StatusOK || lastRequest(t, h).URI != uri {
				t.Errorf("%s: got %d, and the origin %s", uri, status, lastRequest(t, h).URI)
			}
		}
	})
}

func TestSameVerdictsOverEveryEntry(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	open, readOnly, ruled, absent := h.Name, h.Alias("ro."+h.Domain), h.Alias("api."+h.Domain), h.Alias("no."+h.Domain)
	file := lab.File(t, "policy.yaml", fmt.Sprintf("allow: [%s, %s, {host: %s, requests: [POST /v1/*]}]\nread_only: [%[2]s]", open, readOnly, ruled))
	s := lab.Plain.Sandbox(t, "--policy", file)
	clients := map[string]*http.Client{"http1": http1InTLS.client(t, s), "default": s.Client(t), "proxy": s.Client(t), "socks5": s.Client(t)}
	clients["proxy"].Transport.(*http.Transport).Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: gatewayProxy})
	socks, err := proxy.SOCKS5("tcp", gatewayProxy, nil, s.Namespace)
	lab.Must(t, err)
	clients["socks5"].Transport.(*http.Transport).DialContext = socks.(proxy.ContextDialer).DialContext
	for target, want := range map[string]bool{
		"PUT http://" + open + "/": true, "PUT https://" + open + "/": true,
		"GET http://" + absent + "/": false, "GET https://" + absent + "/": false,
		"GET https://" + readOnly + "/": true, "GET http://" + readOnly + "/": false, "DELETE https://" + readOnly + "/": false,
		"POST https://" + readOnly + "/-/npm/v1/security/audits": true, "GET https://" + readOnly + "/r/info/refs?service=git-receive-pack": false,
		"POST https://" + ruled + "/v1/a": true, "POST http://" + ruled + "/v1/a": true,
		"POST https://" + ruled + "/v1/a/b": false, "GET http://" + ruled + "/v1/a": false,
	} {
		if checked := lab.Plain.Run(t, "postern", "check", "--policy", file, target); (checked.Code == 0) != want {
			t.Errorf("check: %v", checked)
		}
		method, address, _ := strings.Cut(target, " ")
		for entry, client := range clients {
			before := len(h.Requests())
			req, _ := http.NewRequest(method, address, nil)
			resp, err := client.Do(req)
			if err == nil {
				resp.Body.Close()
			}
			if passed, arrived := err == nil && resp.StatusCode == http.StatusOK, len(h.Requests()) > before; passed != want || arrived != want {
				t.Errorf("%s by %s: passed %v, arrived %v, want %v (%v)", target, entry, passed, arrived, want, err)
			}
		}
	}
}

func TestJudgedBodies(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	s := lab.Plain.Capped(smallCap).Sandbox(t, "--allow", h.Alias("api.github.com"), "--read-only", "api.github.com")
	const batch, download, upload = "/r.git/info/lfs/objects/batch", `{"operation":"download"}`, `{"operation":"upload"}`
	padded := func(size int) string { return download + strings.Repeat(" ", size-len(download)) }
	eachWay(t, tlsWays, func(t *testing.T, w httpWay) {
		client := w.client(t, s)
		for i, c := range []struct {
			path, body, encoding string
			want                 bool
		}{
			{batch, download, "", true},
			{batch, gzipped(download), "gzip", true},
			{batch, padded(policy.MaxJudgedBody), "", true},
			{batch, upload, "", false},
			{batch, gzipped(upload), "gzip", false},
			{batch, gzipped(download) + gzipped(upload), "gzip", false},
			{batch, download, "br", false},
			{batch, `{"operation":"download","operation":"upload"}`, "", false},
			{batch, padded(policy.MaxJudgedBody + 1), "", false},
			{batch, gzipped(padded(policy.MaxJudgedBody + 1)), "gzip", false},
			{"/graphql", `{"query":"{ viewer { login } }"}`, "", true},
			{"/graphql", `{"query":"query a { x } mutation b { y }"}`, "", false},
		} {
			before := len(h.Requests())
			resp, _ := sendHTTP(t, client, "POST", w.url("api.github.com", c.path), c.body, "Content-Type", "application/json", "Content-Encoding", c.encoding)
			arrived := h.Requests()[before:]
			if (resp.StatusCode == http.StatusOK) != c.want || (len(arrived) > 0) != c.want || c.want && !strings.HasPrefix(c.body, string(arrived[0].Body)) {
				t.Errorf("case %d: got %d, and %d requests arrived", i, resp.StatusCode, len(arrived))
			}
		}
	})
}

func TestMalformedHeadsReachNoOrigin(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	s := lab.Plain.Sandbox(t, "--allow", h.Name)
	start := "POST / HTTP/1.1\nHost: " + h.Name + "\n"
	for head, want := range map[string]int{
		start + "Content-Length: 1\nContent-Length: 2\n":       400,
		start + "Content-Length: +1\n":                         400,
		start + "Transfer-Encoding: gzip, chunked\n":           400,
		start + "Transfer-Encoding : chunked\n":                400,
		start + "Host: other.test\n":                           400,
		start + "X: a\rb\n":                                    400,
		start + "X: " + strings.Repeat("x", 64<<10) + "\n":     431,
		"GET / HTTP/1.1\nHost: " + h.Name + ":80@other.test\n": 400,
		"GET / HTTP/3.0\nHost: " + h.Name + "\n":               400,
		"CONNECT " + h.Name + ":22 HTTP/1.1\n":                 405,
	} {
		if resp, _ := plainHTTP.raw(t, s, h.Name).ask(t, head+"\n"); resp.StatusCode != want {
			t.Errorf("%.80q: got %d, want %d", head, resp.StatusCode, want)
		}
	}
	h.Untouched(t)
	if _, body := plainHTTP.raw(t, s, h.Name).ask(t, start+"X: "+strings.Repeat("x", 60<<10)+"\n\n"); body != h.Greeting() {
		t.Errorf("a large head within the limit got %s", body)
	}
}

func TestOriginSeesOneFraming(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	s := lab.Plain.Sandbox(t, "--allow", h.Name)
	conn := plainHTTP.raw(t, s, h.Name)
	host := " HTTP/1.1\nHost: " + h.Name + "\n"
	conn.ask(t, "POST /both"+host+"Content-Length: 3\nTransfer-Encoding: chunked\n\n2;x=y\nhi\n0\nContent-Length: 9\n\n")
	conn.ask(t, "POST /named"+host+"Connection: Content-Length, X-Hop\nX-Hop: 1\nProxy-Authorization: p\nContent-Length: 2\n\nhi")
	conn.ask(t, "GET /h2c"+host+"Connection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AA\n\n")
	conn.ask(t, "GET /body"+host+"Content-Length: 2\n\nhi")
	want := "POST /both" + host + "Transfer-Encoding: chunked\n\n2\nhi\n0\n\n" + "POST /named" + host + "Content-Length: 2\n\nhi" +
		"GET /h2c" + host + "\n" + "GET /body" + host + "Content-Length: 2\nConnection: close\n\nhi"
	if got := strings.ReplaceAll(string(h.Received()), "\r\n", "\n"); got != want {
		t.Errorf("the origin read:\n%s\nwant:\n%s", got, want)
	}
}

func TestUpgradeIsNoWayRound(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if protocol := r.URL.Query().Get("switch"); protocol != "" {
			w.Header().Set("Upgrade", protocol)
			w.WriteHeader(http.StatusSwitchingProtocols)
		}
	}))
	readOnly := h.Alias("ro." + h.Domain)
	file := lab.File(t, "policy.yaml", fmt.Sprintf("allow: [%s, {host: %s, requests: [GET /]}]\nread_only: [%[1]s]", readOnly, h.Name))
	s := lab.Plain.Sandbox(t, "--policy", file)
	upgrade := func(host, uri, protocol string) string {
		return "GET " + uri + " HTTP/1.1\nHost: " + host + "\nConnection: Upgrade\nUpgrade: " + protocol + "\n\n"
	}
	if resp, _ := http1InTLS.raw(t, s, readOnly).ask(t, upgrade(readOnly, "/", "websocket")); resp.StatusCode != http.StatusForbidden {
		t.Errorf("an upgrade on a read-only host got %d", resp.StatusCode)
	}
	h.Untouched(t)
	for _, c := range []struct {
		uri, protocol string
		want          int
	}{{"/", "websocket", 200}, {"/?switch=h2c", "h2c", 502}, {"/?switch=h2c", "websocket", 502}, {"/?switch=websocket", "h2c", 502}} {
		conn := http1InTLS.raw(t, s, h.Name)
		first, _ := conn.ask(t, upgrade(h.Name, c.uri, c.protocol)+"DELETE / HTTP/1.1\nHost: "+h.Name+"\n\n")
		second, _ := conn.ask(t, "")
		if first.StatusCode != c.want || second.StatusCode != http.StatusForbidden || lastRequest(t, h).Method != http.MethodGet {
			t.Errorf("%+v: got %d, then %d", c, first.StatusCode, second.StatusCode)
		}
	}
}
