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
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/jail/launch"
	"github.com/postern-sh/postern/internal/link"
)

// A Jail is Postern's hold on one init, and so on every process of a sandbox.
type Jail struct {
	connect     func() (*wire, error) // waits for the fork
	signalled   bool                  // a signal ended the main command
	interrupted bool                  // that was Ctrl-C

	mu sync.Mutex // keeps a request and its reply together
}

// Start begins to build a jail with a link to a new gateway, and does not wait for it.
func Start() *Jail { return hold(launch.New(launch.Linked)) }

// StartOffline is Start for a jail with loopback alone.
func StartOffline() *Jail { return hold(launch.New(launch.Offline)) }

// Join is Start for the network namespace at path, which only root may enter.
func Join(path string) *Jail {
	return hold(launch.On(launch.Joined, func(fork func() error) error {
		namespace, err := os.Open(path)
		if err != nil {
			return err
		}
		defer namespace.Close()
		return link.InNamespace(descriptor(namespace), fork)
	}))
}

func hold(process *launch.Init) *Jail {
	return &Jail{connect: sync.OnceValues(func() (*wire, error) {
		fd, err := process.Control()
		if err != nil {
			return nil, explain(err)
		}
		return newWire(fd)
	})}
}

// Confine tells init what commands may see. It must be called once, before Network and Run.
func (j *Jail) Confine(v View) error {
	plan, err := v.plan()
	if err != nil {
		return err
	}
	return j.tell(plan)
}

// Network waits for the link of a jail from Start. The caller owns the sockets. With tap, the link is
// bridged to a tap device for a virtual machine, and commands have no network of their own.
func (j *Jail) Network(tap bool) (*link.Sockets, link.Inside, error) {
	fds, err := j.ask(message{"op": {opNetwork}}.withFlag("tap", tap))
	if err != nil {
		return nil, link.Inside{}, explain(err)
	}
	inside := link.Inside{Sockets: j.sockets, Addrs: []netip.Addr{link.SandboxAddr}}
	if !tap {
		inside.Addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback(), link.SandboxAddr}
	}
	sockets, err := link.SocketsFrom(fds)
	return sockets, inside, err
}

// sockets has init open them, since a plain user cannot enter the namespace.
func (j *Jail) sockets(family, kind, most int) ([]int, error) {
	fds, err := j.ask(message{"op": {opSockets}}.withInt("family", family).withInt("kind", kind).withInt("most", most))
	if err == nil && len(fds) == 0 {
		return nil, unix.EMFILE // the kernel drops a descriptor for which there is no room
	}
	return fds, err
}

func (j *Jail) tell(m message, fds ...int) error {
	control, err := j.connect()
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return control.send(m, fds...)
}

func (j *Jail) ask(m message) ([]int, error) {
	control, err := j.connect()
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := control.send(m); err != nil {
		return nil, err
	}
	reply, fds, err := control.receive()
	if err != nil {
		return nil, err
	}
	return fds, reply.failure()
}

// Close ends init, and with it every process of the sandbox. It does not wait for the kernel to
// take the namespaces down, which is slower than building them.
func (j *Jail) Close() {
	if control, err := j.connect(); err == nil {
		control.close()
	}
}
