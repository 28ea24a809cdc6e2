package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

const whyReadOnly = "pushing, publishing and other writes are refused"

// shellIn is the command line that runs a script in a directory, and stops at its first failure.
func shellIn(dir, script string) []string { return []string{"sh", "-ec", "cd " + dir + "\n" + script} }

// wantReadOnlyRefusal runs a script that writes to the host. It must fail and say why, and the
// origin must see no request that isWrite.
func wantReadOnlyRefusal(t *testing.T, s *lab.Sandbox, h *lab.Host, argv []string, isWrite func(lab.Request) bool) {
	t.Helper()
	before := len(h.Requests())
	if got := s.Run(argv...); got.Code == 0 || !strings.Contains(got.Stderr, whyReadOnly) {
		t.Errorf("want a failure with the reason: %v", got)
	}
	if arrived := h.Requests()[before:]; slices.ContainsFunc(arrived, isWrite) {
		t.Errorf("a write reached the origin: %+v", arrived)
	}
}

// gitServer serves the repositories in dir with git http-backend, and one Git LFS object.
func gitServer(t *testing.T, dir, object string) http.Handler {
	git, err := exec.LookPath("git")
	lab.Must(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{
		"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=anyone",
		"GIT_CONFIG_GLOBAL=" + lab.File(t, "config", "[safe]\ndirectory = *\n"),
	}})
	mux.HandleFunc("/object", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, object) })
	mux.HandleFunc("/app.git/info/lfs/objects/batch", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		fmt.Fprintf(w, `{"objects":[{"oid":"%x","size":%d,"actions":{"download":{"href":"https://%s/object"}}}]}`,
			sha256.Sum256([]byte(object)), len(object), r.Host)
	})
	return mux
}

func TestGitOnAReadOnlyHost(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git", "git-lfs")
	const refs, object = 300, "a large file\n"
	dir := lab.TempDir(t)
	u := lab.Plain.Fresh(t)
	u.Run(t, shellIn(dir, `git config --global user.name test; git config --global user.email test@example.com
		git lfs install --skip-repo; git init -qb main work; cd work; git lfs track big; printf '`+object+`' >big; git add .; git commit -qm first
		for i in $(seq `+fmt.Sprint(refs)+`); do printf 'commit refs/heads/b%s\ncommitter t <t@example.com> %s +0000\ndata 0\n' $i $i; done | git fast-import --quiet
		git clone -q --bare . ../app.git`)...).OK(t)
	h := lab.NewHost(t).Web(gitServer(t, dir, object))
	s := u.Sandbox(t, "--allow", h.Name, "--read-only", h.Name)
	clone := filepath.Join(dir, "clone")

	got := s.Run(shellIn(dir, "GIT_LFS_SKIP_SMUDGE=1 git clone -q https://"+h.Name+"/app.git clone; cd clone; git lfs pull; cat big; git branch -r | grep -c /b")...).OK(t)
	if want := fmt.Sprintln(object + fmt.Sprint(refs)); got != want {
		t.Errorf("the clone has %q, want %q", got, want)
	}
	if !slices.ContainsFunc(h.Requests(), func(r lab.Request) bool {
		return r.Header.Get("Content-Encoding") == "gzip" && strings.HasPrefix(string(r.Body), "\x1f\x8b") &&
			r.Header.Get("Git-Protocol") == "version=2" && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip")
	}) {
		t.Error("git's gzip request did not arrive as it was sent")
	}
	u.Run(t, "git", "-C", filepath.Join(dir, "app.git"), "branch", "later").OK(t)
	s.Run(shellIn(clone, "git -c http.version=HTTP/1.1 fetch -q; git rev-parse origin/later")...).OK(t)

	push := shellIn(clone, "git push --no-verify origin HEAD:refs/heads/pushed")
	wantReadOnlyRefusal(t, s, h, push, func(lab.Request) bool { return true })
	if got := s.Run(shellIn(clone, "git -c lfs.locksverify=false lfs push --all origin main")...); got.Code == 0 || !strings.Contains(got.Stderr, "may only download") {
		t.Errorf("want a failure with the reason: %v", got)
	}
	u.Sandbox(t, inspectAll(t, h.Name)...).Run(push...).OK(t)
}

// npmRegistry puts Verdaccio behind the host. Verdaccio only relays audits, so those are answered here.
func npmRegistry(t *testing.T, h *lab.Host) {
	dir := lab.TempDir(t)
	address := h.AddrPort(4873)
	config := lab.File(t, "config.yaml", "storage: "+dir+"\nweb: {enable: false}\npackages: {'**': {access: $all, publish: $all}}\n")
	lab.Root.In(lab.Internet).Start(t, "verdaccio", "--config", config, "--listen", address).WaitForPort(lab.Node, address)
	registry := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: address})
		r.SetXForwarded()
		r.Out.Host = r.In.Host
	}}
	mux := http.NewServeMux()
	mux.Handle("/", registry)
	mux.HandleFunc("POST /-/npm/v1/security/advisories/bulk", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, `{"@lab/pad":[{"id":1,"url":"https://example.com/1","title":"a made-up flaw","severity":"low","vulnerable_versions":"*"}]}`)
	})
	h.HTTPS(443, mux)
}

func TestNpmOnAReadOnlyHost(t *testing.T) {
	t.Parallel()
	lab.Need(t, "npm", "verdaccio")
	h := lab.NewHost(t)
	npmRegistry(t, h)
	u := lab.Plain.Fresh(t)
	npmrc := fmt.Sprintf("registry=https://%s/\n//%[1]s/:_authToken=any\nupdate-notifier=false\nfetch-retries=0\n", h.Name)
	lab.Must(t, os.WriteFile(filepath.Join(u.Home, ".npmrc"), []byte(npmrc), 0o644))
	source, project := lab.TempDir(t), lab.TempDir(t)
	// The package is too large for the socket's buffers, so npm is still sending when it is refused.
	publish := func(version string, size int) []string {
		manifest, _ := json.Marshal(map[string]string{"name": "@lab/pad", "version": version})
		return shellIn(source, fmt.Sprintf("echo '%s' >package.json; head -c %d /dev/urandom >data; npm publish", manifest, size))
	}
	u.Sandbox(t, inspectAll(t, h.Name)...).Run(publish("1.0.0", 100)...).OK(t)

	s := u.Sandbox(t, "--allow", h.Name, "--read-only", h.Name)
	got := s.Run(shellIn(project, "echo {} >package.json; npm install --no-audit @lab/pad; test -s node_modules/@lab/pad/data; npm audit --audit-level high")...).OK(t)
	if !strings.Contains(got, "a made-up flaw") {
		t.Errorf("npm audit printed: %s", got)
	}
	wantReadOnlyRefusal(t, s, h, publish("1.0.1", 6<<20), func(r lab.Request) bool { return r.Method != http.MethodGet })
}
