//go:build unix

package client

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// RuntimeDir returns the directory of this user's Postern sockets.
func RuntimeDir() string {
	uid, xdg := os.Geteuid(), os.Getenv("XDG_RUNTIME_DIR")
	// Root's login shells must find the same node as its daemons, which have no XDG variables.
	fromLogin := strings.TrimRight(xdg, "0123456789/") == "/run/user"
	switch {
	case filepath.IsAbs(xdg) && (uid != 0 || !fromLogin) && writable(xdg): // after su, it may be another user's
		return filepath.Join(xdg, "postern")
	case uid == 0 && writable("/run"):
		return "/run/postern"
	}
	return "/tmp/postern-" + strconv.Itoa(uid)
}

func writable(dir string) bool {
	const writeOK = 2
	return syscall.Access(dir, writeOK) == nil
}

// DefaultSocket returns where this user's postern serve listens unless told otherwise.
func DefaultSocket() string { return filepath.Join(RuntimeDir(), "node.sock") }

// RunSocket returns where this user's lone postern run of that name listens.
func RunSocket(name string) string { return filepath.Join(RuntimeDir(), "runs", name+".sock") }

// StateDir returns where this user's postern serve keeps its records unless told otherwise, or ""
// if the user has no home.
func StateDir() string {
	switch xdg, home := os.Getenv("XDG_STATE_HOME"), os.Getenv("HOME"); {
	case filepath.IsAbs(xdg):
		return filepath.Join(xdg, "postern")
	case os.Geteuid() == 0:
		return "/var/lib/postern"
	case filepath.IsAbs(home):
		return filepath.Join(home, ".local", "state", "postern")
	}
	return ""
}
