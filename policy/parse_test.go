package policy_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/policy"
)

// load returns the first fault of a config and a policy, with its hint.
func load(configText, policyText string) string {
	c, err := policy.ParseConfig("config.yaml", []byte(configText))
	var s policy.Spec
	if err == nil {
		s, err = policy.ParseSpec("policy.yaml", []byte(policyText))
	}
	if err == nil {
		_, err = policy.Compile(policy.Layers{Node: c, Sandbox: s})
	}
	if e, ok := errors.AsType[*policy.Error](err); ok {
		return e.Error() + " | " + e.Hint
	}
	return fmt.Sprint("not a policy.Error: ", err)
}

func wantFault(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("got %.300q, want it to hold %q", got, part)
		}
	}
}

func TestBadRulesNameTheirPlaceAndTheCure(t *testing.T) {
	for entry, want := range map[string][]string{
		`https://pypi.org/simple`:         {"is a URL", "write pypi.org, or the rule set pypi"},
		`a.test/path`:                     {"has a path", "requests"},
		`a.test:443/path`:                 {"/tcp or /udp"},
		`a.test/icmp`:                     {"ping"},
		`ex*.com`:                         {"wildcard", "*.example.com"},
		`*.a.test`:                        {"not valid YAML", "in quotes"},
		`*`:                               {"not valid YAML", "in quotes"},
		`!pypi`:                           {"tag", "without"},
		`"!pypi"`:                         {"without"},
		`pipy`:                            {"not a rule set", "did you mean pypi?", "pipy."},
		`localhost:3000`:                  {"--host-port"},
		`app.localhost`:                   {"the node itself"},
		`127.0.0.0/24`:                    {"the node itself", "--host-port"},
		`metadata.`:                       {"metadata service"},
		`a.test:0`:                        {"1 to 65535"},
		`a.test:+80`:                      {"1 to 65535"},
		`a.test:90-80`:                    {"write 80-90"},
		`"[2001:db8::1]:443"`:             {"IPv6"},
		`10.0.0.1/8`:                      {"write 10.0.0.0/8"},
		`010.0.0.1`:                       {"neither a name nor"},
		`443`:                             {"is a port", "in quotes"},
		`a.test, b.test`:                  {"not one rule"},
		`a.test: 443`:                     {"no space after the colon"},
		`pypi:22`:                         {"leaves nothing"},
		`""`:                              {"empty"},
		`{host: a.test, privat: y}`:       {"did you mean private?"},
		`{host: .a.test, private: true}`:  {"not an exact name"},
		`{host: a.test, private: maybe}`:  {"true or false"},
		`{host: a.test, requests: []}`:    {"empty list"},
		`{host: a.test, requests: }`:      {"empty list"},
		`{host: a.test, requests: [/v1]}`: {"GET /v1/**"},
		`{host: a.test, requests: ["GET /*.json"]}`: {"misplaced wildcard"},
		`{host: a.test, requests: ["GET /**/a"]}`:   {"misplaced wildcard"},
		`{host: a.test, requests: ["GET /a?b"]}`:    {"query"},
		`{host: 10.0.0.1, requests: ["GET /"]}`:     {"only names"},
	} {
		wantFault(t, load("", "allow:\n  - ok.test\n  - "+entry+"\n"), append(want, "policy.yaml:3: ")...)
	}
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"alow: [a.test]":                                           "did you mean allow?",
		"deny: [a.test]\nDeny: [b.test]":                           "policy.yaml:2: the key \"Deny\" is given twice",
		"allow: [a.test]\n---\ndeny: [a.test]":                     "more than one document",
		"- a.test":                                                 "under a key",
		"allow:\n\t- a.test":                                       "not tabs",
		"mode: strict":                                             "enforce, ask or audit",
		"```yaml\nallow: []\n```":                                  "remove the ```",
		"// ours\n{\n\"allow\": []}":                               "starts with #",
		"deny: []\nallow:\u00a0[]\n":                               "no-break space",
		"deny: [a.test/tcp]":                                       "a deny covers them all",
		"read_only: [10.0.0.1]":                                    "only names",
		"writable: [a.test:443]":                                   "write a.test",
		"host_ports: [0]":                                          "1 to 65535",
		"host_ports: ['80:1', '80:2']":                             "both appear inside on port 80",
		"<<: {deny: [a.test]}":                                     "merge keys",
		"secrets: [{env: K}]":                                      "has no hosts",
		"secrets: [{env: K, hosts: ['*']}]":                        "not a host name",
		"secrets: [{env: K, hosts: [a.test:80]}]":                  "443 only",
		"secrets: [{env: K, hosts: [a.test], header: 'Host: {}'}]": "header",
		"secrets: [{env: K, hosts: [a.test], header: \"A: {}\\nB: c\"}]": "header",
	} {
		wantFault(t, load("", text), "policy.yaml", want)
	}
	for text, want := range map[string]string{
		"rule_sets: {a: [b], b: [a]}":     "includes itself",
		"rule_sets: {unused: [nothing]}":  "not a rule set",
		"rule_sets: {a.b: [a.test]}":      "name of a rule set",
		"upstream_dns: [dns.test]":        "address of a DNS server",
		"default_rules: [169.254.170.23]": "metadata",
	} {
		wantFault(t, load(text, ""), "config.yaml:1: ", want)
	}
}

