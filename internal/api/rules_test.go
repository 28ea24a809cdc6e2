package api_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

func TestRecordGivesRulesBackAsWritten(t *testing.T) {
	f := newFixture(t)
	root := f.token(admin, "")
	f.ok(root, "POST /v1/sandboxes", `{"name":"box"}`)
	for _, c := range []struct{ body, written string }{
		{`{"network":{"allow":["Example.COM"]}}`, `{"allow":["Example.COM"]}`},
		{`{"network":"# a file\nallow: [example.com]"}`, `"# a file\nallow: [example.com]"`},
		{`{"network":{"egress":[{"domain":"example.com","action":"allow"}]},"image":"theirs"}`, `{"egress":[{"domain":"example.com","action":"allow"}]}`},
		{`{"network_rules":{"example.com":true}}`, ""},
		{`{"network":{"allowOut":["example.com"]},"allow_internet_access":false}`, ""},
		{`{"sandbox":{"network":{"allow":["example.com"]}}}`, ""},
	} {
		if c.written == "" {
			c.written = c.body
		}
		for _, route := range []string{"POST /v1/sandboxes", "PATCH /v1/sandboxes/box", "POST /v1/sandboxes/box/fork"} {
			name := f.ok(root, route, c.body).Name
			for _, name := range []string{name, f.ok(root, "POST /v1/sandboxes/"+name+"/fork", "{}").Name} {
				if got := must(f.Sandbox(t.Context(), name))(t).Network; string(got) != c.written {
					t.Errorf("%s %s gives back %s", route, c.body, got)
				}
				if !f.passes(name, "example.com") || f.passes(name, "example.org") {
					t.Errorf("%s %s has the wrong effect", route, c.body)
				}
			}
		}
	}
}

func TestMergeOfSwitches(t *testing.T) {
	f := newFixture(t)
	root := f.token(admin, "")
	f.ok(root, "POST /v1/sandboxes", `{"name":"box","network_rules":{"pypi":true}}`)
	for _, c := range []struct {
		change, written string
		passes          bool
	}{
		{`{"github":true}`, `{"network_rules":{"github":true,"pypi":true}}`, true},
		{`{"github":false}`, `{"network_rules":{"github":false,"pypi":true}}`, false},
		{`{"network_rules":{"github":true}}`, `{"network_rules":{"github":true,"pypi":true}}`, true},
		{`{"GitHub":false}`, "", false},
	} {
		box := f.ok(root, "POST /v1/sandboxes/box/network", c.change)
		if f.passes("box", "github.com") != c.passes || !f.passes("box", "pypi.org") || c.written != "" && string(box.Network) != c.written {
			t.Errorf("after %s: %s, in effect %v", c.change, box.Network, box.Effective)
		}
	}
}

func TestNetworkDefaultsCanBeSentBack(t *testing.T) {
	f := newFixture(t)
	root := f.token(admin, "")
	if rules := must(f.EgressDefaults(t.Context()))(t).Egress; len(rules) != 56 {
		t.Errorf("broad has %d rules, want 56", len(rules))
	}
	f.ok(root, "POST /v1/sandboxes", `{"name":"box","network":`+f.call(root, "GET /v1/network/defaults", "").body+`}`)
	if !f.passes("box", "api.github.com") || f.passes("box", "example.com") {
		t.Error("the defaults do not work as rules")
	}
}

