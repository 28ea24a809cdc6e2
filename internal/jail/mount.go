package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// scratchDir holds what init mounts from. It is covered before a command starts.
const scratchDir = "/run/.postern"

const (
	emptyFile = scratchDir + "/file"
	emptyDir  = scratchDir + "/dir"
)

// enterMountNamespace gives the calling thread its own mounts, with a /proc that shows the sandbox
// alone. The rest of init keeps the host's, and so can still write network settings.
func enterMountNamespace() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("create a mount namespace: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	return nil
}

// A mounter carries out a plan.
type mounter struct {
	sources map[string]int // the host's paths, opened before anything was hidden
	scratch int            // how many names in scratchDir are taken
}

func arrange(plan message) error {
	// What init makes has the modes given here. The thread's umask is its own, and commands inherit it.
	defer unix.Umask(unix.Umask(0o022))
	m := mounter{sources: map[string]int{}}
	defer m.close()
	var steps []step
	for s := range slices.Chunk(plan["step"], 3) {
		steps = append(steps, step{s[0], s[1], s[2]})
	}
	if err := m.open(steps); err != nil {
		return err
	}
	for _, s := range steps {
		if err := m.do(s); err != nil {
			return fmt.Errorf("%s %s: %w", s.kind, s.path, err)
		}
	}
	if err := m.lockDown(plan); err != nil {
		return err
	}
	if dir := plan.get("dir"); dir != "" {
		return os.Chdir(dir)
	}
	return nil
}

func (m *mounter) open(steps []step) error {
	for _, s := range steps {
		if _, ok := m.sources[s.arg]; ok || (s.kind != stepKeep && s.kind != stepBind && s.kind != stepCopy) {
			continue
		}
		fd, err := unix.Open(s.arg, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", s.arg, err)
		}
		m.sources[s.arg] = fd
	}
	return nil
}

func (m *mounter) close() {
	for _, fd := range m.sources {
		_ = unix.Close(fd)
	}
}

// source returns a path that leads to the host's, hidden or not.
func (m *mounter) source(path string) string {
	return "/proc/self/fd/" + strconv.Itoa(m.sources[path])
}

func (m *mounter) do(s step) error {
	if s.kind == stepMkdir || s.kind == stepSymlink || s.kind == stepKeep {
		if _, err := os.Lstat(s.path); err == nil {
			return nil // it came back with something else
		}
		if err := os.MkdirAll(filepath.Dir(s.path), 0o755); err != nil {
			return err
		}
	}
	switch s.kind {
	case stepHide:
		err := unix.Mount("postern", s.path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode="+s.arg)
		if err == nil && s.path == "/run" {
			err = errors.Join(os.MkdirAll(emptyDir, 0o755), os.WriteFile(emptyFile, nil, 0o444))
		}
		return ignoreMissing(err) // as it is when it lies in another hidden directory
	case stepMkdir:
		mode, _ := strconv.ParseUint(s.arg, 8, 32)
		return errors.Join(unix.Mkdir(s.path, 0), unix.Chmod(s.path, uint32(mode)))
	case stepSymlink:
		return os.Symlink(s.arg, s.path)
	case stepKeep:
		return makeAndBind(m.source(s.arg), s.path, 0)
	case stepMask:
		return ignoreMissing(bind(emptyFile, s.path, 0))
	case stepWrite:
		file := m.scratchName()
		if err := os.WriteFile(file, []byte(s.arg), 0o644); err != nil {
			return err
		}
		return bind(file, s.path, 0)
	case stepBind:
		return makeAndBind(m.source(s.arg), s.path, unix.MOUNT_ATTR_RDONLY)
	case stepCopy:
		dir := m.scratchName()
		if err := os.CopyFS(dir, os.DirFS(m.source(s.arg))); err != nil {
			return err
		}
		return makeAndBind(dir, s.path, 0)
	}
	return errors.ErrUnsupported
}

func (m *mounter) scratchName() string {
	m.scratch++
	return filepath.Join(scratchDir, strconv.Itoa(m.scratch))
}

// lockDown closes the ways by which a command could reach past the mounts.
func (m *mounter) lockDown(plan message) error {
	// Through these a process can pose as a virtual machine, and talk to the host's vsock servers.
	for _, device := range []string{"/dev/vsock", "/dev/vhost-vsock"} {
		if err := ignoreMissing(bind(emptyFile, device, 0)); err != nil {
			return fmt.Errorf("mask %s: %w", device, err)
		}
	}
	// These obey the real root whatever its capabilities, and can make the kernel run programs.
	if plan.getInt("uid") == 0 {
		for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"} {
			if err := ignoreMissing(bind(path, path, unix.MOUNT_ATTR_RDONLY)); err != nil {
				return fmt.Errorf("make %s read-only: %w", path, err)
			}
		}
		err := unix.MountSetattr(unix.AT_FDCWD, "/sys", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		if err := ignoreMissing(err); err != nil && !errors.Is(err, unix.EINVAL) { // EINVAL: nothing is mounted there
			return fmt.Errorf("make /sys read-only: %w", err)
		}
	}
	if err := m.pin(plan["pin"]); err != nil {
		return fmt.Errorf("pin the directories above Postern's own: %w", err)
	}
	if err := bind(emptyDir, scratchDir, unix.MOUNT_ATTR_RDONLY); err != nil {
		return fmt.Errorf("cover %s: %w", scratchDir, err)
	}
	return nil
}

// pin keeps paths from being renamed or removed. Otherwise a command could move ~/.local aside, and
// the next run would hide a new key directory and leave the old one in view.
//
// The kernel refuses to rename whatever is a mount point anywhere in the namespace. So the mounts go
// in a second view of the tree, out of sight: in place they would break renames and hard links
// across them.
func (m *mounter) pin(paths []string) error {
	slices.Sort(paths)
	views := map[string]string{}
	for _, path := range slices.Backward(slices.Compact(paths)) { // children first
		top, rest, ok := strings.Cut(path[1:], "/")
		if !ok {
			continue // only root can rename it, and root can read the disk
		}
		if views[top] == "" {
			views[top] = m.scratchName()
			if err := makeAndBind("/"+top, views[top], 0); err != nil {
				return err
			}
		}
		cover := emptyFile
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			cover = emptyDir
		}
		if err := bind(cover, filepath.Join(views[top], rest), 0); err != nil {
			return err
		}
	}
	return nil
}

// makeAndBind is bind, after making a target that is missing.
func makeAndBind(source, target string, attributes uint64) error {
	if _, err := os.Lstat(target); errors.Is(err, fs.ErrNotExist) {
		info, err := os.Stat(source)
		switch {
		case err != nil:
		case info.IsDir():
			err = os.MkdirAll(target, 0o755)
		default:
			err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
		}
		if err != nil {
			return err
		}
	}
	return bind(source, target, attributes)
}

// bind mounts source, with all that is mounted below it, over target. If target is a symlink it
// covers the link itself.
func bind(source, target string, attributes uint64) error {
	// A tree that is never attached takes an RCU grace period to drop.
	if err := unix.Lstat(target, new(unix.Stat_t)); err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if attributes != 0 {
		if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes}); err != nil {
			return err
		}
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
