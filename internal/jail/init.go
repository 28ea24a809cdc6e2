package jail

import (
	"os"
	"sync"

	"github.com/postern-sh/postern/internal/jail/launch"
)

// Any program that links this package becomes init when it is started as one. Waiting for main would
// mean waiting for the initialisation of libraries that init has no use for.
func init() {
	if kind, ok := launch.IsInit(); ok {
		runInit(kind)
		os.Exit(0)
	}
}

// runInit serves Postern until it hangs up. When the process exits, the kernel kills all that is left
// in the sandbox.
func runInit(kind launch.Network) {
	awaitNetwork := sync.OnceValues(func() (*network, error) { return buildNetwork(kind) })
	go func() { _, _ = awaitNetwork() }()
	plans := make(chan message, 1)
	commands := newSupervisor(newSpawner(plans), func() error {
		_, err := awaitNetwork()
		return err
	})

	control, err := newWire(launch.ControlFD)
	for err == nil {
		var request message
		var fds []int
		if request, fds, err = control.receive(); err != nil {
			break
		}
		switch request.get("op") {
		case opConfine:
			plans <- request
		case opSession:
			for _, fd := range fds {
				go commands.serve(fd, request.has("main"))
			}
		default:
			err = answer(control, request, awaitNetwork)
		}
	}
}

// answer replies to a request for sockets, and keeps none of them.
func answer(control *wire, request message, awaitNetwork func() (*network, error)) error {
	n, err := awaitNetwork()
	if err != nil {
		return control.send(report(err))
	}
	fds, err := n.take(request)
	defer closeAll(fds)
	return control.send(report(err), fds...)
}