func TestConcurrentMergesAreAllKept(t *testing.T) {
	f, _ := withBox(t)
	var hosts []string
	var wg sync.WaitGroup
	for i := range 20 {
		host := lab.Unique("host") + ".example"
		hosts = append(hosts, host)
		wg.Go(func() {
			var err error
			if rules := client.Rules(`{"allow":["` + host + `"]}`); i%2 == 0 {
				_, err = f.Merge(t.Context(), "box", rules)
			} else {
				_, err = f.MergeProject(t.Context(), "web", rules)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for _, host := range hosts {
		if !f.passes("box", host) {
			t.Errorf("%s was lost", host)
		}
	}
}

func TestASandboxCannotHoldUpItsProject(t *testing.T) {
	f := newFixture(t)
	root := f.token(admin, "")
	f.ok(root, "PUT /v1/projects/web", `{"network":{"allow":["a.example.com","*.example.com","b.example.org"]}}`)
	f.ok(root, "POST /v1/sandboxes", `{"name":"box","project":"web","network":{"without":["a.example.com"]}}`)
	// The without removes nothing from now on, which would be an error in a new policy.
	f.ok(root, "PUT /v1/projects/web", `{"network":{"allow":["*.example.com"]}}`)
	box := f.ok(root, "POST /v1/sandboxes/box/network", `{"allow":["pypi"]}`)
	if box.State != client.StateRunning || f.passes("box", "b.example.org") || !f.passes("box", "c.example.com") {
		t.Errorf("the sandbox did not follow its project: %+v", box)
	}
}

func TestRulesThatNoLongerCompileFailClosed(t *testing.T) {
	f := newFixture(t)
	root := f.token(admin, "")
	f.ok(root, "PUT /v1/sets/corp", `{"rules":["git.example.com:22"]}`)
	f.ok(root, "POST /v1/sandboxes", `{"name":"box","network":{"allow":["corp:22"]}}`)
	f.refused(client.CodeConflict, root, "DELETE /v1/sets/corp", "")
	f.ok(root, "PUT /v1/sets/corp", `{"rules":["git.example.com:443"]}`)
	if box := f.ok(root, "GET /v1/sandboxes/box", ""); box.State != client.StateOffline || box.Error == "" || f.passes("box", "git.example.com:22") {
		t.Errorf("the sandbox kept rules that are gone: %+v", box)
	}
	f.ok(root, "PUT /v1/sets/corp", `{"rules":["git.example.com:22"]}`)
	if !f.passes("box", "git.example.com:22") {
		t.Error("the sandbox did not come back")
	}
}

func TestSecretsAreWriteOnlyAndKeptWhileInUse(t *testing.T) {
	const value, rules = "sk-0123456789-value", `{"network":{"secrets":[{"env":"KEY","hosts":["example.com"]}]}}`
	f, cases := withBox(t)
	root := f.token(admin, "")
	must(f.SetSecret(t.Context(), "KEY", value))(t)
	for _, user := range []string{"PUT /v1/projects/other", "PATCH /v1/sandboxes/box"} {
		f.ok(root, user, rules)
		f.refused(client.CodeConflict, root, "DELETE /v1/secrets/KEY", "")
		for _, c := range cases {
			if strings.HasPrefix(c.route, "GET") && strings.Contains(f.call(root, c.filled(), "").body, value) {
				t.Errorf("%s shows the value", c.route)
			}
		}
		for _, entry := range must(f.records.List(t.Context(), ""))(t) {
			if strings.Contains(string(entry.Value), value) {
				t.Errorf("%s holds the value in the clear", entry.Key)
			}
		}
		f.ok(root, user, `{"network":{}}`)
	}
	if a := f.call(root, "PUT /v1/secrets/KEY", `{"value":"`+value+`","typo":1}`); strings.Contains(a.body, value) {
		t.Errorf("an error repeats the value: %s", a.body)
	}
	lab.Must(t, f.RemoveSecret(t.Context(), "KEY"))
}

func TestDryRunMakesNothing(t *testing.T) {
	f := newFixture(t)
	must(f.SetSecret(t.Context(), "KEY", "value"))(t)
	request := client.CreateRequest{Name: "box", DryRun: true}
	request.Network = client.Rules(`{"secrets":[{"env":"KEY","hosts":["example.com"]}]}`)
	before := f.dump()
	planned := must(f.Create(t.Context(), request))(t)
	if f.dump() != before {
		t.Error("a dry run changed the node")
	}
	request.DryRun, request.Env = false, planned.Env
	if made := must(f.Create(t.Context(), request))(t); made.Env["KEY"] == "" || made.Env["KEY"] != planned.Env["KEY"] {
		t.Errorf("placeholders %v, planned %v", made.Env, planned.Env)
	}
}
