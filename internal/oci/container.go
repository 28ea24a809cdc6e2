package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/kept"
	"github.com/postern-sh/postern/internal/link"
)

const (
	// stateDir holds the trust bundle, and a file for each running container, since start and exec
	// are told only an ID. It is apart from the node's directory, which may go when the node stops.
	stateDir = "/run/postern-containers"
	// planFile is in a container's bundle.
	planFile = "postern-plan.json"

	containerLabel = "container"
	shortID        = 12
	noNetworkHint  = "give it --network none, or network_mode: none in Compose"
)

// A plan is what create decides and the later steps carry out.
type plan struct {
	Request client.CreateRequest
	// Env is set in each of the container's processes.
	Env []string
}

func (r Runtime) create(ctx context.Context, id, bundleDir string) error {
	if os.Geteuid() != 0 || os.Getenv("_CONTAINERS_USERNS_CONFIGURED") != "" || os.Getenv("ROOTLESSKIT_STATE_DIR") != "" {
		return errors.New("rootless Docker and Podman are not supported")
	}
	b, err := readBundle(bundleDir)
	if err != nil {
		return err
	}
	if !b.hasOwnNetwork() {
		return errors.New("the container shares the host's network: " + noNetworkHint)
	}
	p, err := newPlan(id, b)
	if err != nil {
		return err
	}
	if err := r.rehearse(ctx, &p.Request); err != nil {
		return err
	}
	ca, err := r.Node.CA(ctx)
	if err != nil {
		return err
	}
	if p.Env, err = b.addTrust(ca); err != nil {
		return err
	}
	for name, placeholder := range p.Request.Env {
		p.Env = append(p.Env, name+"="+placeholder)
	}
	b.addHooks(r)
	return errors.Join(b.addResolver(p.Request.Labels[kept.DirLabel]), b.write(p.Env), writeJSON(filepath.Join(b.dir, planFile), p))
}

// newPlan takes the container's choice out of its mounts.
func newPlan(id string, b *bundle) (*plan, error) {
	choice, mounts, err := readChoice(b.Mounts, b.Process.Env)
	if err != nil {
		return nil, err
	}
	b.Mounts = mounts
	dir := dockerDir(id, mounts)
	name, composeProject, service := identify(dir)
	if choice.Group == "" && composeProject != "" {
		choice.Group = client.ComposeGroupPrefix + composeProject
	}
	dir = cmp.Or(dir, b.dir) // Podman's bundle is itself the directory that lasts
	k, err := kept.Read(dir, choice.Own)
	if err != nil {
		return nil, err
	}
	p := new(plan)
	p.Request = client.CreateRequest{
		Name: cmp.Or(choice.Name, name, id[:min(len(id), shortID)]), Project: choice.Project, Group: choice.Group,
		Labels: map[string]string{containerLabel: id, kept.DirLabel: dir}, Env: k.Env, Offline: k.Offline, Given: client.Given{Network: k.Network},
	}
	// Compose allows names that no peer can have. Such a service still starts.
	if service != "" && !strings.Contains(service, ".") && !strings.ContainsAny(service[:1], "-_") {
		p.Request.Aliases = []string{service}
	}
	return p, nil
}

// rehearse learns the sandbox's placeholders, which the spec needs before there is a namespace to link.
func (r Runtime) rehearse(ctx context.Context, request *client.CreateRequest) error {
	dry := *request
	dry.DryRun = true
	sandbox, err := r.Node.Create(ctx, dry)
	if client.IsCode(err, client.CodeConflict) {
		// An engine that crashed never ran the container's last poststop hook.
		if stale, found, _ := r.sandboxOf(ctx, *request); found {
			if err := r.Node.Remove(ctx, stale.Name); err != nil {
				return err
			}
			return r.rehearse(ctx, request)
		}
	}
	request.Env = sandbox.Env
	return err
}

// sandboxOf finds a container's sandbox, and no other of the same name.
func (r Runtime) sandboxOf(ctx context.Context, request client.CreateRequest) (client.Sandbox, bool, error) {
	sandbox, err := r.Node.Sandbox(ctx, request.Name)
	if client.IsCode(err, client.CodeNotFound) {
		err = nil
	}
	return sandbox, sandbox.Labels[containerLabel] == request.Labels[containerLabel], err
}

// Attach is the createRuntime hook. It reads the container's state from stdin.
func (r Runtime) Attach(ctx context.Context, stdin io.Reader) error {
	state, p, err := readHook(stdin)
	if err != nil {
		return err
	}
	p.Request.Netns = fmt.Sprintf("/proc/%d/ns/net", state.Pid)
	if err := p.checkAlone("lo"); err != nil {
		return err
	}
	if _, err := r.Node.Create(ctx, p.Request); err != nil {
		return err
	}
	return writeJSON(runningFile(state.ID), p)
}

// Detach is the poststop hook, which also runs when Attach has failed.
func (r Runtime) Detach(ctx context.Context, stdin io.Reader) error {
	state, p, err := readHook(stdin)
	if err != nil {
		return err
	}
	_ = os.Remove(runningFile(state.ID))
	sandbox, found, err := r.sandboxOf(ctx, p.Request)
	if errors.As(err, new(*client.UnreachableError)) {
		return nil // the node removes the sandbox when it returns and finds the namespace gone
	}
	if !found {
		return err
	}
	_, _ = r.Node.Drain(ctx, sandbox.Name, client.ContainerDrain) // Remove meets the same errors
	return r.Node.Remove(ctx, sandbox.Name)
}

// start checks again because Docker, from version 28, adds its network between create and start.
func start(id string) error {
	var p plan
	if err := readJSON(runningFile(id), &p); err != nil {
		return fmt.Errorf("the container has no sandbox: %w", err)
	}
	return p.checkAlone(link.SandboxDevice)
}

func (p plan) checkAlone(device string) error {
	if err := link.CheckAlone(p.Request.Netns, device); err != nil {
		return fmt.Errorf("the container cannot start: %w: %s", err, noNetworkHint)
	}
	return nil
}

func runningFile(id string) string { return filepath.Join(stateDir, filepath.Base(id)+".json") }

func readHook(stdin io.Reader) (state specs.State, p plan, err error) {
	if err := json.NewDecoder(stdin).Decode(&state); err != nil {
		return state, p, fmt.Errorf("read the container's state: %w", err)
	}
	err = readJSON(filepath.Join(state.Bundle, planFile), &p)
	return state, p, err
}
