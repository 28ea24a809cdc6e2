package dialect_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/dialect"
)

func asJSON(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

func parse(t *testing.T, text string) policy.Spec {
	t.Helper()
	s, err := dialect.Parse("p", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestExamplesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	for file, want := range map[string]string{
		"opendsec.json":        `{"allow":["pypi",{"host":".example.com:*","quic":true},"10.20.0.15:5432/tcp"],"without":[{"host":"*","default":true}]}`,
		"opendsec-config.json": `{"rule_sets":{"mirror":["10.30.0.10:443/tcp",{"host":".corp.example:*","quic":true}]},"default_rules":["mirror","*"],"upstream_dns":["198.51.100.53"]}`,
		"loam.json":            `{"allow":[{"host":"broad","inline":true},"github.com:22,443/tcp"],"deny":["gist.github.com"],"dns_refusal":"refused"}`,
		"e2b.json":             `{"allow":["*.example.com","198.51.100.0/24"],"deny":["*"]}`,
		"fabrik.yaml": `{"allow":["dev",{"host":"api.stripe.com","private":true},"*.internal.example.com",{"host":"search.example.com:9200/tcp","private":true},"10.20.0.15:80,443/tcp"],` +
			`"read_only":["github.com","*.npmjs.org","registry.yarnpkg.com","crates.io","rubygems.org"]}`,
	} {
		data, err := os.ReadFile(filepath.Join("testdata", file))
		if err != nil {
			t.Fatal(err)
		}
		clean := string(data)
		for _, text := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "\n" + strings.ReplaceAll(clean, "\n", " \n\n"), strings.ToUpper(clean)} {
			var got any
			if got, err = dialect.Parse(file, []byte(text)); dialect.IsConfig([]byte(text)) {
				got, err = dialect.ParseConfig(file, []byte(text))
			}
			if err != nil || asJSON(got) != want {
				t.Errorf("%q:\ngot %s, %v", text, asJSON(got), err)
			}
		}
	}
}

func TestFormatsAreToldApart(t *testing.T) {
	for text, want := range map[string]dialect.Format{
		`{}`: dialect.Native, `{"allow": ["pypi"]}`: dialect.Native,
		`{"network_rules": {}}`: dialect.OpenDSec, `{"github": true}`: dialect.OpenDSec,
		`{"egress": [], "mode": "fast", "read_only": true, "secrets": ["A"], "sandbox": "a"}`: dialect.Loam,
		`sandbox: {network: }`:             dialect.Fabrik,
		`{"allow_internet_access": false}`: dialect.E2B, `{"denyOut": []}`: dialect.E2B,
		`{"allowInternetAccess": true, "network": {"allow_out": [], "allowPublicTraffic": false}}`: dialect.E2B,
	} {
		if _, got, err := dialect.ParseFormat("", []byte(text)); err != nil || got != want {
			t.Errorf("%s: got %s, %v", text, got, err)
		}
	}
}

func TestErrorsSpeakTheUsersFormat(t *testing.T) {
	for text, want := range map[string]string{
		`{"network": {"egress": [{"domain": "1.2.3.4", "action": "allow"}]}}`: `p:1: network.egress: rule 0: invalid domain "1.2.3.4": an address is not a name`,
		"egress:\n- include: defaults\n- {domain: a.test:1, action: allow}":   `p:3: egress: rule 1: invalid domain "a.test:1"`,
		`egress: [{domain: a.test}]`:                                          `rule 0: invalid action ""`,
		`egress: [{domain: a.test, action: allow, ports: [1-2]}]`:             `rule 0: invalid port "1-2"`,
		`egress: [{domain: a.test, action: deny, ports: [1]}]`:                `rule 0: a deny takes no ports`,
		`egress: [{include: all}]`:                                            `"include" cannot be "all"`,
		`egress:`:                                                             `egress must be a list`,
		"egress: [" + strings.Repeat("{include: defaults},", 18) + "]":        `rule 17: more than the limit of 1,000`,
		`network_rules: {"https://a.test": true}`:                             `network_rules: "https://a.test" is a URL`,
		`network_rules: {metadata.goog: true}`:                                `network_rules: "metadata.goog" is a cloud metadata service`,
		`network_rules: {a.test: 1}`:                                          `"a.test" cannot be "1"`,
		`sandbox: {network: {allow: [a.test, 10.0.0.0/8]}}`:                   `sandbox.network.allow[1]: "10.0.0.0/8" is not a pattern`,
		`sandbox: {network: {mode: closed}}`:                                  `"mode" cannot be "closed"`,
		`sandbox: {network: {deny: [a.test]}}`:                                `unknown key "deny"`,
		`network: {denyOut: [a.test]}`:                                        `network.denyOut[0]: "a.test" is not an IPv4 address or network`,
		`network: {allowOut: [], denyOuts: [1.1.1.1]}`:                        `unknown key "denyOuts"`,
		`allow_internet_access:`:                                              `cannot be ""`,
		`{egress: [], network_rules: {}}`:                                     `mixes formats`,
		`{egress: [], deny: [a.test]}`:                                        `egress belongs to loam, and deny to Postern`,
		`{egress: [], mode: audit}`:                                           `mixes formats`,
		`{egress: [], secrets: [{env: K, hosts: [a.test]}]}`:                  `mixes formats`,
		`network: {egress: [], denyOut: []}`:                                  `mixes formats`,
		`{allow_internet_access: true, <<: {denyOut: [0.0.0.0/0]}}`:           `merge keys`,
	} {
		if s, err := dialect.Parse("p", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || !s.IsZero() {
			t.Errorf("%.80s: got %v, want %s", text, err, want)
		}
	}
	if _, err := dialect.ParseConfig("c", []byte(`{network: {default_rules: {}}, deny: [a.test]}`)); err == nil || !strings.Contains(err.Error(), "mixes formats") {
		t.Errorf("got %v", err)
	}
}

func TestLargeKeysBesideThePolicyAreIgnored(t *testing.T) {
	if got := asJSON(parse(t, `{"script": "`+strings.Repeat("x", 4<<20)+`", "allow_internet_access": false}`)); got != `{"deny":["*"]}` {
		t.Errorf("got %s", got)
	}
}

func TestE2BSaysOnceWhereItDiffers(t *testing.T) {
	s := parse(t, `network: {allowOut: [a.test, b.test, 10.0.0.1, 10.0.0.2], denyOut: [203.0.113.1, 203.0.113.2]}`)
	if len(s.Notes) != 2 || !strings.Contains(s.Notes[0], "stay closed") || !strings.Contains(s.Notes[1], "stays refused") {
		t.Errorf("got %q", s.Notes)
	}
}

func TestOpenDSecMergesTrueAndThenFalse(t *testing.T) {
	for _, key := range []string{"github", "github.com"} {
		var s policy.Spec
		for _, value := range []bool{true, false, false, true} {
			s = s.Merge(parse(t, asJSON(map[string]bool{key: value})))
			p, err := policy.Compile(policy.Layers{Sandbox: s})
			if err != nil || p.Decide(policy.Conn{Name: "github.com", Port: 443}).Allowed != value {
				t.Fatalf("after %s: %v the layer is %s, %v", key, value, asJSON(s), err)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, file := range []string{"opendsec.json", "opendsec-config.json", "loam.json", "fabrik.yaml", "e2b.json"} {
		data, err := os.ReadFile(filepath.Join("testdata", file))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := dialect.Parse("p", data); err == nil && asJSON(parse(t, string(s.YAML()))) != asJSON(s) {
			t.Fatalf("%s does not survive conversion", asJSON(s))
		}
		if c, err := dialect.ParseConfig("c", data); err == nil {
			if again, err := policy.ParseConfig("c", c.YAML()); err != nil || asJSON(again) != asJSON(c) {
				t.Fatalf("%s does not survive conversion: %v", asJSON(c), err)
			}
		}
	})
}
