package api_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

const (
	read    = client.ScopeRead
	operate = client.ScopeOperate
	admin   = client.ScopeAdmin
)

// A routeCase is a call that works on the sandbox box of the project web, in this order.
type routeCase struct {
	route, name, body string
	scope             client.Scope
	status            int
	// stranger is what a token of another project gets, if its scope would do. Empty is success.
	stranger client.Code
}

func routeCases(tokenID string) []routeCase {
	const hidden, rules = client.CodeNotFound, `{"allow":["pypi"]}`
	return []routeCase{
		{"GET /v1/node", "", "", read, 200, ""},
		{"GET /v1/ca", "", "", read, 200, ""},
		{"GET /v1/config", "", "", read, 200, ""},
		{"GET /v1/openapi.json", "", "", read, 200, ""},
		{"GET /v1/network/defaults", "", "", read, 200, ""},
		{"GET /metrics", "", "", read, 200, client.CodePermissionDenied},
		{"GET /v1/events", "", "", read, 200, ""},
		{"GET /v1/sandboxes", "", "", read, 200, ""},
		{"GET /v1/sandboxes/{name}", "box", "", read, 200, hidden},
		{"GET /v1/sandboxes/{name}/blocked", "box", "", read, 200, hidden},
		{"GET /v1/sandboxes/{name}/destinations", "box", "", read, 200, hidden},
		{"POST /v1/sandboxes/{name}/check", "box", `{"target":"pypi.org"}`, read, 200, hidden},
		{"POST /v1/sandboxes", "", `{"project":"web"}`, operate, 201, client.CodePermissionDenied},
		{"POST /v1/sandboxes/{name}/fork", "box", `{}`, operate, 201, hidden},
		{"PATCH /v1/sandboxes/{name}", "box", `{"network":` + rules + `}`, operate, 200, hidden},
		{"POST /v1/sandboxes/{name}/network", "box", rules, operate, 200, hidden},
		{"POST /v1/sandboxes/{name}/network/revoke", "box", rules, operate, 200, hidden},
		{"POST /v1/sandboxes/{name}/ports", "box", `{"port":80}`, operate, 200, hidden},
		{"DELETE /v1/sandboxes/{name}/ports/{port}", "box", "", operate, 204, hidden},
		// These two get as far as finding that this is no WebSocket, and no run.
		{"GET /v1/sandboxes/{name}/ports/{port}/connect", "box", "", operate, 400, hidden},
		{"POST /v1/sandboxes/{name}/attach", "box", "", operate, 409, hidden},
		{"POST /v1/sandboxes/{name}/drain", "box", "", operate, 200, hidden},
		{"DELETE /v1/sandboxes/{name}", "box", "", operate, 204, hidden},
		{"PUT /v1/defaults", "", `{"network":` + rules + `}`, admin, 200, ""},
		{"GET /v1/defaults", "", "", admin, 200, ""},
		{"PUT /v1/projects/{name}", "new", `{}`, admin, 200, ""},
		{"GET /v1/projects", "", "", admin, 200, ""},
		{"GET /v1/projects/{name}", "new", "", admin, 200, ""},
		{"POST /v1/projects/{name}/network", "new", rules, admin, 200, ""},
		{"POST /v1/projects/{name}/network/revoke", "new", rules, admin, 200, ""},
		{"DELETE /v1/projects/{name}", "new", "", admin, 204, ""},
		{"PUT /v1/sets/{name}", "new", `{"rules":["example.com"]}`, admin, 200, ""},
		{"GET /v1/sets", "", "", admin, 200, ""},
		{"GET /v1/sets/{name}", "new", "", admin, 200, ""},
		{"DELETE /v1/sets/{name}", "new", "", admin, 204, ""},
		{"PUT /v1/secrets/{name}", "KEY", `{"value":"v"}`, admin, 200, ""},
		{"GET /v1/secrets", "", "", admin, 200, ""},
		{"DELETE /v1/secrets/{name}", "KEY", "", admin, 204, ""},
		{"GET /v1/nodes", "", "", admin, 200, ""},
		{"DELETE /v1/nodes/{name}", "other", "", admin, 404, ""},
		{"GET /v1/export", "", "", admin, 200, ""},
		{"POST /v1/import", "", `{"export":{"postern_export":1,"records":{}}}`, admin, 200, ""},
		{"POST /v1/tokens", "", `{"scope":"admin"}`, admin, 201, ""},
		{"GET /v1/tokens", "", "", admin, 200, ""},
		{"DELETE /v1/tokens/{name}", tokenID, "", admin, 204, ""},
	}
}

func (c routeCase) filled() string {
	return strings.NewReplacer("{name}", c.name, "{port}", "80").Replace(c.route)
}

