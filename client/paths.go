package client

import (
	"os"
	"path/filepath"
	"strconv"
)

// rootRuntimeDir is the same for root's login shells and for its daemons, which have no XDG variables.
const rootRuntimeDir = "/run/postern"

// RuntimeDir returns the directory of this user's Postern sockets.
func RuntimeDir() string {
	uid, dir := os.Geteuid(), os.Getenv("XDG_RUNTIME_DIR")
	switch {
	case uid == 0 && (!filepath.IsAbs(dir) || filepath.Dir(dir) == "/run/user"):
		return rootRuntimeDir
	case filepath.IsAbs(dir):
		return filepath.Join(dir, "postern")
	}
	return "/tmp/postern-" + strconv.Itoa(uid)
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
