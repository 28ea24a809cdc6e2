// Package launch forks a jail's init.
//
// It stands apart from package jail, and imports nothing that needs os, so that Go initialises it
// before the libraries that take most of Postern's start-up time. For postern run it forks init right
// then, and the two processes start side by side and not one after the other.
package launch

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// Name is init's argv[0]. It does not say "postern", so that a signal sent by that name reaches
	// Postern alone, which passes it on. The arguments are a Network, and the ids of Postern's user and group.
	Name = "sandbox-init"
	// ControlFD is where init finds its connection to Postern.
	ControlFD = 3

	// Package syscall lacks these, which are the same on every architecture.
	sysCloseRange, closeRangeCloexec = 436, 4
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
	args, _ := read("/proc/self/cmdline") // each ends in a zero
	for len(args) > 0 && args[0] != 0 {
		args = args[1:]
	}
	if run := "\x00run\x00"; len(args) > len(run) && args[:len(run)] == run {
		headStart.Store(New(Linked))
	}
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
	if _, _, errno := syscall.RawSyscall(sysCloseRange, 3, 1<<32-1, closeRangeCloexec); errno != 0 {
		return 0, failed("close off inherited descriptors", errno)
	}
	sys, err := outerIdentity()
	if err != nil {
		return 0, err
	}
	sys.Pdeathsig = syscall.SIGKILL
	sys.Cloneflags |= syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID
	if network != Joined {
		sys.Cloneflags |= syscall.CLONE_NEWNET
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, failed("open a socket pair", err)
	}
	defer syscall.Close(pair[1])
	// Init gets neither Postern's environment nor its stdio. Each command brings its own.
	const closed = ^uintptr(0)
	args := []string{Name, string(network), strconv.Itoa(syscall.Geteuid()), strconv.Itoa(syscall.Getegid())}
	pid, err = syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{
		Files: []uintptr{closed, closed, closed, ControlFD: uintptr(pair[1])}, Sys: sys,
		// A processor for each of set-up's threads, however large or small the host.
		Env: []string{"GOMAXPROCS=4", "GODEBUG=containermaxprocs=0,updatemaxprocs=0"},
	})
	if err != nil {
		_ = syscall.Close(pair[0])
		return 0, failed("create the sandbox's namespaces", err)
	}
	i.control = pair[0]
	return pid, nil
}

// Wait is wait4, begun again when a signal interrupts it.
func Wait(pid, options int) (int, syscall.WaitStatus, error) {
	for {
		var status syscall.WaitStatus
		child, err := syscall.Wait4(pid, &status, options, nil)
		if err != syscall.EINTR {
			return child, status, err
		}
	}
}

type stepError struct {
	step string
	err  error
}

func (e stepError) Error() string { return e.step + ": " + e.err.Error() }
func (e stepError) Unwrap() error { return e.err }

// failed names the step that gave err, unless that is nil.
func failed(step string, err error) error {
	if err == nil {
		return nil
	}
	return stepError{step, err}
}
