package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

// learnFixtures makes a repository, and a package index with one wheel.
const learnFixtures = `cd "$0"; git init -q app; cd app; echo demo > requirements.txt; git add .
	git -c user.name=lab -c user.email=lab@lab.test commit -qm Start; git update-server-info; cd ..
	mkdir -p simple/demo demo-1.dist-info; echo 'print("installed")' > demo.py; cd demo-1.dist-info
	printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' > METADATA
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL; touch RECORD; cd ..
	python3 -m zipfile -c demo-1-py3-none-any.whl demo.py demo-1.dist-info
	echo '<a href="https://files.pythonhosted.org/demo-1-py3-none-any.whl">demo</a>' > simple/demo/index.html`

func TestALearnedPolicyPassesTheJobAndNoMore(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git", "pip3", "curl")
	files, u := lab.TempDir(t), lab.Root.Fresh(t)
	u.Run(t, "sh", "-ec", learnFixtures, files).OK(t)
	h, extra := lab.NewHost(t).HTTPS(443, http.FileServer(http.Dir(files))).HTTP(8080, nil), lab.NewHost(t).Web(nil)
	h.Alias("pypi.org")
	h.Alias("files.pythonhosted.org")
	job := `set -e; cd "$(mktemp -dp .)"; git clone -q https://` + h.Name + `/app/.git
		pip3 --isolated install -q --no-cache-dir --disable-pip-version-check -i https://pypi.org/simple -t lib -r app/requirements.txt
		curl -so /dev/null http://` + h.NamePort(8080) + `; python3 lib/demo.py`

	if got := u.Run(t, runShell(job, "--learn", "policy.yaml")...); got.OK(t) != "installed\n" || strings.Contains(got.Stderr, "blocked") {
		t.Fatal(got)
	}
	learned, err := os.ReadFile(filepath.Join(u.Home, "policy.yaml"))
	lab.Must(t, err)
	if !strings.Contains(string(learned), "- pypi:443\n") || !strings.Contains(string(learned), h.Name+":443,8080") {
		t.Errorf("learned:\n%s", learned)
	}
	got := u.Run(t, runShell(job+"; curl -s https://"+extra.Name, "--policy", "policy.yaml")...)
	if got.Code != 6 || got.Stdout != "installed\n" || !strings.Contains(got.Stderr, "blocked 1 host\n  "+extra.Name) {
		t.Error(got)
	}
	extra.Untouched(t)
}

func TestLearningOverwritesOnlyWhenTold(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	h, u := lab.NewHost(t).Web(nil), lab.Plain.Fresh(t)
	content := func(name string) string { return u.Run(t, "cat", name).OK(t) }
	u.Run(t, "sh", "-c", "echo mine > kept; echo mine > old").OK(t)

	wantNoStart(t, u.Run(t, runShell("echo ran", "--learn", "kept")...), "--overwrite")
	wantNoStart(t, u.Run(t, runShell("echo ran", "--learn", "missing/policy.yaml")...), "missing")
	fetch := "; curl -so /dev/null https://" + h.Name
	if got := u.Run(t, runShell("ln -s kept new"+fetch, "--learn", "new")...); got.Code != 125 || !strings.Contains(got.Stderr, h.Name) {
		t.Errorf("a file that appears meanwhile: %v", got)
	}
	u.Run(t, runShell("ln -sf kept old"+fetch, "--learn", "old", "--overwrite")...).OK(t)
	if content("kept") != "mine\n" || !strings.Contains(content("old"), h.Name) {
		t.Errorf("kept: %q; old: %q", content("kept"), content("old"))
	}
}
