package trust

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// maxLinks is the kernel's own limit on symbolic links in one path.
	maxLinks = 40
	// maxStoreSize and maxListed bound what an image can make Postern read. Real stores are 200 KiB.
	maxStoreSize = 4 << 20
	maxListed    = 64
)

// systemBundles are where distributions keep their roots: Debian and most others, then Fedora,
// openSUSE, and Alpine.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// anchorDirs hold the roots that an administrator added, on Debian and on Fedora.
var anchorDirs = []string{"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"}

// A tree is a root file system, given by where it is on the host. Its methods take and return paths
// as a process inside sees them, and never follow a link out of it.
type tree string

const host tree = ""

// resolve returns an absolute path without symbolic links, and its type. ok is false if it is missing.
func (t tree) resolve(path string) (resolved string, info fs.FileInfo, ok bool) {
	resolved = "/"
	for links := 0; path != ""; {
		var name string
		if name, path, _ = strings.Cut(path, "/"); name == "" {
			continue
		}
		next := filepath.Join(resolved, name)
		var err error
		if info, err = os.Lstat(string(t) + next); err != nil {
			return "", nil, false
		}
		if info.Mode().Type() != fs.ModeSymlink {
			resolved = next
			continue
		}
		target, err := os.Readlink(string(t) + next)
		if links++; err != nil || links > maxLinks {
			return "", nil, false
		}
		if path = target + "/" + path; filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, info, info != nil
}

// find resolves those of the paths that are of one type, and drops repeats.
func (t tree) find(kind fs.FileMode, paths []string) (found []string) {
	for _, path := range paths {
		// On the host, one call settles the usual case, that the path is missing.
		if !filepath.IsAbs(path) || t == host && !exists(path) {
			continue
		}
		if path, info, ok := t.resolve(path); ok && info.Mode().Type() == kind && !slices.Contains(found, path) {
			found = append(found, path)
		}
	}
	return found
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (t tree) files(paths []string) []string { return t.find(0, paths) }

func (t tree) dirs(paths ...string) []string { return t.find(fs.ModeDir, paths) }

// list returns the paths of what the directories hold.
func (t tree) list(dirs ...string) (paths []string) {
	for _, dir := range t.dirs(dirs...) {
		entries, _ := os.ReadDir(string(t) + dir)
		for _, entry := range entries[:min(len(entries), maxListed)] {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

func (t tree) anchors() []string { return t.files(t.list(anchorDirs...)) }

// read returns the content of a file that files has found, or nothing.
func (t tree) read(file string) []byte {
	if info, err := os.Stat(string(t) + file); err != nil || info.Size() > maxStoreSize {
		return nil
	}
	data, _ := os.ReadFile(string(t) + file)
	return data
}

func (t tree) readPEM(files []string) (found roots) {
	for _, file := range files {
		found = append(found, parsePEM(t.read(file))...)
	}
	return found
}
