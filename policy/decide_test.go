package policy_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/postern-sh/postern/policy"
)

func TestVerdictSaysHowToCarryTheTraffic(t *testing.T) {
	p := sandbox(t, `
allow: ["*", github, 198.51.100.0/24, {host: "api.test:8080", requests: ["GET /**"]}]
secrets: [{env: KEY, hosts: [key.test]}]`)
	for _, c := range []struct {
		name    policy.Name
		addr    string
		port    uint16
		by      policy.Match
		inspect bool
	}{
		{"other.test", "203.0.113.1", 443, policy.ByStar, false},
		{"other.test", "198.51.100.7", 443, policy.ByAddress, false},
		{"", "::ffff:198.51.100.7", 22, policy.ByAddress, false},
		{"github.com", "198.51.100.7", 443, policy.ByName, true},
		{"gist.github.com", "203.0.113.1", 443, policy.ByStar, true},
		{"gist.github.com", "203.0.113.1", 22, policy.ByStar, false},
		{"raw.githubusercontent.com", "203.0.113.1", 443, policy.ByName, false},
		{"api.test", "203.0.113.1", 8080, policy.ByName, true},
		{"api.test", "203.0.113.1", 443, policy.ByStar, false},
		{"key.test", "203.0.113.1", 443, policy.ByStar, true},
		{"key.test", "203.0.113.1", 80, policy.ByStar, false},
	} {
		v := p.Decide(policy.Conn{Name: c.name, Addr: netip.MustParseAddr(c.addr), Port: c.port})
		if !v.Allowed || v.By != c.by || v.Inspect != c.inspect || p.Guards(c.name, c.port) != c.inspect {
			t.Errorf("%+v: got %+v", c, v)
		}
	}
	if !p.Guards("github.com", 22) {
		t.Error("a read-only host is not guarded on every port")
	}
}

func TestFloor(t *testing.T) {
	p := sandbox(t, `{allow: ["*", 169.254.0.0/16, 100.64.0.0/10], mode: audit}`)
	for _, a := range []string{"169.254.169.254", "169.254.170.2", "169.254.170.23", "100.100.100.200", "168.63.129.16", "[fd00:ec2::254]", "[::ffff:169.254.169.254]", "metadata"} {
		expect(t, p, a+":80", "metadata")
	}
	expect(t, p, "[::1]:80", "node", "0.1.2.3:80", "node", "localhost:80", "node", "192.0.0.1:80", "private")
	for _, c := range []policy.Conn{{Addr: netip.MustParseAddr("64:ff9b::a00:1")}, {Addr: netip.MustParseAddr("198.51.100.7"), Node: true}} {
		if p.Decide(c).Allowed || p.KeepsAddress("a.test", c.Addr, c.Node) {
			t.Errorf("%+v passes", c)
		}
	}
}

func TestModes(t *testing.T) {
	const rules = "allow: [a.test]\ndeny: [bad.test]\nread_only: [ro.test]\nmode: "
	audit, ask := sandbox(t, rules+"audit"), sandbox(t, rules+"ask")
	for c, unlisted := range map[policy.Conn]bool{
		{Name: "b.test", Port: 443}: true, {Name: "a.test", Port: 22}: true,
		{Name: "bad.test", Port: 443}: false, {Addr: netip.MustParseAddr("10.0.0.1"), Port: 80}: false,
	} {
		passed, held := audit.Decide(c), ask.Decide(c)
		if passed.Allowed != unlisted || held.Ask != unlisted || held.Allowed || passed.Reason != held.Reason {
			t.Errorf("%+v: audit gives %+v, and ask %+v", c, passed, held)
		}
	}
	expect(t, audit, "ro.test:22", "read-only", "PUT https://ro.test/", "read-only")
	if !audit.DecideName("b.test").Allowed || !ask.DecideName("b.test").Ask {
		t.Error("the mode does not hold for names")
	}
}

func TestOfflineOverridesEveryLayer(t *testing.T) {
	p := compile(t, policy.Layers{
		Node:    config(t, `default_rules: ["*"]`),
		Sandbox: spec(t, `{mode: audit, host_ports: [80], secrets: [{env: K, hosts: [a.test]}]}`),
		Offline: true,
	})
	if check(t, p, "a.test").Allowed || check(t, p, "dns:a.test").Allowed || p.HostPorts() != nil || p.SecretsFor("a.test", "/") != nil {
		t.Error("an offline sandbox reaches something")
	}
	if len(p.Secrets()) != 1 {
		t.Error("the secret's variable would keep its value")
	}
}

func TestNamesServer(t *testing.T) {
	p := sandbox(t, `{allow: ["*:53", 198.51.100.1:53/udp, 198.51.100.2, 198.51.100.3:1-1024, 198.51.100.4:53], deny: [198.51.100.4]}`)
	for a, want := range map[string]bool{"198.51.100.1": true, "198.51.100.2": false, "198.51.100.3": false, "198.51.100.4": false, "198.51.100.5": false} {
		if addr := netip.MustParseAddr(a); p.NamesServer(addr, policy.UDP) != want || p.NamesServer(addr, policy.TCP) {
			t.Errorf("%s: want %v on UDP alone", a, want)
		}
	}
}

