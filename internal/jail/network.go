package jail

import (
	"cmp"

	"github.com/postern-sh/postern/internal/jail/launch"
	"github.com/postern-sh/postern/internal/link"
)

// A network is what init keeps of the link that it built.
type network struct {
	veth    link.Veth
	gateway int   // the gateway's namespace
	sockets []int // until Postern takes them
	tapped  bool
}

// buildNetwork sets up init's own namespace as the sandbox's.
func buildNetwork(kind launch.Network) (n *network, err error) {
	n = new(network)
	switch kind {
	case launch.Joined:
		return n, nil
	case launch.Offline:
		return n, isolate()
	}
	if n.veth.Namespace, err = link.OpenNamespace(); err != nil {
		return nil, err
	}
	return n, sideBySide(func() error { return link.InNewNamespace(n.buildGateway) }, isolate)
}

func (n *network) buildGateway() (err error) {
	if n.gateway, err = link.OpenNamespace(); err != nil {
		return err
	}
	if err := sideBySide(n.veth.Connect, func() error { return link.InNamespace(n.gateway, link.Steer) }); err != nil {
		return err
	}
	sockets, err := link.OpenSockets()
	if err != nil {
		return err
	}
	n.sockets = sockets.Descriptors()
	return nil
}

// sideBySide runs here on the caller's goroutine, and there on another.
func sideBySide(here, there func() error) error {
	other := make(chan error, 1)
	go func() { other <- there() }()
	return cmp.Or(here(), <-other)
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
		if n.tapped = request.has("tap"); n.tapped {
			if err := link.InNamespace(n.gateway, n.veth.AddTap); err != nil {
				return nil, err
			}
		}
		fds, n.sockets = n.sockets, nil
		return fds, nil
	}
	open := func() (err error) {
		fds, err = link.NewSockets(request.getInt("family"), request.getInt("kind"), request.getInt("most"))
		return err
	}
	if n.tapped { // the guest is across the link, and this namespace has no address
		err = link.InNamespace(n.gateway, open)
	} else {
		err = open()
	}
	return fds, err
}
