// Package launch forks a jail's init.
//
// It stands apart from package jail, and imports little, so that Go initialises it before the
// libraries that take most of Postern's start-up time. For postern run it forks init right then, and
// the two processes start side by side and not one after the other.
package launch

import (
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// name is init's argv[0]. It does not say "postern", so that a signal sent by that name reaches
	// Postern alone, which passes it on.
	name = "sandbox-init"
	// ControlFD is where init finds its connection to Postern.
	ControlFD = 3
)

// A Network says what network namespace init starts in.
type Network string

// The networks.
const (
	// Linked is a new namespace, which init joins to a new gateway.
	Linked Network = "linked"
	// Offline is a new namespace with loopback alone.
	Offline Network = "offline"
	// Joined is the namespace of the thread that forks.
	Joined Network = "joined"
)

// headStart holds the init that was forked for postern run, until New hands it out.
var headStart atomic.Pointer[Init]

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" {
		headStart.Store(New(Linked))
	}
}

// IsInit reports whether this process is a jail's init, and in what network.
func IsInit() (Network, bool) {
	if len(os.Args) != 2 || os.Args[0] != name || os.Getpid() != 1 {
		return "", false
	}
	return Network(os.Args[1]), true
}

// An Init is a process that is being forked.
type Init struct {
	forked  chan struct{} // closed once the rest is set
	control int
	err     error
}

// New begins to fork an init in a new network namespace.
func New(network Network) *Init {
	if network == Linked {
		if early := headStart.Swap(nil); early != nil {
			return early
		}
	}
	return On(network, func(fork func() error) error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		return fork()
	})
}

// On is New for a caller that prepares the thread. onThread must stay on it until fork returns.
func On(network Network, onThread func(fork func() error) error) *Init {
	i := &Init{forked: make(chan struct{})}
	var once sync.Once
	finish := func(err error) {
		once.Do(func() {
			i.err = err
			close(i.forked)
		})
	}
	go func() {
		finish(onThread(func() error {
			pid, err := i.fork(network)
			if finish(err); err == nil {
				_, _, _ = Wait(pid, 0) // init is killed when the thread that forked it ends
			}
			return nil
		}))
	}()
	return i
}

// Control waits for the fork, and gives the caller a connection to init, which ends when it is closed.
func (i *Init) Control() (fd int, err error) {
	<-i.forked
	return i.control, i.err
}

func (i *Init) fork(network Network) (pid int, err error) {
	// Whatever Postern inherited beyond stdio could be a connection to anywhere.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return 0, os.NewSyscallError("close off inherited descriptors", err)
	}
	sys, err := outerIdentity()
	if err != nil {
		return 0, err
	}
	sys.Pdeathsig, sys.Cloneflags = unix.SIGKILL, unix.CLONE_NEWUSER|unix.CLONE_NEWPID
	if network != Joined {
		sys.Cloneflags |= unix.CLONE_NEWNET
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("open a socket pair", err)
	}
	defer unix.Close(pair[1])
	// Init gets neither Postern's environment nor its stdio. Each command brings its own.
	const closed = ^uintptr(0)
	pid, err = syscall.ForkExec("/proc/self/exe", []string{name, string(network)}, &syscall.ProcAttr{
		Files: []uintptr{closed, closed, closed, ControlFD: uintptr(pair[1])}, Sys: sys,
		Env: []string{"GOMAXPROCS=4"}, // one for each of set-up's threads, however large or small the host
	})
	if err != nil {
		_ = unix.Close(pair[0])
		return 0, os.NewSyscallError("create the sandbox's namespaces", err)
	}
	i.control = pair[0]
	return pid, nil
}

// Wait is wait4, begun again when a signal interrupts it.
func Wait(pid, options int) (int, unix.WaitStatus, error) {
	for {
		var status unix.WaitStatus
		child, err := unix.Wait4(pid, &status, options, nil)
		if err != unix.EINTR {
			return child, status, err
		}
	}
}
