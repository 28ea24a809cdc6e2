package policy_test

import (
	"encoding/json"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/postern-sh/postern/policy"
)

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"Example.com.", "bücher.example", "[::ffff:1.2.3.4]", "0x7f.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		host, err := policy.ParseHost(text)
		if err != nil {
			return
		}
		if again, err := policy.ParseHost(host.String()); err != nil || again != host {
			t.Fatalf("%q reads as %q, and that as %q, %v", text, host, again, err)
		}
		if strings.Trim(host.String(), "abcdefghijklmnopqrstuvwxyz0123456789-_.:") != "" {
			t.Fatalf("%q is not safe to show", host)
		}
	})
}

func FuzzParseEntry(f *testing.F) {
	for _, seed := range []string{"pypi:443", "*.a.test:22,80-90/tcp", "10.0.0.0/8:*", "db./udp", ".bücher.example", "*.*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Join(policy.SplitList(text), ",") != text {
			t.Fatalf("SplitList loses part of %q", text)
		}
		e, err := policy.ParseEntry(text)
		if err != nil {
			return
		}
		if again, err := policy.ParseEntry(e.String()); err != nil || again.String() != e.String() || again.Target != e.Target {
			t.Fatalf("%q reads as %q, and that as %q, %v", text, e, again, err)
		}
	})
}

func FuzzParseSpec(f *testing.F) {
	f.Add(`{allow: [dev, {host: a.test, private: true, requests: ["GET /a/**"]}], deny: ["*.b.test"], without: [go], host_ports: ["1:2"]}`)
	f.Add("secrets:\n- {env: K, hosts: [a.test/p], header: 'A: {}'}\nread_only: &a [npm]\nwritable: *a\nmode: ask")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := policy.ParseSpec("", []byte(text))
		if err != nil {
			return
		}
		if want := asJSON(t, s); asJSON(t, spec(t, want)) != want || asJSON(t, spec(t, string(s.YAML()))) != want {
			t.Fatalf("%s does not survive being written out", want)
		}
		if p, err := policy.Compile(policy.Layers{Sandbox: s}); err == nil {
			expect(t, p, "169.254.169.254:80", "metadata")
		}
	})
}

// FuzzPath holds a path that is let through to what a server that decodes and cleans it would serve.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"a", "%2e%2e/x", "a%2f../..", "a/./b"} {
		f.Add(seed)
	}
	p := sandbox(f, `allow: [{host: a.test, requests: ["GET /v1/**"]}]`)
	f.Fuzz(func(t *testing.T, rest string) {
		r := request("a.test", "GET /v1/"+rest, "")
		if served, err := url.PathUnescape(r.Path); err == nil && p.DecideRequest(r).Allowed && !strings.HasPrefix(path.Clean(served)+"/", "/v1/") {
			t.Fatalf("%q leaves /v1", r.Path)
		}
	})
}

// FuzzLFSBody holds a body that is let through to what a server written in Go would read.
func FuzzLFSBody(f *testing.F) {
	f.Add(`{"operation":"download"}`)
	f.Add(`{"operation":"download","OPERATION":"upload"}`)
	p := sandbox(f, "allow: [github]")
	f.Fuzz(func(t *testing.T, body string) {
		var batch struct{ Operation string }
		r := request("github.com", "POST /a/info/lfs/objects/batch", body, "Content-Type: application/json")
		if p.DecideRequest(r).Allowed && (json.Unmarshal([]byte(body), &batch) != nil || batch.Operation != "download") {
			t.Fatalf("%q is no download", body)
		}
	})
}
