package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

// inspectAll returns the flags that allow every request to the hosts, and so have them inspected.
func inspectAll(t *testing.T, hosts ...string) []string {
	policy := "allow:\n"
	for _, host := range hosts {
		policy += fmt.Sprintf("  - {host: %q, requests: ['* /**']}\n", host)
	}
	return []string{"--policy", lab.File(t, "policy.yaml", policy)}
}

// An httpWay is one of the protocols in which a request can be parsed.
type httpWay struct {
	name, scheme string
	http2        bool
}

var (
	plainHTTP  = httpWay{"plain", "http", false}
	http1InTLS = httpWay{"http1", "https", false}
	http2InTLS = httpWay{"http2", "https", true}
	tlsWays    = []httpWay{http1InTLS, http2InTLS}
	httpWays   = []httpWay{plainHTTP, http1InTLS, http2InTLS}
)

func (w httpWay) url(host, path string) string { return w.scheme + "://" + host + path }

func (w httpWay) client(t *testing.T, s *lab.Sandbox) *http.Client {
	client := s.Client(t)
	transport := client.Transport.(*http.Transport)
	transport.DisableCompression = true
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(!w.http2)
	transport.Protocols.SetHTTP2(w.http2)
	return client
}

func eachWay(t *testing.T, ways []httpWay, test func(t *testing.T, w httpWay)) {
	for _, w := range ways {
		t.Run(w.name, func(t *testing.T) { test(t, w) })
	}
}

// A rawHTTP is an HTTP/1 connection on which a test writes exact bytes.
type rawHTTP struct {
	net.Conn
	in *bufio.Reader
}

func (w httpWay) raw(t *testing.T, s *lab.Sandbox, host string) *rawHTTP {
	if w.scheme == "http" {
		return newRawHTTP(s.Connect(t, "tcp", host+":80"))
	}
	return newRawHTTP(tls.Client(s.Connect(t, "tcp", host+":443"), s.TLSConfig(host)))
}

func newRawHTTP(conn net.Conn) *rawHTTP { return &rawHTTP{conn, bufio.NewReader(conn)} }

// ask writes text, with each "\n" as CRLF, and reads one response.
func (c *rawHTTP) ask(t *testing.T, text string) (*http.Response, string) {
	t.Helper()
	_, err := io.WriteString(c, strings.ReplaceAll(text, "\n", "\r\n"))
	lab.Must(t, err)
	resp, err := http.ReadResponse(c.in, nil)
	lab.Must(t, err)
	body, err := io.ReadAll(resp.Body)
	lab.Must(t, err)
	return resp, string(body)
}

