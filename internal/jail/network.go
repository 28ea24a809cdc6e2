package jail

import (
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
)

// A network is what init keeps of the link that it built.
type network struct {
	kind    Kind
	sockets []int // until Postern takes them
	gateway int   // the gateway's namespace
}

// buildNetwork sets up init's own namespace as the sandbox's.
func buildNetwork(kind Kind) (*network, error) {
	n := &network{kind: kind}
	switch kind {
	case joined:
		return n, nil
	case Offline:
		return n, isolate()
	}
	sandbox, err := link.OpenNamespace()
	if err != nil {
		return nil, err
	}
	defer unix.Close(sandbox)
	if err := link.InNewNamespace(func() error { return n.buildGateway(sandbox) }); err != nil {
		return nil, err
	}
	return n, link.Unprivilege()
}

func (n *network) buildGateway(sandbox int) (err error) {
	if n.gateway, err = link.OpenNamespace(); err != nil {
		return err
	}
	veth := link.Veth{Namespace: sandbox}
	if err := veth.Connect(); err != nil {
		return err
	}
	if n.kind == Tapped {
		if err := veth.AddTap(); err != nil {
			return err
		}
	}
	if err := link.Steer(); err != nil {
		return err
	}
	sockets, err := link.OpenSockets()
	if err != nil {
		return err
	}
	n.sockets = sockets.Descriptors()
	return nil
}

// isolate makes the calling thread's new namespace usable with no link.
func isolate() error {
	if err := link.RaiseLoopback(); err != nil {
		return err
	}
	return link.Unprivilege()
}

// take returns the sockets that a request asks for.
func (n *network) take(request message) (fds []int, err error) {
	if request.get("op") == opNetwork {
		fds, n.sockets = n.sockets, nil
		return fds, nil
	}
	open := func() error {
		fd, err := unix.Socket(request.getInt("family"), request.getInt("kind")|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			fds = []int{fd}
		}
		return err
	}
	if n.kind == Tapped { // the guest is across the link, and this namespace has no address
		err = link.InNamespace(n.gateway, open)
	} else {
		err = open()
	}
	return fds, err
}
