package jail

import (
	"fmt"
	"os"
	"sync"

	"github.com/postern-sh/postern/internal/jail/launch"
)

// Any program that links this package becomes init when it is started as one. Waiting for main would
// mean waiting for the initialisation of libraries that init has no use for.
func init() {
	if len(os.Args) == 4 && os.Args[0] == launch.Name && os.Getpid() == 1 {
		runInit(launch.Network(os.Args[1]), becomeRoot(os.Args[2], os.Args[3]))
		os.Exit(0)
	}
}

// becomeRoot maps a plain user's ids to root's in init's namespace. Root's were mapped by Postern.
func becomeRoot(uid, gid string) error {
	if uid == "0" {
		return nil
	}
	for _, file := range [][2]string{{"setgroups", "deny"}, {"uid_map", "0 " + uid + " 1"}, {"gid_map", "0 " + gid + " 1"}} {
		if err := os.WriteFile("/proc/self/"+file[0], []byte(file[1]), 0); err != nil {
			return fmt.Errorf("map the user into the sandbox: %w", err)
		}
	}
	return nil
}

// runInit serves Postern until it hangs up. When the process exits, the kernel kills all that is left
// in the sandbox. Every command waits for the network, so that is where a failure so far is told.
func runInit(kind launch.Network, failure error) {
	awaitNetwork := sync.OnceValues(func() (*network, error) {
		if failure != nil {
			return nil, failure
		}
		return buildNetwork(kind)
	})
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