// withBox returns a fixture on which routeCases work.
func withBox(t *testing.T) (*fixture, []routeCase) {
	f := newFixture(t)
	must(f.Create(t.Context(), client.CreateRequest{Name: "box", Project: "web"}))(t)
	f.events.Record(event.Event{Sandbox: "box", Project: "web", Stage: event.DNS, Host: "example.com", Reason: "no-rule"})
	return f, routeCases(must(f.CreateToken(t.Context(), client.TokenRequest{Scope: read}))(t).ID)
}

func TestTheTableHasEveryRoute(t *testing.T) {
	var document struct {
		Paths map[string]map[string]struct{ Security []map[string][]client.Scope }
	}
	lab.Must(t, json.Unmarshal(must(json.Marshal(api.OpenAPI()))(t), &document))
	for path, operations := range document.Paths {
		for method, op := range operations {
			route, scope := strings.ToUpper(method)+" "+path, op.Security[0]["token"][0]
			if !slices.ContainsFunc(routeCases(""), func(c routeCase) bool { return c.route == route && c.scope == scope }) {
				t.Errorf("routeCases lacks %s with the scope %s", route, scope)
			}
		}
	}
}

func TestEveryRouteWithEveryKindOfToken(t *testing.T) {
	scopes := []client.Scope{read, operate, admin}
	for _, holder := range []client.TokenRequest{
		{Scope: read}, {Scope: operate}, {Scope: admin},
		{Scope: read, Project: "web"}, {Scope: operate, Project: "web"},
		{Scope: read, Project: "other"}, {Scope: operate, Project: "other"},
	} {
		t.Run(string(holder.Scope)+" "+holder.Project, func(t *testing.T) {
			f, cases := withBox(t)
			token := f.token(holder.Scope, holder.Project)
			for _, c := range cases {
				switch {
				case slices.Index(scopes, holder.Scope) < slices.Index(scopes, c.scope):
					f.refused(client.CodePermissionDenied, token, c.filled(), c.body)
				case c.stranger != "" && (holder.Project == "other" || holder.Project != "" && c.route == "GET /metrics"):
					f.refused(c.stranger, token, c.filled(), c.body)
				default:
					a := f.call(token, c.filled(), c.body)
					if a.status != c.status {
						t.Errorf("%s: %d %s, want %d", c.route, a.status, a.body, c.status)
					}
					listing := c.route == "GET /v1/sandboxes" || c.route == "GET /v1/events"
					if listing && strings.Contains(a.body, `"box"`) == (holder.Project == "other") {
						t.Errorf("%s shows the wrong sandboxes: %s", c.route, a.body)
					}
				}
			}
		})
	}
}

func TestEveryRouteWithoutAValidToken(t *testing.T) {
	f, cases := withBox(t)
	revoked, valid := must(f.CreateToken(t.Context(), client.TokenRequest{Scope: admin}))(t), f.token(admin, "")
	f.ok(revoked.Token, "GET /v1/tokens", "")
	lab.Must(t, f.RemoveToken(t.Context(), revoked.ID))
	for _, token := range []string{"", "guess", valid[:len(valid)-1], revoked.Token} {
		for _, c := range cases {
			f.refused(client.CodeUnauthenticated, token, c.filled(), c.body)
		}
	}
	if a := f.call("", "GET /healthz", ""); a.status != http.StatusOK {
		t.Errorf("/healthz: %d", a.status)
	}
	for _, entry := range must(f.records.List(t.Context(), ""))(t) {
		if secret := valid[strings.LastIndexByte(valid, '_')+1:]; strings.Contains(string(entry.Value), secret) {
			t.Errorf("%s holds a token in the clear", entry.Key)
		}
	}
}

