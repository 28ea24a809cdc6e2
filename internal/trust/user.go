package trust

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// UserCA returns the CA of this user's lone runs, and makes it on first use.
func UserCA() (*CA, error) {
	path, data, err := readUserCA()
	if err != nil {
		return nil, err
	}
	ca, err := ParseCA(data)
	if err != nil {
		return nil, damaged(path, err)
	}
	return ca, nil
}

// UserKeyDir returns the directory that holds the user's CA, which a sandbox must not see.
func UserKeyDir() (string, error) { return userDir("XDG_DATA_HOME", ".local/share", "data") }

// UserCacheDir returns the directory under which the user's bundles are kept.
func UserCacheDir() (string, error) { return userDir("XDG_CACHE_HOME", ".cache", "cache") }

func damaged(path string, cause error) error {
	return fmt.Errorf("%s: %w (remove the file to get a new CA)", path, cause)
}

func readUserCA() (path string, data []byte, err error) {
	dir, err := UserKeyDir()
	if err != nil {
		return "", nil, err
	}
	path = filepath.Join(dir, "ca.pem")
	data, err = os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return path, data, err
	}
	ca, err := NewCA()
	if err == nil {
		err = createOnce(path, ca.Marshal(), 0o600)
	}
	if err != nil {
		return "", nil, fmt.Errorf("make a CA: %w", err)
	}
	data, err = os.ReadFile(path)
	return path, data, err
}

// createOnce puts a whole file at path, unless another process gets there first. It never replaces
// one, which that process may be using already.
func createOnce(path string, data []byte, mode fs.FileMode) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// userDir returns Postern's directory under an XDG base. A user with no home of their own to write
// in (a service account, a read-only root, sudo that kept HOME) gets one under the temporary directory.
func userDir(variable, underHome, kind string) (string, error) {
	base := os.Getenv(variable)
	if !filepath.IsAbs(base) {
		base = filepath.Join(os.Getenv("HOME"), underHome)
		if !isOurs(os.Getenv("HOME"), unix.Stat) {
			base = ""
		}
	}
	if dir := filepath.Join(base, "postern"); filepath.IsAbs(dir) && os.MkdirAll(dir, 0o700) == nil {
		return dir, nil
	}
	dir := filepath.Join(os.TempDir(), "postern-"+kind+"-"+strconv.Itoa(os.Geteuid()))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("%w (set %s to a directory that you can write)", err, variable)
	}
	// Anyone could have made this path first, to plant a CA whose key they hold.
	if !isOurs(dir, unix.Lstat) {
		return "", fmt.Errorf("%s belongs to another user (set %s to a directory that you can write)", dir, variable)
	}
	return dir, nil
}

func isOurs(dir string, stat func(string, *unix.Stat_t) error) bool {
	var st unix.Stat_t
	return stat(dir, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && int(st.Uid) == os.Geteuid()
}
