package jail

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/jail/launch"
	"github.com/postern-sh/postern/internal/link"
)

// defaultPath is searched when the environment has no PATH.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// A spawner is the one thread of init that is confined as commands are, and forks them all. So
// they inherit the confinement with no further program in between, and share one Landlock domain,
// in which they can reach each other's sockets.
type spawner struct {
	jobs chan func(setUp error)

	// These belong to the thread.
	identity *syscall.SysProcAttr
	network  int // the sandbox's namespace, to come back to after an offline command
}

// newSpawner starts the thread, which confines itself by the first plan to arrive.
func newSpawner(plans <-chan message) *spawner {
	s := &spawner{jobs: make(chan func(error))}
	go link.OnSpareThread(func() error { //nolint:errcheck // it never returns
		err := s.confine(plans)
		for job := range s.jobs {
			job(err)
		}
		return nil
	})
	return s
}

func (s *spawner) confine(plans <-chan message) (err error) {
	if s.network, err = link.OpenNamespace(); err != nil {
		return err
	}
	if err := enterMountNamespace(); err != nil {
		return err
	}
	if err := filterCalls(); err != nil {
		return err
	}
	plan := <-plans
	if s.identity, err = launch.InnerIdentity(plan.getInt("uid"), plan.getInt("gid")); err != nil {
		return err
	}
	if err := arrange(plan); err != nil {
		return err
	}
	if plan.has("landlock") {
		return restrictSockets(plan["socket"])
	}
	return nil
}

// spawn starts a command and returns its process id.
func (s *spawner) spawn(request message, stdio []int) (pid int, err error) {
	network := -1
	if request.has("offline") {
		if network, err = offlineNamespace(); err != nil {
			return 0, err
		}
		defer unix.Close(network)
	}
	done := make(chan struct{})
	s.jobs <- func(setUp error) {
		defer close(done)
		if err = setUp; err == nil {
			pid, err = s.forkIn(network, request, stdio)
		}
	}
	<-done
	return pid, err
}

func offlineNamespace() (fd int, err error) {
	err = link.InNewNamespace(func() (err error) {
		if err = isolate(); err == nil {
			fd, err = link.OpenNamespace()
		}
		return err
	})
	return fd, err
}

// forkIn forks in the given network namespace, or with -1 in the sandbox's.
func (s *spawner) forkIn(network int, request message, stdio []int) (int, error) {
	if network >= 0 {
		if err := unix.Setns(network, unix.CLONE_NEWNET); err != nil {
			return 0, fmt.Errorf("enter a network namespace: %w", err)
		}
		// Should this fail, later commands are offline too.
		defer func() { _ = unix.Setns(s.network, unix.CLONE_NEWNET) }()
	}
	sys := *s.identity
	sys.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	sys.Setpgid, sys.Foreground = request.has("group"), request.has("foreground")
	sys.Setsid, sys.Setctty = request.has("session"), request.has("terminal")
	if sys.Foreground {
		sys.Ctty = stdio[0] // for Foreground the number is init's, and for Setctty the command's
	}
	attr := &syscall.ProcAttr{Env: request["env"], Sys: &sys}
	if dir := request.get("dir"); unix.Access(dir, unix.X_OK) == nil {
		attr.Dir = dir
	}
	for _, fd := range stdio {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	return execute(request["arg"], attr)
}

// execute finds and starts a program as execvp(3) does.
func execute(args []string, attr *syscall.ProcAttr) (int, error) {
	var pid int
	program, err := lookPath(args[0], attr)
	if err == nil {
		pid, err = syscall.ForkExec(program, args, attr)
	}
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", program}, args[1:]), attr)
	}
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case 0:
		return pid, err
	case unix.ENOENT:
		return 0, &Error{Message: fmt.Sprintf("%q: command not found", args[0]), Status: StatusNotFound}
	case unix.EACCES, unix.EISDIR, unix.ENOTDIR, unix.ETXTBSY, unix.ELOOP, unix.E2BIG, unix.ENAMETOOLONG, unix.ELIBBAD:
		return 0, &Error{Message: fmt.Sprintf("cannot execute %q: %v", args[0], errno), Status: StatusCannotExecute}
	default:
		return 0, fmt.Errorf("start the command in its own namespaces: %w", err)
	}
}

// lookPath searches the command's PATH, which is not init's, from the command's directory.
func lookPath(name string, attr *syscall.ProcAttr) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	search, ok := lookupEnv(attr.Env, "PATH")
	if !ok {
		search = defaultPath
	}
	failure := unix.ENOENT
	for dir := range strings.SplitSeq(search, ":") {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(attr.Dir, dir)
		}
		path := filepath.Join(dir, name)
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
		failure = unix.EACCES
	}
	return "", failure
}
