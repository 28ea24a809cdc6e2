package trust

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// What a bundle's directory holds.
const (
	pemFile  = "bundle.pem" // the system's roots, the user's extra ones and the CA
	caFile   = "ca.pem"     // the CA alone
	javaFile = "java.p12"
	nssDir   = "nssdb"
	nssFile  = nssDir + "/cert9.db"
)

const (
	// layout is part of every cache key. Change it when the files that are built change.
	layout = "1"
	// unusedLife is how long a cached bundle outlives its last use.
	unusedLife = 30 * 24 * time.Hour
)

// A Bundle is a directory of trust stores. It holds no key, and every user may read it.
type Bundle struct {
	Dir string
}

// UserBundle returns the bundle for the user's own CA, which it makes if there is none.
func UserBundle(extraFiles []string) (*Bundle, error) {
	path, data, err := readUserCA()
	if err != nil {
		return nil, err
	}
	if len(parsePEM(data)) == 0 {
		return nil, damaged(path, errNoCertificate)
	}
	return NewBundle("", data, extraFiles)
}

// NewBundle returns the bundle of a CA, the system's roots, those that this process's variables
// name and those in extraFiles. It is built once for each state of these, under cacheDir or, if that
// is empty, in the user's cache.
func NewBundle(cacheDir string, caPEM []byte, extraFiles []string) (*Bundle, error) {
	ca := parsePEM(caPEM)
	if len(ca) == 0 {
		return nil, fmt.Errorf("the CA: %w", errNoCertificate)
	}
	cacheDir, err := bundleCache(cacheDir)
	if err != nil {
		return nil, err
	}
	system, named := host.files(systemBundles), host.files(absolute(namedFiles(os.Environ())))
	b := &Bundle{Dir: filepath.Join(cacheDir, cacheKey(ca[0], slices.Concat(system, named, extraFiles)))}
	if b.use() {
		return b, nil
	}
	extra, err := readExtra(extraFiles)
	if err != nil {
		return nil, err
	}
	public := host.readPEM(system)
	own := slices.Concat(ca, extra, host.readPEM(host.anchors()), host.readPEM(named).without(public))
	if err := b.build(own.distinct(), public); err != nil {
		return nil, fmt.Errorf("build the trust stores: %w", err)
	}
	prune(cacheDir)
	return b, nil
}

// absolute reads paths as the user's programs would, from the working directory.
func absolute(paths []string) []string {
	for i, path := range paths {
		paths[i], _ = filepath.Abs(path) // on failure it is empty, and so not found
	}
	return paths
}

func bundleCache(dir string) (string, error) {
	if dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := UserCacheDir()
	return filepath.Join(dir, "trust"), err
}

// cacheKey changes whenever seed or one of the files does, and reads none of them.
func cacheKey(seed []byte, files []string) string {
	state := append([]byte(layout), seed...)
	for _, file := range files {
		var st unix.Stat_t
		_ = unix.Stat(file, &st) // being missing is a state too
		state = fmt.Appendln(state, file, st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano())
	}
	sum := sha256.Sum256(state)
	return hex.EncodeToString(sum[:12])
}

func (b *Bundle) path(name string) string { return filepath.Join(b.Dir, name) }

// use reports whether the bundle is whole, and keeps it from being pruned.
func (b *Bundle) use() bool {
	for _, name := range []string{pemFile, javaFile, nssFile} {
		if info, err := os.Stat(b.path(name)); err != nil || info.Size() == 0 {
			return false
		}
	}
	_ = os.Chtimes(b.Dir, time.Time{}, time.Now())
	return true
}

// build makes the directory appear whole, since other runs may be looking for it or building it too.
func (b *Bundle) build(own, public roots) error {
	if err := os.MkdirAll(filepath.Dir(b.Dir), 0o755); err != nil {
		return err
	}
	temp, err := os.MkdirTemp(filepath.Dir(b.Dir), "new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	all := slices.Concat(public, own).distinct()
	java, err := javaStore(all)
	if err != nil {
		return err
	}
	files := map[string][]byte{caFile: own[:1].pem(), pemFile: all.pem(), javaFile: java, nssFile: nssDatabase(own)}
	if err := writeFiles(temp, files); err != nil {
		return err
	}
	if os.Rename(temp, b.Dir) == nil || b.use() {
		return nil
	}
	// What is there has lost files, as to a cache cleaner or a power cut.
	return errors.Join(os.RemoveAll(b.Dir), os.Rename(temp, b.Dir))
}

// writeFiles makes files that every user can read, whatever the umask: a container has its own users.
func writeFiles(dir string, files map[string][]byte) error {
	for name, data := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			return err
		}
		if err := errors.Join(os.Chmod(path, 0o644), os.Chmod(filepath.Dir(path), 0o755)); err != nil {
			return err
		}
	}
	return nil
}

func prune(cacheDir string) {
	entries, _ := os.ReadDir(cacheDir)
	for _, entry := range entries {
		old := &Bundle{Dir: filepath.Join(cacheDir, entry.Name())}
		info, err := entry.Info()
		if _, missing := os.Stat(old.path(pemFile)); err == nil && missing == nil && time.Since(info.ModTime()) > unusedLife {
			_ = os.RemoveAll(old.Dir)
		}
	}
}
