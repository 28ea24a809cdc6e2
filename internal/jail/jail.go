// Package jail runs commands whose only way to the network is a gateway.
//
// There are three layers of process:
//
//	Postern    on the host; holds the gateway's sockets
//	init       Postern again, as process 1 of new user, PID and network namespaces
//	commands   each in a further user and mount namespace, so that it cannot undo init's work
//
// Start, Confine and Network overlap: init builds the network while Postern reads the policy, and
// arranges the mounts while Postern opens the gateway. No command starts unless all of it worked.
package jail

import (
	"fmt"
	"math"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
)

// A Kind says what network a jail has.
type Kind string

// The kinds of network.
const (
	// Linked is a new namespace with a link to a new gateway.
	Linked Kind = "linked"
	// Tapped is like Linked, with the link bridged to a tap device for a virtual machine.
	Tapped Kind = "tapped"
	// Offline is a new namespace with loopback alone.
	Offline Kind = "offline"
	// joined is a namespace that exists already.
	joined Kind = "joined"
)

// A Jail is Postern's hold on one init, and so on every process of a sandbox.
type Jail struct {
	kind        Kind
	interrupted bool // Ctrl-C ended the main command

	forked  chan struct{} // closed once forkErr is set
	forkErr error

	mu      sync.Mutex // keeps a request and its reply together
	control *wire
}

// Start begins to build a jail, and does not wait for it.
func Start(kind Kind) (*Jail, error) {
	return start(kind, link.OnSpareThread)
}

// Join is Start for the network namespace at path, which only root may enter.
func Join(path string) (*Jail, error) {
	return start(joined, func(fork func() error) error {
		namespace, err := os.Open(path)
		if err != nil {
			return err
		}
		defer namespace.Close()
		return link.InNamespace(int(namespace.Fd()), fork)
	})
}

func start(kind Kind, onThread func(func() error) error) (*Jail, error) {
	// Whatever Postern inherited beyond stdio could be a connection to anywhere.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, explain(fmt.Errorf("close off inherited descriptors: %w", err))
	}
	control, theirs, err := wirePair()
	if err != nil {
		return nil, err
	}
	j := &Jail{kind: kind, control: control, forked: make(chan struct{})}
	forked := sync.OnceFunc(func() {
		_ = unix.Close(theirs)
		close(j.forked)
	})
	go func() {
		defer forked()
		err := onThread(func() error {
			pid, err := forkInit(kind, theirs)
			if err != nil {
				return err
			}
			forked()
			// Init is killed when the thread that forked it ends, so this one stays.
			_, _, _ = wait(pid, 0)
			return nil
		})
		if err != nil {
			j.forkErr = explain(err)
		}
	}()
	return j, nil
}

func forkInit(kind Kind, control int) (pid int, err error) {
	attr, err := outerIdentity()
	if err != nil {
		return 0, err
	}
	attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWPID
	if kind != joined {
		attr.Cloneflags |= unix.CLONE_NEWNET
	}
	attr.Pdeathsig = unix.SIGKILL
	// Init gets neither environment nor stdio. Each command brings its own.
	const closed = ^uintptr(0)
	pid, err = syscall.ForkExec("/proc/self/exe", []string{initName, string(kind)},
		&syscall.ProcAttr{Files: []uintptr{closed, closed, closed, uintptr(control)}, Sys: attr})
	if err != nil {
		return 0, fmt.Errorf("create the sandbox's namespaces: %w", err)
	}
	return pid, nil
}

// Confine tells init what commands may see. It must be called once, before Network and Run.
func (j *Jail) Confine(v View) error {
	plan, err := v.plan()
	if err != nil {
		return err
	}
	<-j.forked
	if j.forkErr != nil {
		return j.forkErr
	}
	return j.tell(plan)
}

// Network waits for the link of a Linked or Tapped jail. The caller owns the sockets.
func (j *Jail) Network() (*link.Sockets, link.Inside, error) {
	fds, err := j.ask(message{"op": {opNetwork}})
	if err != nil {
		return nil, link.Inside{}, explain(err)
	}
	inside := link.Inside{Socket: j.socket, Addrs: []netip.Addr{link.SandboxAddr}}
	if j.kind == Linked {
		inside.Addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback(), link.SandboxAddr}
	}
	sockets, err := link.SocketsFrom(fds)
	return sockets, inside, err
}

// socket has init open a socket, since a plain user cannot enter the namespace.
func (j *Jail) socket(family, kind int) (int, error) {
	fds, err := j.ask(message{"op": {opSocket}}.withInt("family", family).withInt("kind", kind))
	if err != nil {
		return -1, err
	}
	if len(fds) != 1 {
		return -1, unix.EMFILE // the kernel drops a descriptor for which there is no room
	}
	return fds[0], nil
}

func (j *Jail) tell(m message, fds ...int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.control.send(m, fds...)
}

func (j *Jail) ask(m message) ([]int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.control.send(m); err != nil {
		return nil, err
	}
	reply, fds, err := j.control.receive()
	if err != nil {
		return nil, err
	}
	return fds, reply.failure()
}

// Close ends init, and with it every process of the sandbox. It does not wait for the kernel to
// take the namespaces down, which is slower than building them.
func (j *Jail) Close() {
	j.control.close()
}
