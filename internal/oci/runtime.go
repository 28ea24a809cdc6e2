// Package oci is Postern as a container runtime for Docker and Podman. It wraps runc or crun, and
// takes part in five steps of a container's life:
//
//	create          asks the node what the sandbox will be; adds DNS, trust and hooks to the spec
//	createRuntime   (a hook) has the node link the container's network namespace
//	start           checks that no other network has come since
//	exec            gives the new process the container's trust and placeholders
//	poststop        (a hook) removes the sandbox
package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/postern-sh/postern/client"
)

// timeout bounds a step, so that a node that hangs cannot hold a container's lock for good.
const timeout = 30 * time.Second

// A Runtime wraps one real runtime for one node.
type Runtime struct {
	// Real is the name or path of runc or crun.
	Real string
	// Self is the path of this program, for the hooks.
	Self string
	Node *client.Client
}

// Exec does Postern's part of a runc command line, and then becomes the real runtime.
func (r Runtime) Exec(ctx context.Context, args Args) error {
	path, err := exec.LookPath(r.Real)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := r.before(ctx, args); err != nil {
		return err
	}
	return syscall.Exec(path, append([]string{path}, args...), os.Environ()) //nolint:gosec // the engine's own command line
}

func (r Runtime) before(ctx context.Context, args Args) error {
	switch verb := args.verb(); verb {
	case "create":
		return r.create(ctx, args.id(), args.value("--bundle", "-b"))
	case "start":
		return start(args.id())
	case "exec":
		return amendProcess(args.id(), args.value("--process", "-p"))
	case "", "state", "kill", "delete", "ps", "pause", "resume", "update", "events", "list", "checkpoint", "features":
		return nil
	default:
		// run and restore start a container without the steps above, and so might a later verb.
		return fmt.Errorf("the runtime command %q is not supported", verb)
	}
}

// Args are a runc command line, less the program.
type Args []string

func (a Args) verb() string {
	valued := []string{"--root", "--log", "--log-format", "--log-level", "--criu", "--rootless", "--cgroup-manager"}
	for i := 0; i < len(a); i++ {
		switch {
		case slices.Contains(valued, a[i]):
			i++
		case !strings.HasPrefix(a[i], "-"):
			return a[i]
		}
	}
	return ""
}

// id returns the container's, which engines give last.
func (a Args) id() string { return a[len(a)-1] }

func (a Args) value(names ...string) string {
	for i, arg := range a {
		name, value, joined := strings.Cut(arg, "=")
		switch {
		case !slices.Contains(names, name):
		case joined:
			return value
		case i+1 < len(a):
			return a[i+1]
		}
	}
	return ""
}

// Log writes a failure where the engine asked for the runtime's log, and reports whether it did.
// Docker shows its user the last error there, and nothing from stderr.
func (a Args) Log(failure error, hint string) bool {
	if a.value("--log-format") != "json" {
		return false
	}
	file, err := os.OpenFile(a.value("--log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return false
	}
	message := "postern: " + failure.Error()
	if hint != "" {
		message += " (" + hint + ")"
	}
	err = json.NewEncoder(file).Encode(map[string]any{"level": "error", "msg": message, "time": time.Now()})
	return errors.Join(err, file.Close()) == nil
}