// sendHTTP makes a request with headers given as names and values in turn.
func sendHTTP(t *testing.T, client *http.Client, method, url, body string, header ...string) (*http.Response, string) {
	t.Helper()
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	lab.Must(t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := client.Do(req)
	lab.Must(t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	lab.Must(t, err)
	return resp, string(answer)
}

func lastRequest(t *testing.T, h *lab.Host) lab.Request {
	t.Helper()
	requests := h.Requests()
	if len(requests) == 0 {
		t.Fatal("no request reached the origin")
	}
	return requests[len(requests)-1]
}

func requestEvents(s *lab.Sandbox) (events []event.Event) {
	for _, e := range s.Events() {
		if e.Stage == event.Request {
			events = append(events, e)
		}
	}
	return events
}

func TestOnlyInspectedHostsAreTerminated(t *testing.T) {
	t.Parallel()
	readOnly, other := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	sibling := readOnly.Alias("sibling." + readOnly.Domain)
	s := lab.Plain.Sandbox(t, "--allow", readOnly.Name+","+sibling+","+other.Name, "--read-only", readOnly.Name)
	for host, want := range map[string]bool{readOnly.Name: true, sibling: true, other.Name: false} {
		resp, _ := sendHTTP(t, s.Client(t), "GET", "https://"+host, "")
		terminated := resp.TLS.PeerCertificates[0].CheckSignatureFrom(lab.CA.Cert) != nil
		if resp.StatusCode != http.StatusOK || terminated != want {
			t.Errorf("%s: status %d, terminated %v, want %v", host, resp.StatusCode, terminated, want)
		}
	}
}

func TestLeafPassesStrictVerification(t *testing.T) {
	t.Parallel()
	lab.Need(t, "openssl")
	h := lab.NewHost(t).Web(nil)
	long := h.Alias(strings.Repeat("n", 60) + "." + h.Domain)
	s := lab.Plain.Sandbox(t, inspectAll(t, h.Name, long)...)
	for _, host := range []string{h.Name, long} {
		s.Run("sh", "-ec", `cd "$2"; openssl s_client -connect "$1:443" </dev/null | openssl x509 >leaf.pem
			openssl verify -x509_strict -purpose sslserver -verify_hostname "$1" -CAfile "$SSL_CERT_FILE" leaf.pem`,
			"sh", host, lab.TempDir(t)).OK(t)
	}
}

func TestLeavesSessionsAndOriginConnectionsAreReused(t *testing.T) {
	t.Parallel()
	eachWay(t, tlsWays, func(t *testing.T, w httpWay) {
		h := lab.NewHost(t).Web(nil)
		s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
		sessions := tls.NewLRUClientSessionCache(1)
		var states []*tls.ConnectionState
		for i, cache := range []tls.ClientSessionCache{sessions, sessions, nil} {
			client := w.client(t, s)
			client.Transport.(*http.Transport).TLSClientConfig.ClientSessionCache = cache
			resp, _ := sendHTTP(t, client, "GET", w.url(h.Name, "/"), "")
			states = append(states, resp.TLS)
			lab.Eventually(t, "the request's event", func() bool { return len(requestEvents(s)) > i })
		}
		if !states[1].DidResume || !states[2].PeerCertificates[0].Equal(states[0].PeerCertificates[0]) || h.Conns() != 1 {
			t.Errorf("resumed %v, %d origin connections, or a second certificate", states[1].DidResume, h.Conns())
		}
		if got := lastRequest(t, h).Proto; (got == "HTTP/2.0") != w.http2 {
			t.Errorf("the origin was spoken to in %s", got)
		}
	})
}

func serveUnder(a *lab.Authority, h *lab.Host) {
	h.Serve(tls.NewListener(h.Listen(443), a.ServerConfig("h2", "http/1.1")), nil)
}

func TestBadOriginCertificateIs502(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t)
	company := lab.NewAuthority(t)
	serveUnder(company, h)
	s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
	eachWay(t, tlsWays, func(t *testing.T, w httpWay) {
		resp, body := sendHTTP(t, w.client(t, s), "GET", w.url(h.Name, "/"), "")
		if resp.StatusCode != http.StatusBadGateway || !strings.Contains(body, "certificate of "+h.Name) || len(h.Requests()) > 0 {
			t.Errorf("got %d %s, and the origin %v", resp.StatusCode, body, h.Requests())
		}
	})
	config := lab.File(t, "config.yaml", "upstream_ca: ["+company.File+"]\n")
	s = lab.Plain.Sandbox(t, append(inspectAll(t, h.Name), "--config", config)...)
	if _, body := sendHTTP(t, s.Client(t), "GET", "https://"+h.Name, ""); body != h.Greeting() {
		t.Errorf("with upstream_ca, got %s", body)
	}
}

func TestUnreachableOriginOfAParsedRequest(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t)
	s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
	wantReset(t, s, h.NamePort(80), []byte("GET / HTTP/1.1\r\nHost: "+h.Name+"\r\n\r\n"))
	resp, body := sendHTTP(t, s.Client(t), "GET", "https://"+h.Name, "")
	if resp.StatusCode != http.StatusBadGateway || !strings.Contains(body, "connection refused") {
		t.Errorf("in TLS, got %d %s", resp.StatusCode, body)
	}
}

func TestInspectedRequestMakesOneEvent(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	s := lab.Plain.Sandbox(t, "--allow", h.Name, "--read-only", h.Name)
	sendHTTP(t, s.Client(t), "GET", "https://"+h.Name+"/a?private", "")
	lab.Eventually(t, "the first event", func() bool { return len(requestEvents(s)) > 0 })
	sendHTTP(t, s.Client(t), "PUT", "https://"+h.Name+"/b?private", "data")
	summary := s.Close().Stderr
	events := requestEvents(s)
	if len(events) != 2 {
		t.Fatalf("events: %+v", events)
	}
	if e := events[0]; !e.Allowed || e.Host != h.Name || e.Address != h.Addr || e.Port != 443 || e.Path != "/a" ||
		e.Status != http.StatusOK || e.Received != int64(len(h.Greeting())) {
		t.Errorf("allowed: %+v", e)
	}
	if e := events[1]; e.Allowed || e.Reason != "read-only" || e.Method != http.MethodPut || e.Path != "/b" || e.Rule == "" {
		t.Errorf("refused: %+v", e)
	}
	if !strings.Contains(summary, h.Name+" (read-only)") || !strings.Contains(summary, "PUT /b") || strings.Contains(summary, "--allow") {
		t.Errorf("summary: %s", summary)
	}
}
