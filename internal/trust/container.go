package trust

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// containerDir is where a container's variables find the stores.
const containerDir = "/etc/postern-trust"

// managedDirs are rewritten by the ca-certificates packages of Debian and Alpine, and of Fedora.
var managedDirs = []string{"/etc/ssl/certs", "/etc/pki/ca-trust/extracted"}

// ForContainer returns the Setup for a container that has not started, with this root file system and
// environment. Its stores also hold the image's own roots, and are written under scratch. A target
// may be missing, as in an image with no CA package: the runtime makes it.
func (b *Bundle) ForContainer(rootfs, scratch string, env []string) (s Setup, err error) {
	image := tree(filepath.Clean(rootfs))
	bundles, stores := image.files(systemBundles), image.javaStores(env)
	own := &Bundle{Dir: filepath.Join(scratch, "stores")}
	if err := b.copyTo(own, image.readPEM(append(image.files(namedFiles(env)), bundles...)), image.readJava(stores)); err != nil {
		return s, fmt.Errorf("build the container's trust stores: %w", err)
	}
	s.setVariables(containerDir)
	s.bind(own.Dir, containerDir)
	if len(bundles) == 0 {
		bundles = systemBundles[:1]
	}
	s.bind(own.path(pemFile), bundles...)
	s.bind(own.path(javaFile), stores...)
	if len(stores) == 0 {
		s.Env = append(s.Env, javaEnv(filepath.Join(containerDir, javaFile), env))
	}
	// As an anchor, the CA is still there after a package has rewritten the bundle.
	for _, dir := range append(image.dirs(anchorDirs[1:]...), anchorDirs[0]) {
		s.bind(own.path(caFile), dir+"/postern.crt")
	}
	for _, dir := range managedDirs {
		if slices.ContainsFunc(s.Binds, func(b Bind) bool { return strings.HasPrefix(b.Target, dir+"/") }) {
			s.CopyUp = append(s.CopyUp, dir)
		}
	}
	nss, err := b.copyNSS(filepath.Join(scratch, "private"))
	for _, home := range image.homes(env) {
		target := nssPaths(home, "")[0]
		s.bind(nss, target)
		s.CopyUp = append(s.CopyUp, target)
	}
	return s, err
}

// copyNSS returns a database whose copy any user of a container can write, in a directory that keeps
// the host's users from it.
func (b *Bundle) copyNSS(private string) (string, error) {
	data, err := os.ReadFile(b.path(nssFile))
	if err != nil {
		return "", err
	}
	dir := filepath.Join(private, nssDir)
	if err := errors.Join(os.MkdirAll(private, 0o700), writeFiles(private, map[string][]byte{nssFile: data})); err != nil {
		return "", err
	}
	return dir, errors.Join(os.Chmod(dir, 0o777), os.Chmod(filepath.Join(private, nssFile), 0o666))
}

// copyTo writes the PEM and Java stores again, with more roots.
func (b *Bundle) copyTo(to *Bundle, more, moreForJava roots) (err error) {
	files := map[string][]byte{}
	for _, name := range []string{caFile, pemFile, javaFile} {
		if files[name], err = os.ReadFile(b.path(name)); err != nil {
			return err
		}
	}
	known := parsePEM(files[pemFile])
	files[pemFile] = append(files[pemFile], more.without(known).pem()...)
	if len(moreForJava.without(known)) > 0 {
		if files[javaFile], err = javaStore(slices.Concat(known, moreForJava)); err != nil {
			return err
		}
	}
	return writeFiles(to.Dir, files)
}

// homes returns HOME or, where the runtime has yet to set it, the usual homes that exist.
func (t tree) homes(env []string) []string {
	if home := getenv(env, "HOME"); filepath.IsAbs(home) {
		return t.dirs(home)
	}
	return t.dirs(append(t.list("/home"), "/root")...)
}
