package jail

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// controls reports whether fd is this process's controlling terminal.
func controls(fd int) bool {
	_, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return err == nil
}

// inForeground reports whether this process's group has the terminal.
func inForeground(terminal int) bool {
	group, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// giveTerminal puts a process group in the foreground. It can fail only once the terminal has hung
// up or the group has ended, when there is nothing left to do.
func giveTerminal(terminal, group int) {
	// From the background, the call would otherwise stop the caller.
	withBlocked(unix.SIGTTOU, func() { _ = unix.IoctlSetPointerInt(terminal, unix.TIOCSPGRP, group) })
}

// reclaimTerminal takes the terminal back from a group that has ended, for the sake of whatever
// started Postern and has no job control of its own.
func reclaimTerminal(terminal int) {
	group, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	if err == nil && errors.Is(unix.Kill(-int(group), 0), unix.ESRCH) {
		giveTerminal(terminal, unix.Getpgrp())
	}
}

// raise signals Postern's process group as the terminal would have, and returns once the signal has
// acted. For a stop that is when the group is continued, or at once if no shell is there to do so.
func raise(signal unix.Signal) {
	// The group's signal may go to another thread and act late. The one left pending for this thread
	// acts as soon as it is unblocked, unless SIGCONT has cleared it by then.
	withBlocked(signal, func() {
		_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), signal)
		_ = unix.Kill(0, signal)
	})
}

func withBlocked(signal unix.Signal, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (signal - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	f()
}
