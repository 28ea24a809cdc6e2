package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// plainID is the plain user's user and group id: one that no machine's own user is likely to have.
const plainID = 4242

// A User says how programs run: as whom, in which namespace and with which environment.
type User struct {
	Name string
	ID   int
	// Home holds the user's XDG directories, and is where programs start. Runtime is XDG_RUNTIME_DIR.
	Home, Runtime string

	ns       *Namespace
	env      []string
	attached bool
	capMiB   int
}

func addUsers() error {
	base := cleanEnvironment()
	Root = User{Name: "root", ns: Node, env: base}
	Plain = User{Name: "plain", ID: plainID, ns: Node, env: base}
	if err := errors.Join(Root.house("root"), Plain.house("plain")); err != nil {
		return err
	}
	// This process gets root's environment too, for the code under test that runs in it.
	os.Clearenv()
	for _, entry := range Root.env {
		key, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(key, value); err != nil {
			return err
		}
	}
	return errors.Join(
		extend("/etc/passwd", fmt.Sprintf("plain:*:%d:%[1]d::%s:/bin/sh\n", plainID, Plain.Home)),
		extend("/etc/group", fmt.Sprintf("plain:x:%d:\n", plainID)))
}

// cleanEnvironment keeps nothing of the machine's that could point a program at a proxy, a
// registry or other roots.
func cleanEnvironment() []string {
	// The system's directories come before the user's own, which the plain user may not read.
	path := []string{filepath.Join(Dir, "bin"), filepath.Join(Repo, ".tools", "bin"),
		"/usr/local/go/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", os.Getenv("PATH")}
	env := []string{
		"PATH=" + strings.Join(path, ":"), "LANG=C.UTF-8", "TERM=" + cmp.Or(os.Getenv("TERM"), "xterm"),
		"RUSTUP_HOME=" + cmp.Or(os.Getenv("RUSTUP_HOME"), filepath.Join(os.Getenv("HOME"), ".rustup")),
		"GORACE=" + raceOptions + " log_path=" + filepath.Join(Dir, "race", "report"),
	}
	for _, entry := range os.Environ() {
		if strings.HasPrefix(entry, "LAB_") && !strings.HasPrefix(entry, stageVar+"=") {
			env = append(env, entry)
		}
	}
	return append(env, stageVar+"=child")
}

// house gives the user empty home and runtime directories.
func (u *User) house(label string) (err error) {
	u.Home, u.Runtime = filepath.Join(Dir, "home", label), filepath.Join("/run/user", label)
	for _, dir := range []string{u.Home, u.Runtime} {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(dir), 0o755), os.Mkdir(dir, 0o700), u.Own(dir))
	}
	*u = u.With("USER="+u.Name, "LOGNAME="+u.Name, "HOME="+u.Home, "XDG_RUNTIME_DIR="+u.Runtime,
		"XDG_CONFIG_HOME="+u.Home+"/.config", "XDG_CACHE_HOME="+u.Home+"/.cache",
		"XDG_DATA_HOME="+u.Home+"/.local/share", "XDG_STATE_HOME="+u.Home+"/.local/state")
	return err
}

// Own makes a file the user's.
func (u User) Own(path string) error {
	if !RealRoot() {
		return nil // Both users are the same one to the machine.
	}
	return os.Chown(path, u.ID, u.ID)
}

// Fresh returns the user with empty home and runtime directories. Otherwise all tests share them,
// and so share a CA and see each other's runs.
func (u User) Fresh(t T) User {
	t.Helper()
	Must(t, u.house(Unique(u.Name)))
	return u
}

// In returns the user with programs that start in another network namespace.
func (u User) In(ns *Namespace) User {
	u.ns = ns
	return u
}

// With returns the user with more variables, each "NAME=value".
func (u User) With(env ...string) User {
	u.env = slices.Concat(u.env, env)
	return u
}

// Attached returns the user with programs that stay in this process's session, instead of each
// leading its own. They then share its terminal, and its slice of a kernel that schedules by session.
func (u User) Attached() User {
	u.attached = true
	return u
}

// Command returns a command that the test may adjust before Launch.
func (u User) Command(argv ...string) *exec.Cmd {
	noteSources()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = u.Home, slices.Clone(u.env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: !u.attached}
	switch {
	case u.ID == 0:
	case RealRoot():
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: plainID, Gid: plainID}
	default:
		mapSelf(cmd.SysProcAttr, plainID)
	}
	return cmd
}
