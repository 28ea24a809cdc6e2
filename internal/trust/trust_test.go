package trust

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/postern-sh/postern/internal/lab"
)

func newHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for _, name := range append([]string{"XDG_DATA_HOME", "XDG_CACHE_HOME"}, variables...) {
		t.Setenv(name, "")
	}
	return home
}

func newCA(t *testing.T) *CA {
	ca, err := NewCA()
	lab.Must(t, err)
	return ca
}

func write(t *testing.T, path string, data []byte) string {
	lab.Must(t, writeFiles(filepath.Dir(path), map[string][]byte{filepath.Base(path): data}))
	return path
}

func userBundle(t *testing.T, extra ...string) *Bundle {
	b, err := UserBundle(extra)
	lab.Must(t, err)
	return b
}

// holds checks that a PEM or Java store has each CA.
func holds(t *testing.T, path string, cas ...*CA) {
	t.Helper()
	data, err := os.ReadFile(path)
	lab.Must(t, err)
	found := parsePEM(data)
	certs, _ := pkcs12.DecodeTrustStore(data, "")
	for _, cert := range certs {
		found = append(found, cert.Raw)
	}
	for i, ca := range cas {
		if len(roots{ca.Cert.Raw}.without(found)) > 0 {
			t.Errorf("%s lacks root %d", path, i)
		}
	}
}

func sourceOf(t *testing.T, s Setup, target string) string {
	t.Helper()
	i := slices.IndexFunc(s.Binds, func(b Bind) bool { return b.Target == target })
	if i < 0 {
		t.Fatalf("nothing covers %s: %v", target, s.Binds)
	}
	return s.Binds[i].Source
}

// newJDK makes a JDK whose store has a root of its own, and returns the store's path.
func newJDK(t *testing.T, home string, own *CA) string {
	write(t, home+"/bin/java", nil)
	store, err := javaStore(roots{own.Cert.Raw})
	lab.Must(t, err)
	return write(t, home+"/lib/security/cacerts", store)
}

func TestFirstRunsAtOnceAgreeOnOneCA(t *testing.T) {
	home := newHome(t)
	dirs := make([]string, 6)
	var wg sync.WaitGroup
	for i := range dirs {
		wg.Go(func() { dirs[i] = userBundle(t).Dir })
	}
	wg.Wait()
	ca, err := UserCA()
	lab.Must(t, err)
	holds(t, dirs[0]+"/"+pemFile, ca)
	if info, err := os.Stat(home + "/.local/share/postern/ca.pem"); err != nil || info.Mode() != 0o600 || len(slices.Compact(dirs)) != 1 {
		t.Errorf("key %v, %v; bundles %v", info, err, dirs)
	}
}

func TestADamagedCAIsNamedAndKept(t *testing.T) {
	path := write(t, newHome(t)+"/.local/share/postern/ca.pem", []byte("junk"))
	_, forKey := UserCA()
	_, forBundle := UserBundle(nil)
	for _, err := range []error{forKey, forBundle} {
		if err == nil || !strings.Contains(err.Error(), path) {
			t.Error(err)
		}
	}
}

func TestAUserWithNoHome(t *testing.T) {
	newHome(t)
	t.Setenv("HOME", "/nonexistent")
	t.Setenv("TMPDIR", t.TempDir())
	userBundle(t)
	dir, _ := UserKeyDir()
	lab.Must(t, os.Rename(dir, dir+".real"))
	lab.Must(t, os.Symlink(dir+".real", dir))
	if _, err := UserCA(); err == nil {
		t.Error("a link in the temporary directory was trusted")
	}
}

func TestTheBundleHoldsEveryonesRootsAndNoKey(t *testing.T) {
	home := newHome(t)
	named, upstream, later := newCA(t), newCA(t), newCA(t)
	t.Setenv("NODE_EXTRA_CA_CERTS", write(t, home+"/named.pem", named.Marshal()))
	t.Setenv("PIP_CERT", home+"/missing.pem")
	extra := write(t, home+"/extra.pem", append([]byte("\ufeff"), bytes.ReplaceAll(upstream.CertPEM(), []byte("\n"), []byte("\r\n"))...))
	b := userBundle(t, extra)
	own, _ := UserCA()
	holds(t, b.path(javaFile), own, named, upstream)
	holds(t, b.path(pemFile), own, named, upstream)
	data, _ := os.ReadFile(b.path(pemFile))
	if bytes.Contains(data, []byte("PRIVATE")) || len(host.readPEM(host.files(systemBundles)).without(parsePEM(data))) > 0 {
		t.Error("the bundle holds a key, or lacks a root of the system")
	}

	lab.Must(t, os.Remove(b.path(javaFile)))
	if again := userBundle(t, extra); again.Dir != b.Dir || !exists(b.path(javaFile)) {
		t.Error("the cache was not reused and mended")
	}
	write(t, extra, later.CertPEM())
	holds(t, userBundle(t, extra).path(pemFile), later)
	if _, err := UserBundle([]string{write(t, extra, []byte("junk"))}); err == nil || !strings.Contains(err.Error(), extra) {
		t.Errorf("an upstream_ca with no certificate gave %v", err)
	}
}

