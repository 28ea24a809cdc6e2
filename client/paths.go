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
