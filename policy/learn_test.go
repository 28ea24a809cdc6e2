package policy_test

import (
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern-sh/postern/policy"
)

func connected(name policy.Name, port uint16) policy.Seen {
	return policy.Seen{Conn: policy.Conn{Name: name, Port: port}}
}

// requested returns what a learning sandbox records for a request.
func requested(t *testing.T, method, link string) policy.Seen {
	t.Helper()
	r, err := policy.NewRequest(method, link)
	if err != nil {
		t.Fatal(err)
	}
	v := compile(t, policy.Layers{Learn: true}).DecideRequest(r)
	if !v.Allowed || r.TLS && !v.Inspect {
		t.Fatalf("a learning sandbox does not see %s: %+v", link, v)
	}
	return policy.Seen{Conn: r.Conn, Method: method, Path: r.Path, Wrote: v.Reason == policy.ReasonReadOnly}
}

func TestLearn(t *testing.T) {
	clone := requested(t, "POST", "https://github.com/a/b.git/git-upload-pack")
	over := func(proto policy.Proto, s policy.Seen) policy.Seen { s.Proto = proto; return s }
	for name, c := range map[string]struct {
		base string
		seen []policy.Seen
		want string
	}{
		"nothing":           {"", nil, `{}`},
		"clone and install": {"", []policy.Seen{connected("github.com", 0), connected("github.com", 443), clone, connected("pypi.org", 443)}, `{"allow":["pypi:443","github:443"]}`},
		"a push":            {"", []policy.Seen{clone, requested(t, "GET", "https://github.com/a/b.git/info/refs?service=git-receive-pack")}, `{"allow":["github.com:443"]}`},
		"ssh":               {"", []policy.Seen{clone, connected("github.com", 22)}, `{"allow":["github.com:22,443/tcp"]}`},
		"unseen requests":   {"", []policy.Seen{connected("github.com", 443)}, `{"allow":["github.com:443"]}`},
		"apt":               {"", []policy.Seen{requested(t, "GET", "http://mirror.debian.org/x")}, `{"allow":["apt:80"]}`},
		"more than apt":     {"", []policy.Seen{requested(t, "POST", "http://bugs.debian.org/x")}, `{"allow":["bugs.debian.org:80"]}`},
		"both web ports":    {"", []policy.Seen{connected("b.test", 443), connected("b.test", 80), connected("a.test", 443)}, `{"allow":["a.test:443","b.test"]}`},
		"QUIC beside TCP":   {"", []policy.Seen{connected("a.test", 443), over(policy.UDP, connected("a.test", 443))}, `{"allow":["a.test:443"]}`},
		"an address":        {"", []policy.Seen{{Conn: policy.Conn{Addr: netip.MustParseAddr("198.51.100.7"), Port: 123, Proto: policy.UDP}}}, `{"allow":["198.51.100.7:123/udp"]}`},
		"a wide base":       {`{allow: ["*", npm, x.test], deny: [bad.test], mode: audit}`, []policy.Seen{connected("a.test", 443), connected("x.test", 80)}, `{"allow":["x.test","a.test:443"],"deny":["bad.test"]}`},
		"a secret's host":   {`secrets: [{env: K, hosts: [a.test]}]`, []policy.Seen{connected("a.test", 443)}, `{"secrets":[{"env":"K","hosts":["a.test"]}]}`},
	} {
		got, err := policy.Learn(policy.Layers{Sandbox: spec(t, c.base), Learn: true}, c.seen)
		if err != nil || asJSON(t, got) != c.want {
			t.Errorf("%s: got %s, %v; want %s", name, asJSON(t, got), err, c.want)
		}
	}
}

func TestLearnSaysWhereItIsWiderThanTheJob(t *testing.T) {
	got, err := policy.Learn(policy.Layers{}, []policy.Seen{connected("a.test", 0), {Conn: policy.Conn{Name: "b.test", Proto: policy.ICMP}}})
	file := string(got.YAML())
	if err != nil || !strings.Contains(file, "# a.test was only looked up") || !strings.Contains(file, "# b.test was pinged") {
		t.Fatalf("got %v:\n%s", err, file)
	}
	expect(t, sandbox(t, file), "dns:a.test", "allowed", "b.test/icmp", "allowed")
}

func TestLearnedPolicyPassesTheJobAndNoOtherHost(t *testing.T) {
	names := []policy.Name{"a.test", "b.a.test", "db", "pypi.org", "github.com", "codeload.github.com", "mirror.debian.org"}
	rapid.Check(t, func(rt *rapid.T) {
		seen := rapid.SliceOf(rapid.Custom(func(rt *rapid.T) policy.Seen {
			s := connected(pick(rt, names...), pick[uint16](rt, 22, 80, 443, 444))
			if s.Proto = pick(rt, policy.TCP, policy.TCP, policy.TCP, policy.UDP, policy.ICMP); s.Proto == policy.UDP {
				s.Port = 123
			} else if s.Proto == policy.TCP && s.Port == 443 {
				s.Method, s.Path = pick(rt, "GET", "GET", "PUT"), "/"
			}
			return s
		})).Draw(rt, "seen")
		learned, err := policy.Learn(policy.Layers{}, seen)
		if err != nil {
			rt.Fatal(err)
		}
		p := sandbox(t, string(learned.YAML()))
		for _, s := range seen {
			v := p.DecideRequest(policy.Request{Conn: s.Conn, TLS: s.Port == 443, Method: s.Method, Path: s.Path})
			if !v.Allowed {
				rt.Fatalf("%+v gets %s under\n%s", s, v.Reason, learned.YAML())
			}
		}
		expect(t, p, "dns:c.a.test", "no-rule", "198.51.100.7:443", "no-rule")
	})
}
