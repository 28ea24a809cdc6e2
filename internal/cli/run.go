package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/host"
	"github.com/postern-sh/postern/internal/jail"
	"github.com/postern-sh/postern/internal/unixsock"
	"github.com/postern-sh/postern/policy"
)

// runFlags are what run takes besides the rules.
type runFlags struct {
	name, project, group   string
	publish, sockets       []string
	events, learn          fileFlag
	verbose, overwrite, ui bool
	proxyEnv, nested, tap  bool
}

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command under a network policy",
		Long: `Run a command whose only way to the network is Postern. With no rules it reaches nothing.
This confines the network, not files.

The exit status is the command's, or 125 if Postern failed, 126 if the command cannot be
executed and 127 if it was not found.`,
		Example: `  postern run --allow pypi -- pip install requests
  postern run --allow github.com:22,443 --socket "$SSH_AUTH_SOCK" -- git pull
  postern run --learn policy.yaml -- make test`,
		Args: needCommand,
	}
	r := &run{app: a, rules: addRuleFlags(cmd)}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.StringVar(&r.name, "name", "", "`NAME` the sandbox, for allow, exec and the like")
	f.StringVar(&r.project, "project", "", "take the rules of the node's `PROJECT` too")
	f.StringVar(&r.group, "group", "", "reach the node's other sandboxes in `GROUP` by name")
	f.StringArrayVar(&r.publish, "publish", nil, "put a port of the sandbox on this host's 127.0.0.1: `[HOSTPORT:]PORT`")
	f.StringArrayVar(&r.sockets, "socket", nil, "leave the host's Unix socket at `PATH` reachable")
	f.Var(&r.events, "events", "append events to `FILE`, as JSON lines")
	f.BoolVarP(&r.verbose, "verbose", "v", false, "print events as they happen")
	f.Var(&r.learn, "learn", "let the command through, and write the policy that it needed to `FILE`")
	f.BoolVar(&r.overwrite, "overwrite", false, "let --learn replace its file")
	f.BoolVar(&r.ui, "ui", false, "serve the dashboard on loopback, and print a link to it")
	f.BoolVar(&r.proxyEnv, "proxy-env", false, "point the proxy variables at the gateway")
	f.BoolVar(&r.nested, "nested", false, "let the command mount, as bubblewrap does; this leaves Landlock out")
	f.BoolVar(&r.tap, "tap", false, "give the network to tap0, for a virtual machine that the command starts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return commandExit(r.run(cmd.Context(), args)) }
	return cmd
}

func needCommand(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("no command was given")
	}
	return nil
}

// commandExit turns the end of a jailed command into the end of Postern.
func commandExit(status int, err error) error {
	if e, ok := errors.AsType[*jail.Error](err); ok && e.Status != 0 {
		return exit(e.Status, err)
	}
	if err != nil {
		return fromNode(err)
	}
	if status == 0 {
		return nil
	}
	return exit(status, nil)
}

// A run is one postern run: a jail for the command, and a host for its gateway.
type run struct {
	*app
	runFlags
	rules *ruleFlags

	jail    *jail.Jail
	host    host.Host
	control string // the socket for postern exec
}

func (r *run) run(ctx context.Context, args []string) (status int, err error) {
	// The jail takes longest, so it is begun first. All that follows overlaps with it.
	r.jail = jail.Start()
	defer r.jail.ShareInterrupt()
	defer r.jail.Close()

	layers, err := r.loadLayers(r.rules)
	if err != nil {
		return 0, err
	}
	report, err := r.newReport()
	if err != nil {
		return 0, err
	}
	defer report.close()
	if err := r.openHost(ctx, layers, report); err != nil {
		return 0, err
	}
	status, err = r.runInJail(args, layers.Node)
	layers = r.host.Layers()
	r.host.Close()
	if err != nil {
		return 0, err
	}
	return status, report.finish(r.host.Sandbox().Name, layers, status, r.host.Missed())
}

