package policy_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/postern-sh/postern/policy"
)

// request takes a request line and headers as "Name: value".
func request(host policy.Name, line, body string, headers ...string) policy.Request {
	r := policy.Request{Conn: policy.Conn{Name: host, Port: 443}, TLS: true, Header: map[string][]string{}}
	method, target, _ := strings.Cut(line, " ")
	r.Method = method
	r.Path, r.Query, _ = strings.Cut(target, "?")
	r.Body = func() ([]byte, error) { return []byte(body), nil }
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header[name] = append(r.Header[name], value)
	}
	return r
}

func wantReason(t *testing.T, p *policy.Policy, want policy.Reason, requests ...policy.Request) {
	t.Helper()
	for _, r := range requests {
		if v := p.DecideRequest(r); v.Reason != want || v.Allowed != (want == policy.ReasonAllowed) || !v.Allowed && v.Detail == "" {
			body, _ := r.Body()
			t.Errorf("%s %s?%s %v %.80q: got %+v, want %s", r.Method, r.Path, r.Query, r.Header, body, v, want)
		}
	}
}

func TestPatterns(t *testing.T) {
	p := sandbox(t, `allow: [{host: a.test, requests: ["get /v1/**", "PUT /jobs/*/lock", "POST /é"]}, {host: a.test:443, requests: ["HEAD /"]}]`)
	for _, line := range []string{"GET /v1", "GET /v1/", "GET /v1/a//b?c=/../", "GET /v1/a..b/...", "GET /%761/100%", "PUT /jobs/a%2Fb/lock", "POST /%C3%A9", "HEAD "} {
		wantReason(t, p, policy.ReasonAllowed, request("a.test", line, ""))
	}
	for _, line := range []string{"get /v1", "GET /V1", "GET //v1", "GET /v1%2fa", "GET v1", "PUT /jobs//lock", "PUT /jobs/1/lock/", "PUT /jobs/1", "OPTIONS *"} {
		wantReason(t, p, policy.ReasonBadRequest, request("a.test", line, ""))
	}
	for _, dots := range []string{".", "..", "%2E%2e", ".%2e", "%252e%252E", "%25252525252e", "a%2f..", `a\..`, "a%5C..", "..;x", "..%00", "..%20", "%c0%ae%C0%AE", "%u002e%U002E", "%ef%bc%8e．", "%%32e"} {
		wantReason(t, p, policy.ReasonBadRequest, request("a.test", "GET /v1/"+dots+"/x", ""), request("a.test", "GET /v1/"+dots, ""))
	}
	wantReason(t, p, policy.ReasonBadRequest, request("a.test", "GET /v1", "", "X-Http-Method-Override: DELETE"))
}

func TestReadOnly(t *testing.T) {
	p := sandbox(t, "allow: [github]")
	ask := func(line string, headers ...string) policy.Request {
		return request("github.com", line, "", headers...)
	}
	const git = "Content-Type: application/x-git-upload-pack-request"
	wantReason(t, p, policy.ReasonAllowed,
		ask("GET /a/b/info/refs?service=git-upload-pack"), ask("GET /search?q=git-receive-pack"), ask("OPTIONS *"),
		ask("POST /a/b/git-upload-pack", git), ask("POST /-/npm/v1/security/audits/quick"))
	plain := ask("GET /")
	plain.TLS = false
	wantReason(t, p, policy.ReasonReadOnly, plain,
		ask("PATCH /"), ask("get /"), ask("CONNECT /"), ask("POST /graphql", "Content-Type: application/json"),
		ask("GET /a/b/info/refs?a=b;Service=git%2dreceive-pack"), ask("GET /a/b/info//%72efs/?service=x&service=git-receive-pack"),
		ask("GET /", "Upgrade: websocket"), ask("GET /", "X-Method-Override: PUT"), ask("GET /", "X_http_method: PUT"),
		ask("POST /a/b/git-upload-pack"), ask("POST /a/b/git-upload-pack", git, "Content-Type: text/plain"),
		ask("POST /a/b/git-upload-pack?_method=PUT", git), ask("POST /a/b/git-receive-pack;/git-upload-pack", git),
		ask("POST /a%2fgit-upload-pack", git), ask("POST /pkg/-/npm/v1/security/audits"))
}

