package oci

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/postern-sh/postern/internal/kept"
)

func mark(destination string) specs.Mount {
	return specs.Mount{Source: os.DevNull, Destination: destination}
}

func TestRunFlagsComeBackAsTheChoice(t *testing.T) {
	want := Choice{Name: "job", Project: "ci", Group: "g", Own: kept.Own{Network: []byte(`{"allow":["pypi"]}`), Offline: true}}
	flags, err := want.RunFlags()
	if err != nil {
		t.Fatal(err)
	}
	work := specs.Mount{Source: "/src", Destination: "/.postern-work"}
	mounts, env := []specs.Mount{work}, []string{rulesVariable + `={"network":{"allow":["*"]}}`}
	for pair := range slices.Chunk(flags, 2) {
		switch pair[0] {
		case "--volume":
			mounts = append(mounts, mark(strings.TrimPrefix(pair[1], os.DevNull+":")))
		case "--env":
			env = append(env, pair[1])
		}
	}
	got, others, err := readChoice(mounts, env)
	if diff := cmp.Diff(want, got) + cmp.Diff([]specs.Mount{work}, others); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	if _, _, err := readChoice(mounts, env[:1]); err == nil {
		t.Error("rules passed that the mount does not name")
	}
	if got, _, err := readChoice(nil, env); err != nil || got.Network != nil {
		t.Errorf("a variable alone chose %s, %v", got.Network, err)
	}
}

func TestBadChoices(t *testing.T) {
	for name, mounts := range map[string][]specs.Mount{
		"an image's volume": {{Source: "/var/lib/docker/volumes/1f/_data", Destination: "/.postern/project/ci"}},
		"an image's tmpfs":  {{Source: "tmpfs", Destination: "/.postern/project/ci/"}},
		"a misspelt key":    {mark("/.postern/projekt/ci")},
		"no value":          {mark("/.postern/project")},
		"two projects":      {mark("/.postern/project/a"), mark("/.postern/project/b")},
	} {
		if got, _, err := readChoice(mounts, nil); err == nil {
			t.Errorf("%s gave %+v", name, got)
		}
	}
	for _, c := range []Choice{{Project: "a/../b"}, {Group: "a:ro"}, {Name: ".."}, {Own: kept.Own{Network: []byte(`"` + strings.Repeat("a", maxRules) + `"`)}}} {
		if _, err := c.RunFlags(); err == nil {
			t.Errorf("%.40v gave flags", c)
		}
	}
}

func TestComposeLabelsCountOnlyFromCompose(t *testing.T) {
	compose := map[string]string{composeLabel + "project": "shop", composeLabel + "service": "db", composeLabel + "oneoff": "False"}
	for name, c := range map[string]struct {
		image        map[string]string
		digest, want string
	}{
		"Compose 1":                         {image: map[string]string{}, want: "shop"},
		"Compose 2, with any image store":   {digest: "sha256:1f", want: "shop"},
		"inherited from the image":          {image: compose, digest: "sha256:2e"},
		"an image whose file can't be read": {},
	} {
		root := t.TempDir()
		write := func(path string, labels map[string]string) {
			config := dockerConfig{Name: "/shop-db-1", Image: "sha256:1f", Driver: "overlay2"}
			config.Config.Labels = labels
			_ = os.MkdirAll(filepath.Dir(root+path), 0o700)
			if err := writeJSON(root+path, config); err != nil {
				t.Fatal(err)
			}
		}
		compose[composeLabel+"image"] = c.digest
		write("/containers/id/config.v2.json", compose)
		if c.image != nil {
			write("/image/overlay2/imagedb/content/sha256/1f", c.image)
		}
		if container, project, _ := identify(root + "/containers/id"); container != "shop-db-1" || project != c.want {
			t.Errorf("%s: got %q in %q", name, container, project)
		}
	}
}

func TestSpecKeepsWhatItDoesNotKnow(t *testing.T) {
	dir := t.TempDir()
	spec := `{"future":1,"root":{},"linux":{"future":2},"process":{"future":18446744073709551615,"env":["A=1","B=2"]}}`
	if err := writeJSON(filepath.Join(dir, specFile), json.RawMessage(spec)); err != nil {
		t.Fatal(err)
	}
	b, err := readBundle(dir)
	if err == nil {
		err = b.write([]string{"A=3"})
	}
	got, _ := os.ReadFile(filepath.Join(dir, specFile))
	for _, want := range []string{`"future":1,`, `"future":2`, `"future":18446744073709551615`, `["B=2","A=3"]`} {
		if !strings.Contains(string(got), want) {
			t.Errorf("%s lacks %s: %v", got, want, err)
		}
	}
}

func TestVerb(t *testing.T) {
	for line, want := range map[string]string{
		"--root /run/x --log l.json --log-format json --systemd-cgroup create --bundle b id": "create",
		"--log-format=json --root start exec --process p id":                                 "exec",
		"--version": "",
	} {
		if got := Args(strings.Fields(line)).verb(); got != want {
			t.Errorf("%s: got %q", line, got)
		}
	}
	for _, line := range []string{"run id", "restore id", "--future value create id"} {
		if err := (Runtime{}).before(t.Context(), strings.Fields(line)); err == nil {
			t.Errorf("%q could start a container unguarded", line)
		}
	}
}
