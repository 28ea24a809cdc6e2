package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A place is something that exists on the host, by the path given and by the one with no symlinks.
type place struct {
	given, real string
	info        fs.FileInfo
}

// sortOut finds the directories and the regular files among paths, and those that it may not look for.
func sortOut(paths []string) (dirs, files []place, denied []string) {
	for _, path := range paths {
		var given, resolved string
		info, err := os.Stat(path)
		if err == nil {
			given, _ = filepath.Abs(path)
			resolved, err = resolve(path)
		}
		switch {
		case errors.Is(err, fs.ErrPermission):
			denied = append(denied, path)
		case err != nil:
		case info.IsDir():
			dirs = append(dirs, place{given, resolved, info})
		case info.Mode().IsRegular():
			files = append(files, place{given, resolved, info})
		}
	}
	return dirs, files, denied
}

// checkDenied passes only paths that another user's directory bars. A command could lock one of this
// user's, so that the next run finds nothing to hide behind it, and there unlock it again.
func checkDenied(paths []string) error {
	for _, path := range paths {
		_, err := resolve(path)
		barrier := filepath.Dir(path)
		if at, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrPermission) {
			barrier = filepath.Dir(at.Path)
			if st := new(unix.Stat_t); unix.Stat(barrier, st) == nil && int(st.Uid) != os.Geteuid() {
				continue
			}
		}
		return &Error{
			Message: fmt.Sprintf("cannot hide %q from the sandbox: you may not search %q", path, barrier),
			Remedy:  "give yourself that right back with `chmod u+x`",
		}
	}
	return nil
}

func modeOf(info fs.FileInfo) string {
	mode := uint64(info.Mode().Perm())
	if info.Mode()&fs.ModeSticky != 0 {
		mode |= 0o1000
	}
	return strconv.FormatUint(mode, 8)
}

// within reports whether path is dir or below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}

// resolve returns an absolute path with no symlinks.
func resolve(path string) (string, error) {
	if path == "" {
		return "", &fs.PathError{Op: "resolve", Err: fs.ErrNotExist} // and not the working directory
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// resolveParent is resolve for all but the last element.
func resolveParent(path string) string {
	if dir, err := resolve(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