func TestForHostCoversJDKs(t *testing.T) {
	home := newHome(t)
	company := newCA(t)
	store := newJDK(t, home+"/jdk", company)
	b := userBundle(t)
	own, _ := UserCA()
	for _, c := range []struct {
		Command
		variable bool
	}{
		{Command{Path: "sh", Env: []string{"JAVA_HOME=" + home + "/jdk"}}, false},
		{Command{Path: "java", Env: []string{"PATH=" + home + "/jdk/bin"}, Inspected: true}, false},
		{Command{Path: home + "/jdk/bin/java", Inspected: true}, false},
		{Command{Path: "sh", Env: []string{"PATH=" + home + "/jdk/bin"}, Inspected: true}, true},
	} {
		s := b.ForHost(c.Command)
		holds(t, sourceOf(t, s, store), own, company)
		if set := getenv(s.Env, javaVariable) != ""; set != c.variable || getenv(s.Env, "SSL_CERT_FILE") != b.path(pemFile) {
			t.Errorf("%+v: %v", c, s.Env)
		}
	}
}

func TestForContainer(t *testing.T) {
	outside, company := newCA(t), newCA(t)
	secret := write(t, newHome(t)+"/outside.pem", outside.CertPEM())
	b := userBundle(t)
	own, _ := UserCA()

	bare, err := b.ForContainer(t.TempDir(), t.TempDir(), nil)
	lab.Must(t, err)
	holds(t, sourceOf(t, bare, "/etc/ssl/certs/ca-certificates.crt"), own)
	if getenv(bare.Env, javaVariable) == "" || !slices.Contains(bare.CopyUp, "/etc/ssl/certs") {
		t.Errorf("%+v", bare)
	}

	root := t.TempDir()
	write(t, root+"/etc/pki/real.pem", company.CertPEM())
	newJDK(t, root+"/opt/java/openjdk", company)
	lab.Must(t, os.MkdirAll(root+"/etc/ssl/certs", 0o755))
	for link, target := range map[string]string{"cert.pem": "/../etc/ssl/../pki/real.pem", "ca-bundle.pem": "../../../../../../.." + secret, "certs/ca-certificates.crt": "ca-certificates.crt"} {
		lab.Must(t, os.Symlink(target, root+"/etc/ssl/"+link))
	}
	s, err := b.ForContainer(root, t.TempDir(), []string{"SSL_CERT_FILE=" + secret, "HOME=/opt"})
	lab.Must(t, err)
	holds(t, sourceOf(t, s, "/etc/pki/real.pem"), own, company)
	holds(t, sourceOf(t, s, "/opt/java/openjdk/lib/security/cacerts"), own, company)
	sourceOf(t, s, "/opt/.pki/nssdb")
	if data, _ := os.ReadFile(sourceOf(t, s, containerDir) + "/" + pemFile); bytes.Contains(data, outside.CertPEM()) {
		t.Error("the image made Postern read a file of the host")
	}
}

func TestNSSReadsTheDatabase(t *testing.T) {
	lab.Need(t, "certutil")
	for _, count := range []int{1, 100} {
		var many roots
		for range count {
			many = append(many, newCA(t).Cert.Raw)
		}
		dir := filepath.Dir(write(t, t.TempDir()+"/cert9.db", nssDatabase(many)))
		// Making the key database is what Chromium does first.
		out, err := exec.CommandContext(t.Context(), "sh", "-c", `certutil -N --empty-password -d "$0" && certutil -L -d "$0"`, "sql:"+dir).CombinedOutput()
		if got := bytes.Count(out, []byte("C,,")); err != nil || got != count {
			t.Errorf("%d of %d roots are trusted: %v\n%.500s", got, count, err, out)
		}
	}
}
