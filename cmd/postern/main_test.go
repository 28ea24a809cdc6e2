package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern-sh/postern/internal/cli"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"postern": main}) }

// TestScripts runs the commands that move no traffic. The others are tested in e2e.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		env.Setenv("GORACE", "atexit_sleep_ms=0") // or each command would take a second under -race
		return nil
	}})
}

func postern(args ...string) (status int, stdout, stderr string) {
	var out, messages bytes.Buffer
	status = cli.Main(args, nil, &out, &messages)
	return status, out.String(), messages.String()
}

// fileFlag writes data to a file, and returns the flag that names it.
func fileFlag(t *testing.T, flag string, data []byte) []string {
	t.Helper()
	if data == nil {
		return nil
	}
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{flag, file}
}

func TestVectors(t *testing.T) {
	var groups []struct {
		Name           string
		Policy, Config json.RawMessage
		Flags          []string
		Cases          [][]string // a target, its reason, and perhaps the address that it resolves to
	}
	data, err := os.ReadFile("../../policy/testdata/decisions.json")
	if err != nil || json.Unmarshal(data, &groups) != nil || len(groups) == 0 {
		t.Fatal("cannot read the vectors: ", err)
	}
	for _, g := range groups {
		args := slices.Concat([]string{"check", "--json"}, g.Flags, fileFlag(t, "--policy", g.Policy), fileFlag(t, "--config", g.Config))
		for _, c := range g.Cases {
			target := c[:1]
			if len(c) > 2 {
				target = []string{"--address", c[2], c[0]}
			}
			if got := reason(postern(slices.Concat(args, target)...)); got != c[1] {
				t.Errorf("%s: %q: got %s", g.Name, c, got)
			}
		}
	}
}

// reason returns the outcome of `check --json` as the vectors write it.
func reason(status int, stdout, stderr string) string {
	if status == 2 && stderr != "" {
		return "invalid"
	}
	var answer struct {
		Allowed bool
		Reason  string
	}
	if json.Unmarshal([]byte(stdout), &answer) != nil || status > 1 || answer.Allowed != (status == 0) {
		return "a status that does not fit " + stdout
	}
	return answer.Reason
}
