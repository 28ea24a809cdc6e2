package trust

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// variables name a PEM file of roots to the programs that do not read the system's. Yarn's are left
// out: its versions 3 and 4 each refuse to start with the other's.
var variables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "BUNDLE_SSL_CA_CERT", "DENO_CERT", "AWS_CA_BUNDLE",
}

// A Setup is what makes a sandbox trust a bundle.
type Setup struct {
	Binds []Bind
	// CopyUp lists directories of a container that are to become writable copies of themselves, after
	// the binds. A package manager cannot rename over a bound file, and so could not install its roots.
	CopyUp []string
	// Env holds NAME=value pairs, which replace any of the same names.
	Env []string
}

// A Bind shows a file or directory of the host at a path in the sandbox, read-only.
type Bind struct {
	Source, Target string
	// Writable asks for a private copy instead. Chromium ignores a database that it cannot write.
	Writable bool
}

func (s *Setup) bind(source string, targets ...string) {
	for _, target := range targets {
		s.Binds = append(s.Binds, Bind{Source: source, Target: target})
	}
}

func (s *Setup) setVariables(dir string) {
	for _, name := range variables {
		s.Env = append(s.Env, name+"="+filepath.Join(dir, pemFile))
	}
}

// A Command is about to run on the host's own files.
type Command struct {
	// Path is the program as it was typed, and Env its environment.
	Path string
	Env  []string
	// Inspected tells that its policy inspects some host from the start.
	Inspected bool
}

// ForHost returns the Setup for a command. Every target exists, and has no symbolic link in it.
// The variables name files in b.Dir, which must stay visible.
func (b *Bundle) ForHost(c Command) (s Setup) {
	s.setVariables(b.Dir)
	s.bind(b.path(pemFile), host.files(systemBundles)...)
	for _, dir := range hostNSS(c.Env) {
		s.Binds = append(s.Binds, Bind{Source: b.path(nssDir), Target: dir, Writable: true})
	}

	var own []string
	if program, err := filepath.Abs(c.Path); err == nil && strings.Contains(c.Path, "/") {
		own = host.storesIn(host.homeOf(program))
	}
	stores := slices.Compact(slices.Sorted(slices.Values(append(host.javaStores(c.Env), own...))))
	store := b.javaStoreWith(stores)
	s.bind(store, stores...)
	// Unless the command is itself a JVM, it may start one that is not in sight.
	if len(stores) == 0 || c.Inspected && len(own) == 0 && c.Path != "java" {
		s.Env = append(s.Env, javaEnv(store, c.Env))
	}
	return s
}

// javaStoreWith returns a store that also holds the roots of the host's stores that it will cover.
// If the cache cannot be written, the plain store has to do.
func (b *Bundle) javaStoreWith(stores []string) string {
	if len(stores) == 0 {
		return b.path(javaFile)
	}
	path := b.path("java-" + cacheKey(nil, stores) + ".p12")
	if !exists(path) {
		if data, err := javaStore(slices.Concat(host.readPEM([]string{b.path(pemFile)}), host.readJava(stores))); err == nil {
			_ = createOnce(path, data, 0o644)
		}
	}
	if !exists(path) {
		return b.path(javaFile)
	}
	return path
}

// nssPaths returns where Chromium looks for its database: every version in the first, if it exists,
// and recent ones otherwise in the second.
func nssPaths(home, dataHome string) []string {
	return []string{home + "/.pki/nssdb", cmp.Or(dataHome, home+"/.local/share") + "/pki/nssdb"}
}

// hostNSS returns the user's databases. If there is none, it makes the empty directory that Chromium
// would, since a mount needs a target.
func hostNSS(env []string) []string {
	home := getenv(env, "HOME")
	paths := nssPaths(home, getenv(env, "XDG_DATA_HOME"))
	found := host.dirs(paths...)
	if len(found) == 0 && isOurs(home, unix.Stat) && os.MkdirAll(paths[0], 0o700) == nil {
		return host.dirs(paths[0])
	}
	return found
}

// namedFiles returns the files of roots that an environment names.
func namedFiles(env []string) (files []string) {
	for _, name := range variables {
		if file := getenv(env, name); file != "" && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files
}

func getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}
