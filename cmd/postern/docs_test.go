package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/dialect"
)

var (
	fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	// policyKey finds a policy's or a config's key at the top level of YAML, or first in JSON.
	policyKey = regexp.MustCompile(`(?m)(^|\A\{\s*"(network":\s*\{\s*")?)(allow|deny|without|read_only|writable|host_ports|mode|rule_sets|default_rules|upstream_\w+|network_rules|egress|allowOut|denyOut|allow_internet_access)"?:|^sandbox:$|^secrets:\n.*env:`)
	// ruleFlag finds a RULES flag with a value that is no PLACEHOLDER or $variable.
	ruleFlag = regexp.MustCompile(` (--(?:allow|allow-private|deny|without|read-only|writable|host-port|mode|secret)) '?((?:\w+=)?[a-z0-9*.][^\s']*)`)
)

func TestEveryPolicyInTheDocsLoads(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	readme, _ := filepath.Glob("../../README.md")
	loaded := 0
	for _, page := range slices.Concat(readme, pages) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		var config []byte // an example may use the sets of a config before it on the page
		for _, block := range fenced.FindAllStringSubmatch(string(text), -1) {
			for _, flags := range examples(t, block[1], block[2], &config) {
				loaded++
				if status, _, stderr := postern(slices.Concat([]string{"policy"}, fileFlag(t, "--config", config), flags)...); status != 0 {
					t.Errorf("%s: %s%s", page, stderr, block[0])
				}
			}
		}
	}
	if loaded < 5 {
		t.Errorf("found only %d examples", loaded)
	}
}

// examples returns the flags that load each policy in a block of code. It keeps a config with sets.
func examples(t *testing.T, language, code string, config *[]byte) (all [][]string) {
	t.Helper()
	if language == "yaml" || language == "json" {
		if dialect.IsConfig([]byte(code)) {
			*config = []byte(code)
			return [][]string{nil}
		}
		if policyKey.MatchString(code) {
			for _, text := range policiesIn(code) {
				all = append(all, fileFlag(t, "--policy", []byte(text)))
			}
			return all
		}
	}
	lines := append(strings.Split(strings.ReplaceAll(code, "\\\n", ""), "\n"), "")
	for i, line := range lines {
		command, _, _ := strings.Cut(strings.TrimPrefix(line, "$ "), " -- ")
		if !strings.HasPrefix(command, "postern ") || strings.Contains(lines[i+1], "postern: --") { // the latter shows an error
			continue
		}
		var flags []string
		for _, flag := range ruleFlag.FindAllStringSubmatch(command, -1) {
			flags = append(flags, flag[1], flag[2])
		}
		if flags != nil {
			all = append(all, flags)
		}
	}
	return all
}

// policiesIn returns the policy that a block is, or those of a block with one API request a line.
func policiesIn(code string) (all []string) {
	for line := range strings.Lines(code) {
		var body struct{ Network json.RawMessage }
		if json.Unmarshal([]byte(line), &body) != nil {
			return []string{code}
		}
		if _, err := dialect.Parse("", []byte(line)); err != nil && body.Network != nil {
			line = string(body.Network)
			_ = json.Unmarshal(body.Network, &line) // a string holds a file's text
		}
		all = append(all, line)
	}
	return all
}

func TestTheDocsListEveryBuiltinRule(t *testing.T) {
	text, err := os.ReadFile("../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, set := range (policy.Config{}).Sets() {
		_, row, _ := strings.Cut(string(text), "\n| `"+set.Name+"` | ")
		row, _, _ = strings.Cut(row, "\n")
		for _, e := range set.Entries {
			if !strings.Contains(row, string(e.Name)) {
				t.Errorf("the row of %s lacks %s", set.Name, e)
			}
		}
	}
}
