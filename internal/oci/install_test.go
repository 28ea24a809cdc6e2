package oci

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
)

func testRuntime() Runtime {
	node, _ := client.New("/run/node.sock", client.Options{})
	return Runtime{Self: "/bin/postern", Real: "/bin/runc", Node: node}
}

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "daemon.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestInstallKeepsWhatIsThere(t *testing.T) {
	for content, want := range map[string]string{
		"":                                     "",
		" \r\n":                                "",
		`{"runtimes": null}`:                   "",
		"\ufeff{\r\n\"mtu\": 1400\r\n}":        `"mtu": 1400`,
		`{"n": 9007199254740993}`:              `9007199254740993`,
		`{"labels": ["a=b&c"]}`:                `a=b&c`,
		`{"runtimes": {"gpu": {"path": "g"}}}`: `"path": "g"`,
	} {
		file := fileWith(t, content)
		link := file + ".link"
		if err := os.Symlink(file, link); err != nil {
			t.Fatal(err)
		}
		install := func() []byte {
			if err := testRuntime().InstallDocker(link); err != nil {
				t.Fatalf("%q: %v", content, err)
			}
			data, _ := os.ReadFile(file)
			return data
		}
		got := install()
		if !bytes.Contains(got, []byte(want)) || !bytes.Contains(got, []byte(`"path": "/bin/postern"`)) || !bytes.Equal(got, install()) {
			t.Errorf("%q became %s", content, got)
		}
		if info, _ := os.Stat(file); info.Mode() != 0o600 {
			t.Errorf("the mode became %v", info.Mode())
		}
	}
}

func TestInstallRefusesAndChangesNothing(t *testing.T) {
	spaced := testRuntime()
	spaced.Self = "/my tools/postern"
	for _, c := range []struct {
		install       func(string) error
		content, want string
	}{
		{testRuntime().InstallDocker, "{\n\"mtu\": 1400,\n}", "daemon.json:3: invalid character"},
		{testRuntime().InstallDocker, `[]`, "array where an object belongs"},
		{testRuntime().InstallDocker, `{"runtimes": "runc"}`, "runtimes: found a JSON string"},
		{testRuntime().InstallPodman, "[engine]\n", "holds other settings"},
		{spaced.InstallDocker, `{}`, "no spaces"},
	} {
		file := fileWith(t, c.content)
		err := c.install(file)
		if after, _ := os.ReadFile(file); err == nil || !strings.Contains(err.Error(), c.want) || string(after) != c.content {
			t.Errorf("%q: got %v, and the file holds %q", c.content, err, after)
		}
	}
}