func TestLFSBodies(t *testing.T) {
	p := sandbox(t, "allow: [github]")
	batch := func(body string) policy.Request {
		return request("github.com", "POST /a/b.git/info/lfs/objects/batch", body, "Content-Type: application/vnd.git-lfs+json; charset=utf-8")
	}
	const download = `{"operation":"download","objects":[{"oid":"a","size":1}],"hash_algo":"sha256"}`
	wantReason(t, p, policy.ReasonAllowed, batch(download))
	for _, body := range []string{
		``, `{}`, `null`, `[` + download + `]`, download + `{"operation":"upload"}`, "\ufeff" + download, download + strings.Repeat(" ", policy.MaxJudgedBody),
		`{"operation":"upload"}`, `{"operation":["download"]}`, `{"Operation":"download"}`,
		`{"operation":"upload","operation":"download"}`, `{"operation":"download","OPERATION":"upload"}`,
		`{"operation":"download","\u006fperation":"upload"}`, `{"operation":"download","operation\u0000":"upload"}`, "{\"operation\":\"download\",\"a\":\"\xff\"}",
	} {
		wantReason(t, p, policy.ReasonReadOnly, batch(body))
	}
	unread, form, utf16 := batch(download), batch(download), batch(download)
	unread.Body = func() ([]byte, error) { return nil, errors.New("brotli") }
	form.Header["Content-Type"] = []string{"application/x-www-form-urlencoded"}
	utf16.Header["Content-Type"] = []string{"application/json; charset=utf-16"}
	wantReason(t, p, policy.ReasonReadOnly, unread, form, utf16)
}

func TestGraphQLBodies(t *testing.T) {
	p := sandbox(t, "allow: [gh]")
	post := func(body string) policy.Request {
		return request("api.github.com", "POST /graphql", body, "Content-Type: application/json")
	}
	document := func(text string) policy.Request { return post(asJSON(t, map[string]string{"query": text})) }
	wantReason(t, p, policy.ReasonAllowed,
		document("{ viewer { login } }"), document("# mutation\r\nquery A { mutation(a: \"mutation\") { ...F } } fragment F on T { a }"),
		post(`{"query":"query A { a }","operationName":"A","variables":{"query":"mutation"}}`))
	wantReason(t, p, policy.ReasonReadOnly,
		document("mutation { a }"), document("query A { a } mutation B { b }"), document("subscription { a }"), document(""), document("{ a"),
		document("fragment F on T { a }"), document("{ a } #\u2028mutation { b }"), document(strings.Repeat("{a", 100_000)),
		post(`{"query":"{a}","query":"mutation{a}"}`), post(`{"query":"{a}","Query":"mutation{a}"}`), post(`[{"query":"{a}"}]`),
		post(`{"query":"{a}","extensions":{"persistedQuery":{}}}`))
}

func TestTheBodyIsReadOnlyWhereItDecides(t *testing.T) {
	r := request("github.com", "POST /a/git-upload-pack", "", "Content-Type: application/x-git-upload-pack-request")
	r.Body = func() ([]byte, error) { t.Error("the body was read"); return nil, nil }
	wantReason(t, sandbox(t, "allow: [github]"), policy.ReasonAllowed, r)
}

func TestRefusal(t *testing.T) {
	got := policy.RefusalJSON(policy.Refusal(policy.Host{Name: "example.com"}, 80, policy.Verdict{Reason: policy.ReasonNoRule}))
	if want := `{"error":{"code":"permission_denied","message":"example.com:80 is not allowed by the network policy"}}` + "\n"; string(got) != want {
		t.Errorf("got %s", got)
	}
}

// check and the Worker handler start from a URL, and must judge the path that would be sent.
func TestAnEscapedSlashInAURLStaysInItsSegment(t *testing.T) {
	p := sandbox(t, `allow: [{host: a.test, requests: ["GET /a/*"]}]`)
	for path, want := range map[string]bool{"/a/b|": true, "/a/b%2fc|": true, "/a%2fb|": false} {
		r, err := policy.NewRequest("GET", "https://a.test"+path)
		if got := p.DecideRequest(r).Allowed; got != want || err != nil {
			t.Errorf("%s: got %v and %v", path, got, err)
		}
	}
}
