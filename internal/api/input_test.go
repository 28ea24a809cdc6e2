package api_test

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
)

func TestMalformedAndOversizedBodiesChangeNothing(t *testing.T) {
	f, cases := withBox(t)
	root, huge := f.token(admin, ""), `{"network":"`+strings.Repeat("#", 11<<20)+`"}`
	for _, c := range cases {
		if c.body != "" {
			for _, body := range []string{"", "{", "[1]", "7", c.body + "}", `{"no_such_key":[1]}`} {
				f.refused(client.CodeInvalid, root, c.filled(), body)
			}
			if c.route == "POST /v1/import" {
				f.refused(client.CodeTooLarge, root, c.filled(), strings.Repeat(huge, 6))
			} else {
				f.refused(client.CodeTooLarge, root, c.filled(), huge)
			}
		}
		f.call(root, c.filled(), c.body) // later cases need its effect
	}
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	f, _ := withBox(t)
	root := f.token(admin, "")
	for _, c := range []struct {
		route, body string
		code        client.Code
		cause       string
	}{
		{"POST /v1/sandboxes", `{"name":"../up"}`, client.CodeInvalid, "is not a name"},
		{"POST /v1/sandboxes", `{"name":"BOX"}`, client.CodeConflict, "exists already"},
		{"POST /v1/sandboxes", `{"project":"none"}`, client.CodeInvalid, "no project"},
		{"POST /v1/sandboxes", `{"kind":"vm"}`, client.CodeInvalid, "kind"},
		{"POST /v1/sandboxes", `{"kind":"run"}`, client.CodeInvalid, "Unix socket"},
		{"POST /v1/sandboxes", `{"kind":"tap","netns":"/x"}`, client.CodeInvalid, "for the kind netns"},
		{"POST /v1/sandboxes", `{"netns":"/no/such/namespace"}`, client.CodeInvalid, "/no/such/namespace"},
		{"POST /v1/sandboxes", `{"address":"ten"}`, client.CodeInvalid, "prefix length"},
		{"POST /v1/sandboxes", `{"aliases":["github.com"]}`, client.CodeInvalid, "has a dot"},
		{"POST /v1/sandboxes", `{"allow":["pypi"]}`, client.CodeInvalid, `"allow" is not a key`},
		{"POST /v1/sandboxes", `{"network":{"allow":["pipy"]}}`, client.CodeInvalid, "not a rule set"},
		{"POST /v1/sandboxes", `{"network":{"secrets":[{"env":"NONE","hosts":["example.com"]}]}}`, client.CodeInvalid, "no secret named NONE"},
		{"PATCH /v1/sandboxes/box", `{}`, client.CodeInvalid, "changes nothing"},
		{"PATCH /v1/sandboxes/box", `{"network":"allow:\n  - pypi\n  - https://a.example"}`, client.CodeInvalid, "line 3: "},
		{"PATCH /v1/sandboxes/box", `{"network":{"egress":[{"domain":"1.2.3.4","action":"allow"}]}}`, client.CodeInvalid, `network.egress: rule 0: invalid domain "1.2.3.4"`},
		{"PATCH /v1/sandboxes/box", `{"network":"` + strings.Repeat("#", 9<<20) + `"}`, client.CodeTooLarge, "8 MiB"},
		{"POST /v1/sandboxes/box/network/revoke", `{"mode":"ask"}`, client.CodeInvalid, "a revoke takes"},
		{"POST /v1/sandboxes/box/ports", `{"port":70000}`, client.CodeInvalid, "port"},
		{"DELETE /v1/sandboxes/box/ports/81", "", client.CodeNotFound, "not published"},
		{"GET /v1/events?since=yesterday", "", client.CodeInvalid, "since"},
		{"GET /v1/events?after=x&follow=true", "", client.CodeInvalid, "cursor"},
		{"PUT /v1/defaults", `{"network":{"host_ports":[22]}}`, client.CodeInvalid, "take allow, deny and read_only"},
		{"PUT /v1/sets/loop", `{"rules":["loop"]}`, client.CodeInvalid, "includes itself"},
		{"PUT /v1/sets/a.b", `{"rules":[]}`, client.CodeInvalid, "name of a rule set"},
		{"PUT /v1/projects/web", `{"network":{"allow":["pipy"]}}`, client.CodeInvalid, "not a rule set"},
		{"PUT /v1/secrets/KEY", `{"value":"a\nb"}`, client.CodeInvalid, "line break"},
		{"PUT /v1/secrets/a%2Fb", `{"value":"v"}`, client.CodeInvalid, "variable"},
		{"POST /v1/tokens", `{"scope":"admin","project":"web"}`, client.CodeInvalid, "cannot be tied"},
		{"DELETE /v1/projects/web", "", client.CodeConflict, "in use by the sandbox box"},
		{"DELETE /v1/sets/pypi", "", client.CodeNotFound, "no stored set"},
		{"PUT /v1/sandboxes/box", "{}", client.CodeNotFound, "no such route"},
	} {
		if got := f.refused(c.code, root, c.route, c.body); !strings.Contains(got.Message, c.cause) {
			t.Errorf("%s %.80s: %q does not say %q", c.route, c.body, got.Message, c.cause)
		}
	}
}

func TestWritesHonourIfMatch(t *testing.T) {
	f, cases := withBox(t)
	root := f.token(admin, "")
	for _, c := range cases {
		reads := strings.HasPrefix(c.route, "GET") || slices.Contains([]string{"check", "attach", "drain"}, path.Base(c.route))
		noRevision := []string{"POST /v1/sandboxes", "POST /v1/tokens", "POST /v1/import", "DELETE /v1/nodes/{name}"}
		if !reads && !slices.Contains(noRevision, c.route) {
			f.refused(client.CodePreconditionFailed, root, c.filled(), c.body, "If-Match", `"999999"`)
		}
		f.call(root, c.filled(), c.body)
	}
	made := f.ok(root, "POST /v1/sandboxes", `{"name":"box"}`)
	tag := f.call(root, "GET /v1/sandboxes/box", "").header.Get("ETag")
	if tag != strconv.Quote(strconv.FormatInt(made.Revision, 10)) {
		t.Fatalf("ETag %s is not the revision %d", tag, made.Revision)
	}
	must(f.Merge(t.Context(), "box", client.Rules(`{"allow":["npm"]}`), client.IfMatch(made.Revision)))(t)
	f.refused(client.CodePreconditionFailed, root, "PATCH /v1/sandboxes/box", `{"network":{}}`, "If-Match", tag)
}

func TestABodyMayStartWithAByteOrderMark(t *testing.T) {
	f, _ := withBox(t)
	f.ok(f.token(operate, ""), "POST /v1/sandboxes/box/network", "\uFEFF{\r\n\"allow\": [\"pypi\"]\r\n}\r\n")
	if !f.passes("box", "pypi.org") {
		t.Error("the rule was lost")
	}
}