func (r *run) openHost(ctx context.Context, layers policy.Layers, report *runReport) (err error) {
	r.control = filepath.Join(client.RuntimeDir(), "exec", strings.ToLower(rand.Text()[:12])+".sock")
	opts := host.Options{
		Name: r.name, Project: r.project, Group: r.group, Spec: layers.Sandbox, Config: layers.Node, Offline: layers.Offline,
		Learn: r.learn != "", Record: report.record, Control: r.control, UI: r.announceDashboard(r.ui),
	}
	for _, text := range r.publish {
		port, err := parsePublish(text)
		if err != nil {
			return fmt.Errorf("--publish: %w", err)
		}
		opts.Publish = append(opts.Publish, port)
	}
	if r.node == "" {
		r.host, err = host.Lone(opts)
		return err
	}
	if r.rules.configFile != "" || r.ui || r.learn != "" {
		return withHint(errors.New("--config, --ui and --learn are for a run that stands alone, and this one has a node"),
			"a node has its own config and dashboard; to stand alone, leave out --node and unset POSTERN_NODE")
	}
	c, err := r.nodeClient()
	if err == nil {
		r.host, err = host.Remote(ctx, c, opts)
	}
	return err
}

// runInJail finishes the sandbox, and runs the command in it.
func (r *run) runInJail(args []string, config policy.Config) (int, error) {
	c := confinement{
		sandbox: r.host.Sandbox(), ca: r.host.CA(), extraRoots: config.UpstreamCA, learning: r.learn != "",
		view: jail.View{Private: r.host.Hidden(), Sockets: r.sockets, Nested: r.nested}, proxy: r.proxyEnv,
	}
	if strings.Contains(config.UpstreamProxy, "@") { // it holds the proxy's password
		c.view.Private = append(c.view.Private, string(r.rules.configFile))
	}
	caught := make(chan (<-chan os.Signal), 1)
	go func() { caught <- jail.CatchSignals() }() // it spends its time waiting for new threads
	command, err := c.apply(r.jail, args)
	if err != nil {
		return 0, err
	}
	entrance, err := listenPrivately(r.control)
	if err != nil {
		return 0, err
	}
	defer entrance.Close()
	if err := r.attach(); err != nil {
		return 0, err
	}
	command.Signals = <-caught
	go r.jail.ServeExec(entrance)
	status, err := r.runUntilRemoved(command)
	// A guest's connections die with it unclosed, and whoever kills a command wants it over.
	if err == nil && !r.tap && !r.jail.Signalled() {
		r.drain(command.Signals)
	}
	return status, err
}

// attach puts the gateway on the jail's link.
func (r *run) attach() error {
	sockets, inside, err := r.jail.Network(r.tap)
	if err != nil {
		return err
	}
	if err := r.host.Attach(sockets, inside); err != nil {
		return err
	}
	for i, port := range r.host.Sandbox().Ports {
		if strings.HasPrefix(r.publish[i], "0:") {
			r.notef("port %d is published at %s", port.Port, publishedAddress(port))
		}
	}
	return nil
}

func (r *run) runUntilRemoved(command jail.Command) (int, error) {
	done := make(chan struct{})
	defer close(done)
	go func() {
		select {
		case <-r.host.Removed():
			r.jail.Close()
		case <-done:
		}
	}()
	status, err := r.jail.Run(command)
	select {
	case <-r.host.Removed():
		if err != nil {
			r.notef("the sandbox %s was removed", r.host.Sandbox().Name)
			return jail.StatusKilled, nil
		}
	default:
	}
	return status, err
}

func listenPrivately(path string) (net.Listener, error) {
	dir := filepath.Dir(path)
	if err := cmp.Or(unixsock.OwnDir(filepath.Dir(dir)), unixsock.OwnDir(dir)); err != nil {
		return nil, fmt.Errorf("no place for the sandbox's socket: %w", err)
	}
	return unixsock.Listen(path)
}
