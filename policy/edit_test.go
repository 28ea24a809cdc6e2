package policy_test

import (
	"slices"
	"testing"

	"github.com/postern-sh/postern/policy"
)

func TestMerge(t *testing.T) {
	for _, c := range [][3]string{
		{`allow: [a.test]`, `allow: ["A.test:80,443/tcp", b.test]`, `{"allow":["a.test","b.test"]}`},
		{`{deny: [a.test, .a.test], without: [a.test]}`, `allow: [a.test]`, `{"allow":["a.test"],"deny":[".a.test"]}`},
		{`allow: [a.test]`, `{allow: [{host: a.test, private: true}], mode: ask}`, `{"allow":["a.test",{"host":"a.test","private":true}],"mode":"ask"}`},
		{`allow: [a.test]`, `without: [a.test]`, `{"without":[{"host":"a.test","optional":true}]}`},
		{`host_ports: ["80:1", 2]`, `host_ports: ["80:3", 2]`, `{"host_ports":["80:3",2]}`},
		{`secrets: [{env: K, hosts: [a.test]}]`, `secrets: [{env: K, hosts: [b.test]}]`, `{"secrets":[{"env":"K","hosts":["b.test"]}]}`},
	} {
		before, change := spec(t, c[0]), spec(t, c[1])
		if got := before.Merge(change); asJSON(t, got) != c[2] || asJSON(t, got.Merge(change)) != c[2] {
			t.Errorf("%s with %s: got %s, and then %s", c[0], c[1], asJSON(t, got), asJSON(t, got.Merge(change)))
		}
		if asJSON(t, before) != asJSON(t, spec(t, c[0])) {
			t.Errorf("%s was changed", c[0])
		}
	}
}

func TestRevoke(t *testing.T) {
	l := policy.Layers{
		Project: spec(t, `{allow: [p.test], host_ports: [9]}`),
		Sandbox: spec(t, `{allow: [pypi, .a.test], deny: [b.test], writable: [c.test], host_ports: [1]}`),
	}
	got, err := l.Revoke(spec(t, `{allow: [.a.test, b.test, p.test, pypi.org], writable: [c.test], host_ports: [1]}`))
	if want := `{"allow":["pypi"],"without":[{"host":"p.test","optional":true},{"host":"pypi.org","optional":true}]}`; err != nil || asJSON(t, got) != want {
		t.Fatalf("got %s, %v", asJSON(t, got), err)
	}
	expect(t, compile(t, policy.Layers{Project: l.Project, Sandbox: got}), "p.test", "no-rule", "pypi.org", "no-rule", "files.pythonhosted.org", "allowed")

	for _, change := range []string{`allow: [x.a.test]`, `writable: [d.test]`, `host_ports: [9]`} {
		if _, err := l.Revoke(spec(t, change)); err == nil {
			t.Errorf("revoking %s does nothing, and says nothing", change)
		}
	}
}

func TestGrants(t *testing.T) {
	got := spec(t, `{allow: ["*", 0.0.0.0/0, pypi, 10.0.0.1:22, {host: a.test, private: true}], host_ports: [1], secrets: [{env: K, hosts: [b.test]}]}`).Grants()
	want := []string{"the host port 1", "the secret K for b.test", "private addresses for 10.0.0.1:22", "private addresses for a.test:80,443/tcp"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
