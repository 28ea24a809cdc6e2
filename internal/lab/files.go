package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// mountFiles replaces the files and directories through which the machine's network would show.
func mountFiles() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	// Where resolv.conf is a link into /run, the new /run must hold its target.
	resolvConf, err := filepath.EvalSymlinks("/etc/resolv.conf")
	if err != nil {
		return err
	}
	for _, m := range [][3]string{{"proc", "/proc", ""}, {"tmpfs", "/run", "mode=755"}, {"tmpfs", "/dev/shm", ""}} {
		if err := unix.Mount(m[0], m[1], m[0], unix.MS_NOSUID|unix.MS_NODEV, m[2]); err != nil {
			return fmt.Errorf("mounting %s: %w", m[1], err)
		}
	}
	if strings.HasPrefix(resolvConf, "/run/") {
		if err := errors.Join(os.MkdirAll(filepath.Dir(resolvConf), 0o755), os.WriteFile(resolvConf, nil, 0o644)); err != nil {
			return err
		}
	}
	return errors.Join(
		unix.Sethostname([]byte("node")),
		cover("/etc/resolv.conf", "nameserver "+DNSAddr.String()+"\n"),
		cover("/etc/hosts", "127.0.0.1 localhost node\n::1 localhost\n"),
	)
}

// cover gives a system file other content, in the lab alone.
func cover(path, content string) error {
	file := filepath.Join(Dir, filepath.Base(path))
	if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
		return err
	}
	if err := unix.Mount(file, path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("covering %s: %w", path, err)
	}
	return nil
}

// extend adds to a system file, in the lab alone.
func extend(path, more string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return cover(path, string(content)+more)
}

// AddToHosts puts a name in the node's hosts file.
func AddToHosts(t T, name string, addr netip.Addr) {
	t.Helper()
	f, err := os.OpenFile(filepath.Join(Dir, "hosts"), os.O_WRONLY|os.O_APPEND, 0)
	Must(t, err)
	defer f.Close()
	_, err = fmt.Fprintln(f, addr, name)
	Must(t, err)
}

// TempDir returns a new directory with a short path, which every user may write in.
func TempDir(t T) string {
	t.Helper()
	dir := filepath.Join(Dir, Unique("d"))
	Must(t, mkdirShared(dir))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// File writes a file that every user may read, in a new directory, and returns its path.
func File(t T, name, content string) string {
	t.Helper()
	path := filepath.Join(TempDir(t), name)
	Must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func mkdirShared(dir string) error {
	return errors.Join(os.Mkdir(dir, 0o777), os.Chmod(dir, 0o777))
}
