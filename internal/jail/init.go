package jail

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// initName is init's argv[0]. It does not say "postern", so that a signal sent by that name
	// reaches Postern alone and is passed on: see groupSignals.
	initName = "sandbox-init"
	// controlFD is where init finds its connection to Postern.
	controlFD = 3
)

// IsInit reports whether this process was started as a jail's init. A program that uses this
// package must then call Init, before it does anything else.
func IsInit() bool {
	return len(os.Args) == 2 && os.Args[0] == initName && os.Getpid() == 1
}

// Init serves Postern until it hangs up, and returns an exit status. When the process exits, the
// kernel kills all that is left in the sandbox.
func Init() int {
	awaitNetwork := sync.OnceValues(func() (*network, error) { return buildNetwork(Kind(os.Args[1])) })
	go func() { _, _ = awaitNetwork() }()
	plans := make(chan message, 1)
	commands := newSupervisor(newSpawner(plans), func() error {
		_, err := awaitNetwork()
		return err
	})

	control, err := newWire(controlFD)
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
	return 0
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

// wait is wait4, begun again when a signal interrupts it.
func wait(pid, options int) (int, unix.WaitStatus, error) {
	for {
		var status unix.WaitStatus
		child, err := unix.Wait4(pid, &status, options, nil)
		if err != unix.EINTR { //nolint:errorlint // a bare errno
			return child, status, err
		}
	}
}