func TestLayers(t *testing.T) {
	l := policy.Layers{
		Node:    config(t, `{rule_sets: {pypi: [pypi.corp.test]}, default_rules: [a.test, "b.test:80,443/tcp", c.test]}`),
		Project: spec(t, `{allow: [dev:443], without: [a.test, gone.test], read_only: [crates], host_ports: ["80:1", 2], mode: ask}`),
		Sandbox: spec(t, `{allow: [gone.test], without: [b.test, maven], writable: [github, crates], host_ports: ["80:3"]}`),
	}
	p := compile(t, l)
	expect(t, p, "a.test", "no-rule", "b.test", "no-rule", "c.test", "allowed", "gone.test", "allowed", "repo1.maven.org", "no-rule",
		"pypi.corp.test", "allowed", "pypi.org", "no-rule", "PUT https://github.com/", "allowed", "PUT https://crates.io/", "read-only")
	if want := []policy.HostPort{{Inside: 2, Node: 2}, {Inside: 80, Node: 3}}; !slices.Equal(p.HostPorts(), want) || p.Mode() != policy.Ask {
		t.Errorf("got host ports %v in mode %s", p.HostPorts(), p.Mode())
	}
	if !p.UsesSet("pypi") || p.UsesSet("apt") {
		t.Error("UsesSet is wrong")
	}
	if p.Decide(policy.Conn{Name: "codeload.github.com", Port: 443}).Inspect {
		t.Error("a writable host's sibling is still inspected")
	}
}

func TestWritableLiftsPartOfAMark(t *testing.T) {
	expect(t, sandbox(t, `{allow: [npm], writable: [mine.npmjs.org]}`), "PUT https://mine.npmjs.org/", "allowed", "PUT https://other.npmjs.org/", "read-only")
}

func TestWithoutIsNoDeny(t *testing.T) {
	for _, text := range []string{
		`{allow: [.a.test], without: [x.a.test]}`, `{allow: [a.test], without: [a.test]}`, `{allow: ["*"], without: [pypi]}`,
		`{allow: ["*.*"], without: ["*.a.test"]}`, `{allow: [10.0.0.0/8], without: [10.1.0.0/16]}`,
	} {
		wantFault(t, load("", text), "policy.yaml:1: ", "still allowed", "deny ")
	}
	for _, text := range []string{
		`{allow: [pypi], without: ["*"]}`, `{allow: ["*"], without: [10.0.0.1]}`, `{allow: ["*"], without: [a.test], deny: [a.test]}`,
		`{allow: ["*"], without: [{host: a.test, optional: true}]}`,
	} {
		expect(t, sandbox(t, text), "pypi.org", "allowed")
	}
}

func TestSecretsFor(t *testing.T) {
	p := sandbox(t, `secrets: [{env: K, hosts: [a.test/repos/acme/, "*.b.test"], header: "Authorization: Bearer {}"}]`)
	for path, want := range map[string]int{"/repos/acme": 1, "/repos/acme/x": 1, "/repos/acmes": 0, "/repos/acme%2fx": 0, "/repos/acme/../x": 0, "/": 0} {
		if got := len(p.SecretsFor("a.test", path)); got != want {
			t.Errorf("%s: got %d secrets", path, got)
		}
	}
	if len(p.SecretsFor("x.b.test", "/")) != 1 || p.HasSecret("b.test") || p.HasSecret("x.a.test") {
		t.Error("a secret goes to the wrong hosts")
	}
	if name, value := p.Secrets()[0].HeaderFor("v"); name != "Authorization" || value != "Bearer v" {
		t.Errorf("got %s: %s", name, value)
	}
}

func TestHints(t *testing.T) {
	p := sandbox(t, `{allow: [github, a.test], deny: [bad.test]}`)
	for target, want := range map[string]string{
		"b.test": "--allow b.test", "dns:pypi.org": "--allow pypi", "pypi.org:22": "--allow pypi.org:22", "crates.io:80": "--allow crates.io",
		"huggingface.co": "--allow huggingface.co", "db:5432": "--allow db.:5432", "a.test:443/udp": "--allow a.test:443/udp", "a.test/icmp": "--allow 'a.test:*'",
		"10.0.0.1:22": "--allow 10.0.0.1:22", "github.com:22": "--allow github.com:22 --writable github.com",
		"bad.test": "", "PUT https://github.com/": "", "169.254.169.254:80": "", "a.test": "",
	} {
		if got := check(t, p, target).Hint; got != want {
			t.Errorf("%s: got %q, want %q", target, got, want)
		}
	}
}

func TestBuiltinSets(t *testing.T) {
	for name, want := range map[string]int{"dev": 18, "broad": 56} {
		if entries, err := (policy.Config{}).Expand(name); err != nil || len(entries) != want {
			t.Errorf("%s has %d rules, %v", name, len(entries), err)
		}
	}
	expect(t, sandbox(t, "allow: [apt]"), "HEAD http://mirror.debian.org/x", "allowed", "POST http://mirror.ubuntu.com/x", "request")
}

func TestWithoutLeavesALowerLayersOwnMark(t *testing.T) {
	l := policy.Layers{
		Node:    config(t, `default_rules: [{host: a.test, read_only: true}, {host: b.test, read_only: true}]`),
		Project: spec(t, `allow: [{host: c.test, read_only: true}, {host: d.test, read_only: true}, github]`),
		Sandbox: spec(t, `{without: [a.test, {host: b.test, default: true}, c.test, d.test, github], allow: [a.test, b.test, c.test, github.com]}`),
	}
	expect(t, compile(t, l),
		"GET https://a.test/", "allowed", "PUT https://a.test/", "read-only", "PUT https://b.test/", "read-only",
		"PUT https://c.test/", "read-only", "GET https://d.test/", "no-rule", "PUT https://github.com/", "allowed")
}