func TestErrorsDoNotRepeatCredentials(t *testing.T) {
	for _, text := range []string{
		"allow: ['https://me:hunter2@a.test']", "secrets: [{env: K, hosts: [hunter2]}]", "secrets: [{env: K=hunter2, hosts: [a.test]}]",
		"secrets: [{env: K, hosts: [a.test], header: 'Authorization: hunter2'}]", "secrets: [{env: K, value: hunter2}]", "secrets: [hunter2]",
	} {
		if got := load("", text); strings.Contains(got, "hunter2") || !strings.HasPrefix(got, "policy.yaml:1:") {
			t.Errorf("%s: %s", text, got)
		}
	}
}

func TestEmptyPoliciesAllowNothing(t *testing.T) {
	for _, text := range []string{"", "\n\n", "# nothing\n", "---\n", "{}", "null", "allow:\n", "\ufeff"} {
		expect(t, sandbox(t, text), "a.test", "no-rule", "198.51.100.7:443", "no-rule")
	}
}

func TestSpellingsOfOneFile(t *testing.T) {
	const want = `{"allow":["pypi","a.test:22,443/tcp","10.0.0.0/8"],"mode":"ask"}`
	for _, text := range []string{
		"\ufeff\r\nAllow:\r\n\r\n  - PyPI\r\n  - ' A.Test.:443, 22/TCP '\r\n  - 10.0.0.0/8 # ours\r\nMODE: Ask\r\n---\r\n",
		"{\n\t\"allow\": [\n\t\t\"pypi\",\n\t\t\"a.test:22,443/tcp\",\n\t\t\"10.0.0.0\\/8\"\n\t],\n\t\"mode\": \"ask\"\n}",
	} {
		if got := asJSON(t, spec(t, text)); got != want {
			t.Errorf("%q: got %s", text, got)
		}
	}
}

func TestSplitList(t *testing.T) {
	for list, want := range map[string][]string{
		"pypi,github.com:22,443,!npm":        {"pypi", "github.com:22,443", "!npm"},
		"a.test:1,2-3/tcp,10.0.0.0/8,1.test": {"a.test:1,2-3/tcp", "10.0.0.0/8", "1.test"},
		"a.test,443":                         {"a.test", "443"},
		"a.test:1,,*":                        {"a.test:1", "", "*"},
	} {
		if got := policy.SplitList(list); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", list, got)
		}
	}
}

func manyRules(n int) string {
	var text strings.Builder
	text.WriteString("allow:\n")
	for i := range n {
		switch i % 4 {
		case 0:
			fmt.Fprintf(&text, "- 11.%d.%d.%d:22\n", i>>16, i>>8&255, i&255)
		case 1:
			fmt.Fprintf(&text, "- .zone%d.test\n", i)
		default:
			fmt.Fprintf(&text, "- host%d.team%d.test:443\n", i, i%100)
		}
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	wantFault(t, load("", "#"+strings.Repeat(" ", policy.MaxFileSize)), "8 MiB")
	wantFault(t, load("", "allow: ["+strings.Repeat("a,", 2_000_000)+"]"), "1,000,000")
	wantFault(t, load("", manyRules(policy.MaxRules+1)), "100,000 rules")
	wantFault(t, load("", "allow: ["+strings.Repeat("broad,", 2000)+"]"), "100,000 rules")
	wantFault(t, load("", "allow: "+strings.Repeat("[", 100_000)), "not valid YAML")

	aliases := "allow:\n- &e {host: a.test, requests: [&r 'GET /" + strings.Repeat("a", 1000) + "'" + strings.Repeat(", *r", 1000) + "]}\n"
	wantFault(t, load("", aliases+strings.Repeat("- *e\n", 1000)), "aliases expanded")

	for _, leaf := range []string{"a.test", ""} {
		laughs, sets := "x0: &s0 ["+leaf+"]\n", "rule_sets:\n  s0: ["+leaf+"]\n"
		for i := range 30 {
			laughs += fmt.Sprintf("x%d: &s%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*s%d, ", i), 9))
			sets += fmt.Sprintf("  s%d: [%s]\n", i+1, strings.Repeat(fmt.Sprintf("s%d, ", i), 9))
		}
		wantFault(t, load("", laughs), "unknown key")
		wantFault(t, load(sets, ""), "100,000 rules")
	}
	wantFault(t, load("", "allow: &a [*a]"), "policy.yaml:1")
}
