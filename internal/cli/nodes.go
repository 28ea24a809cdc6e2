package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/unixsock"
	"github.com/postern-sh/postern/policy"
)

// nodeClient returns a client for the node that --node names, or else for this user's postern serve.
func (a *app) nodeClient() (*client.Client, error) {
	if a.node == "" {
		if err := checkRuntimeDir(); err != nil {
			return nil, err
		}
	}
	if _, _, err := net.SplitHostPort(a.node); err == nil && !strings.Contains(a.node, "/") {
		return nil, &policy.Error{Message: fmt.Sprintf("the node %q is neither a URL nor a socket's path", a.node), Hint: "put https:// before it, or http:// on loopback"}
	}
	return client.New(cmp.Or(a.node, client.DefaultSocket()), client.Options{Token: os.Getenv("POSTERN_TOKEN"), Report: a.noteReport})
}

// checkRuntimeDir keeps a secret or a token from going to a socket that another user has put there.
func checkRuntimeDir() error {
	if err := unixsock.CheckDir(client.RuntimeDir()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// nodesFor returns the nodes that may have a sandbox: the one that --node names, or else this
// user's run of that name and postern serve. Without a name, that is every run.
func (a *app) nodesFor(ctx context.Context, name string) ([]*client.Client, error) {
	served, err := a.nodeClient()
	if err != nil || a.node != "" {
		return []*client.Client{served}, err
	}
	dir := filepath.Dir(client.RunSocket("any"))
	files, _ := os.ReadDir(dir) // there is none before the first run
	var nodes []*client.Client
	for _, file := range files {
		run, isSocket := strings.CutSuffix(file.Name(), ".sock")
		if !isSocket || name != "" && name != run {
			continue
		}
		switch path := client.RunSocket(run); {
		case !suspended(ctx, path):
			c, _ := client.New(path, client.Options{}) // any path is an address
			nodes = append(nodes, c)
		case name == "":
			a.notef("the run %s is suspended, and is left out", run)
		default:
			return nil, withHint(fmt.Errorf("the run %s is suspended, so it cannot answer", run), "resume it with fg, and try from another terminal")
		}
	}
	return append(nodes, served), nil
}

// suspended reports whether the run at a socket is stopped, as by Ctrl-Z. A call to it would hang.
// In passing it clears away the socket of a run that was killed.
func suspended(ctx context.Context, socket string) bool {
	conn, err := unixsock.Dial(ctx, socket)
	if err != nil {
		// A new one may be between bind and listen.
		if info, err := os.Lstat(socket); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = unixsock.RemoveStale(socket)
		}
		return false
	}
	defer conn.Close()
	peer, err := unixsock.Peer(conn)
	if err != nil {
		return false
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", peer.Pid)) // it may have just ended
	return strings.Contains(string(status), "\nState:\tT")
}

// absent reports whether err only means that a node which was looked for, not named, is not there.
func (a *app) absent(err error) bool {
	return a.node == "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED))
}

// findSandbox returns a sandbox and the node that has it.
func (a *app) findSandbox(ctx context.Context, name string) (owner *client.Client, found client.Sandbox, err error) {
	if name, err = node.CheckName("sandbox", name); err != nil {
		return nil, found, fromNode(err)
	}
	nodes, err := a.nodesFor(ctx, name)
	if err != nil {
		return nil, found, err
	}
	for _, c := range nodes {
		sandbox, err := c.Sandbox(ctx, name)
		switch {
		case a.absent(err) || client.IsCode(err, client.CodeNotFound):
		case err != nil:
			return nil, found, fromNode(err)
		case owner != nil:
			return nil, found, withHint(fmt.Errorf("both a run and the node have a sandbox named %s", name),
				"choose with --node "+owner.Address()+" or --node "+c.Address())
		default:
			owner, found = c, sandbox
		}
	}
	if owner == nil {
		return nil, found, withHint(fmt.Errorf("there is no sandbox named %s", name), "postern ls lists them")
	}
	return owner, found, nil
}

// fromNode gives a node's error its hint and its exit status: what is invalid there is invalid here.
func fromNode(err error) error {
	if _, ok := errors.AsType[*client.UnreachableError](err); ok && hintOf(err) == "" {
		return withHint(err, "start one with postern serve, or name another with --node")
	}
	refusal, ok := errors.AsType[*client.Error](err)
	switch {
	case !ok:
		return err
	case refusal.Code == client.CodeInvalid:
		return &policy.Error{Message: refusal.Message, Hint: refusal.Hint}
	}
	return withHint(err, refusal.Hint)
}

type runFunc = func(*cobra.Command, []string) error

// onNode makes a command that calls the node.
func (a *app) onNode(do func(ctx context.Context, c *client.Client, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.nodeClient()
		if err != nil {
			return err
		}
		return fromNode(do(cmd.Context(), c, args))
	}
}

// onSandbox makes a command about the sandbox that its first argument names.
func (a *app) onSandbox(do func(ctx context.Context, c *client.Client, sandbox client.Sandbox, rest []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c, sandbox, err := a.findSandbox(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return fromNode(do(cmd.Context(), c, sandbox, args[1:]))
	}
}

// listSandboxes returns the sandboxes of every node in reach.
func (a *app) listSandboxes(ctx context.Context, filter client.Filter) ([]client.Sandbox, error) {
	nodes, err := a.nodesFor(ctx, "")
	if err != nil {
		return nil, err
	}
	var all []client.Sandbox
	for i, c := range nodes {
		list, err := c.Sandboxes(ctx, filter)
		if isRun := i < len(nodes)-1; err != nil && !isRun && !a.absent(err) { // a run may end at any time
			return nil, fromNode(err)
		}
		all = append(all, list...)
	}
	slices.SortStableFunc(all, func(a, b client.Sandbox) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// completeSandbox offers the names of sandboxes for a first argument.
func (a *app) completeSandbox(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var names []cobra.Completion
	if len(args) == 0 {
		a.node = cmp.Or(a.node, os.Getenv("POSTERN_NODE"))
		all, _ := a.listSandboxes(cmd.Context(), client.Filter{}) // no node, no names
		for _, sandbox := range all {
			names = append(names, sandbox.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
