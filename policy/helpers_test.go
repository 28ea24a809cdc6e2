package policy_test

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/postern-sh/postern/policy"
)

func spec(t testing.TB, text string) policy.Spec {
	t.Helper()
	s, err := policy.ParseSpec("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func config(t testing.TB, text string) policy.Config {
	t.Helper()
	c, err := policy.ParseConfig("config.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func compile(t testing.TB, l policy.Layers) *policy.Policy {
	t.Helper()
	p, err := policy.Compile(l)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func sandbox(t testing.TB, text string) *policy.Policy {
	t.Helper()
	return compile(t, policy.Layers{Sandbox: spec(t, text)})
}

func check(t testing.TB, p *policy.Policy, target string) policy.Answer {
	t.Helper()
	answer, err := p.Check(target, netip.Addr{})
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

// expect takes pairs of a target and its reason.
func expect(t *testing.T, p *policy.Policy, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := check(t, p, pairs[i]); string(got.Reason) != pairs[i+1] {
			t.Errorf("%s: got %s, want %s", pairs[i], got.Reason, pairs[i+1])
		}
	}
}

func asJSON(t testing.TB, v any) string {
	t.Helper()
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
