package jail

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A place is something that exists on the host, by the path given and by the one with no symlinks.
type place struct {
	given, real string
	info        fs.FileInfo
}

// sortOut finds the directories and the regular files among paths.
func sortOut(paths []string) (dirs, files []place) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		given, _ := filepath.Abs(path)
		resolved, err := resolve(path)
		switch {
		case err != nil:
		case info.IsDir():
			dirs = append(dirs, place{given, resolved, info})
		case info.Mode().IsRegular():
			files = append(files, place{given, resolved, info})
		}
	}
	return dirs, files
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
