package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// keepSockets keeps the named sockets reachable, and returns their real paths.
func (p *planner) keepSockets(paths []string) ([]string, error) {
	var kept []string
	for _, path := range paths {
		resolved, err := resolve(path)
		if err != nil {
			return nil, fmt.Errorf("--socket %s: %w", path, errors.Unwrap(err))
		}
		if !isSocket(resolved) {
			return nil, fmt.Errorf("--socket %s: not a Unix socket", path)
		}
		p.keep(path)
		kept = append(kept, resolved)
	}
	return kept, nil
}

// maskSockets masks each of the host's sockets that can be found, but for the kept ones.
func (p *planner) maskSockets(mounts []mountEntry, kept []string) error {
	paths, err := boundSockets()
	if err != nil {
		return err
	}
	// A socket from another network namespace is not in that list. In a container it is a mount
	// of its own, or a variable names it.
	paths = append(paths, os.Getenv("SSH_AUTH_SOCK"), strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://"))
	for _, m := range mounts {
		if m.root != "/" && m.isLocal() {
			paths = append(paths, m.point)
		}
	}
	done := map[string]bool{}
	for _, path := range kept {
		done[path] = true
	}
	for _, path := range paths {
		if !filepath.IsAbs(path) || !isSocket(path) {
			continue
		}
		if path, err := resolve(path); err == nil && !done[path] {
			done[path] = true
			p.add(stepMask, path, "")
		}
	}
	return nil
}

// boundSockets lists the paths of the sockets in this network namespace.
func boundSockets() ([]string, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil {
		return nil, fmt.Errorf("list the host's sockets: %w", err)
	}
	var paths, renamedIn []string
	for _, path := range socketPaths(string(table)) {
		if _, err := os.Lstat(path); err == nil {
			paths = append(paths, path)
		} else if dir := filepath.Dir(path); !slices.Contains(renamedIn, dir) {
			renamedIn = append(renamedIn, dir)
		}
	}
	// The table has the name that a socket was bound to. ssh binds its control socket under a
	// temporary one.
	for _, dir := range renamedIn {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() == fs.ModeSocket {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths, nil
}

// socketPaths returns the distinct absolute paths in the text of /proc/net/unix.
func socketPaths(table string) []string {
	var paths []string
	for line := range strings.Lines(table) {
		// An abstract name starts with @, and belongs to the network namespace.
		if fields, path, ok := strings.Cut(line, " /"); ok && !strings.Contains(fields, "@") {
			paths = append(paths, "/"+strings.TrimSuffix(path, "\n"))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func isSocket(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

// A mountEntry says that root, a path in a file system of some kind, is mounted at point.
type mountEntry struct{ root, point, kind string }

// isLocal is false where a look at the mount could wait on a server.
func (m mountEntry) isLocal() bool {
	return !slices.ContainsFunc([]string{"nfs", "cifs", "smb", "ceph", "fuse", "autofs"}, func(prefix string) bool {
		return strings.HasPrefix(m.kind, prefix)
	})
}

func readMounts() ([]mountEntry, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("list the host's mounts: %w", err)
	}
	return parseMounts(string(table)), nil
}

func parseMounts(table string) []mountEntry {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var mounts []mountEntry
	for line := range strings.Lines(table) {
		before, after, _ := strings.Cut(line, " - ")
		kind, _, _ := strings.Cut(after, " ")
		if fields := strings.Split(before, " "); len(fields) > 4 {
			mounts = append(mounts, mountEntry{root: fields[3], point: unescape.Replace(fields[4]), kind: kind})
		}
	}
	return mounts
}