func TestOnlyAdminGrants(t *testing.T) {
	f := newFixture(t)
	must(f.SetSecret(t.Context(), "KEY", "value"))(t)
	operator, root := f.token(operate, "web"), f.token(admin, "")
	f.ok(operator, "POST /v1/sandboxes", `{"name":"box"}`)
	for _, rules := range []string{
		`{"host_ports":[5432]}`,
		`{"allow":["10.0.0.0/8"]}`,
		`{"allow":[{"host":"db.corp.example","private":true}]}`,
		`{"secrets":[{"env":"KEY","hosts":["example.com"]}]}`,
		`"allow: [192.168.1.1:22]"`,
		`{"network_rules":{"10.1.2.3":true}}`,
		`{"sandbox":{"network":{"allow":["db.corp.example"]}}}`,
	} {
		given := `{"network":` + rules + `}`
		f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes", given)
		f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes/box/fork", given)
		f.refused(client.CodePermissionDenied, operator, "PATCH /v1/sandboxes/box", given)
		f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes/box/network", rules)

		f.ok(root, "PATCH /v1/sandboxes/box", given)
		f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes/box/fork", `{}`)
		f.ok(operator, "POST /v1/sandboxes/box/network", `{"allow":["pypi"]}`) // what admin gave may stay
		f.ok(operator, "PATCH /v1/sandboxes/box", `{"network":{}}`)
	}
	f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes", `{"netns":"/run/netns/none"}`)
	f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes", `{"env":{"KEY":"0123456789abcdef"}}`)
	f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes/box/ports", `{"host_port":80,"port":80}`)

	f.ok(root, "PATCH /v1/sandboxes/box", `{"network":{"allow":["10.0.0.0/8"],"deny":["10.0.0.5"]}}`)
	f.refused(client.CodePermissionDenied, operator, "POST /v1/sandboxes/box/network/revoke", `{"allow":["10.0.0.5"]}`)

	const secret = `{"network":{"secrets":[{"env":"KEY","hosts":["example.com"]}]`
	for _, mark := range []string{`"read_only":["example.com"]`, `"allow":[{"host":"example.com","read_only":true}]`} {
		f.ok(root, "PATCH /v1/sandboxes/box", secret+","+mark+"}}")
		f.refused(client.CodePermissionDenied, operator, "PATCH /v1/sandboxes/box", secret+`}}`)
		f.call(operator, "POST /v1/sandboxes/box/network", `{"writable":["example.com"]}`)
		f.call(operator, "POST /v1/sandboxes/box/network", `{"allow":["example.com"],"without":["example.com"]}`)
		f.call(operator, "POST /v1/sandboxes/box/network/revoke", `{"allow":["example.com"]}`)
		if f.passes("box", "POST https://example.com/") {
			t.Errorf("with %s, a token made the secret's host writable", mark)
		}
	}
}

func TestGrantsComeThroughProjectsAndSets(t *testing.T) {
	f := newFixture(t)
	must(f.SetSecret(t.Context(), "KEY", "value"))(t)
	must(f.SetProject(t.Context(), "web", client.Rules(`{"secrets":[{"env":"KEY","hosts":["example.com"]}],"host_ports":[5432]}`)))(t)
	must(f.PutSet(t.Context(), "corp", client.Rules(`["10.0.0.0/8"]`)))(t)
	box := f.ok(f.token(operate, "web"), "POST /v1/sandboxes", `{"name":"box","network":{"allow":["corp"]}}`)
	if box.Env["KEY"] == "" || !f.passes("box", "10.1.2.3:22") {
		t.Errorf("the sandbox lacks its project's secret or the set's network: %+v", box)
	}
}

func TestATiedTokenCannotJoinAnotherProjectsGroup(t *testing.T) {
	f := newFixture(t)
	web, other := f.token(operate, "web"), f.token(operate, "other")
	f.ok(web, "POST /v1/sandboxes", `{"name":"agent","group":"task"}`)
	f.ok(web, "POST /v1/sandboxes", `{"name":"db","group":"task"}`)
	f.ok(other, "POST /v1/sandboxes", `{"name":"outsider"}`)
	f.refused(client.CodePermissionDenied, other, "POST /v1/sandboxes", `{"group":"task"}`)
	f.refused(client.CodePermissionDenied, other, "POST /v1/sandboxes/outsider/fork", `{"group":"Task"}`)
	for _, name := range []string{"agent", "db"} {
		lab.Must(t, f.Remove(t.Context(), name))
	}
	f.ok(other, "POST /v1/sandboxes", `{"group":"task"}`) // the group went with its last sandbox
}

func TestAGroupSpansProjectsOnlyIfNoTiedTokenMadeAMember(t *testing.T) {
	f := newFixture(t)
	root, web := f.token(admin, ""), f.token(operate, "web")
	const linked = `{"project":"other","group":"task"}`
	f.ok(root, "POST /v1/sandboxes", `{"name":"agent","project":"web","group":"task"}`)
	f.ok(web, "POST /v1/sandboxes/agent/fork", `{"name":"late","group":"task"}`)
	f.refused(client.CodeConflict, root, "POST /v1/sandboxes", linked)
	f.refused(client.CodeConflict, root, "POST /v1/sandboxes", `{"group":"task"}`)
	f.ok(root, "POST /v1/sandboxes", `{"project":"web","group":"task"}`)
	lab.Must(t, f.Remove(t.Context(), "late"))
	f.ok(root, "POST /v1/sandboxes", linked)
	f.ok(f.token(operate, ""), "POST /v1/sandboxes", linked)
	f.refused(client.CodePermissionDenied, web, "POST /v1/sandboxes", `{"group":"task"}`)
}

func TestRevokingATokenEndsItsStreams(t *testing.T) {
	f, _ := withBox(t)
	token := must(f.CreateToken(t.Context(), client.TokenRequest{Scope: read}))(t)
	holder := must(client.New(f.url, client.Options{Token: token.Token + "\n"}))(t)
	seen := 0
	for _, err := range holder.Follow(t.Context(), client.EventQuery{}) {
		if seen++; err == nil {
			lab.Must(t, f.RemoveToken(t.Context(), token.ID))
		}
	}
	if seen != 2 {
		t.Errorf("the stream gave %d items, want the event and then its end", seen)
	}
}
