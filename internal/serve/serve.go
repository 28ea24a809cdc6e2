// Package serve runs a long-lived node: its state directory, its listeners and its signals.
package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/portal"
	"github.com/postern-sh/postern/internal/statedir"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/web"
	"github.com/postern-sh/postern/policy"
)

// Options are the flags of postern serve.
type Options struct {
	Name     string
	StateDir string
	// Listen holds paths of Unix sockets, and HOST:PORT.
	Listen          []string
	TLSCert, TLSKey string
	ProxyListen     string
	// UI, unless nil, asks for the dashboard on loopback, and is given the link to it.
	UI func(link string)
	// LoadConfig reads the config file: at the start, and at each SIGHUP.
	LoadConfig func() (policy.Config, error)
	Log        *slog.Logger
	Cluster    ClusterOptions
	// Join is needed if Cluster has a Store.
	Join Join
}

// A daemon is a node while it serves.
type daemon struct {
	Options
	node        *node.Node
	member      Member // nil for a single node
	certificate certificate
	// closers undo the start, last first.
	closers []func() error
}

// Run serves until SIGINT or SIGTERM. The sandboxes stay, with no network, for the next Run.
func Run(ctx context.Context, opts Options) (err error) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	d := &daemon{Options: opts}
	defer func() { err = errors.Join(err, d.close()) }()
	if err := d.open(ctx); err != nil {
		return err
	}
	listeners, err := d.listen(ctx)
	if err != nil {
		return err
	}
	if err := d.node.Restore(ctx); err != nil {
		return err
	}
	return d.serve(ctx, listeners, signals)
}

func (d *daemon) open(ctx context.Context) error {
	opts := node.Options{Name: d.Name, StateDir: d.StateDir, ProxyAddress: d.ProxyListen, Getenv: os.Getenv, Portal: portal.New, Log: d.Log}
	var err error
	if opts.Config, err = d.LoadConfig(); err != nil {
		return err
	}
	if err := d.openState(&opts); err != nil {
		return err
	}
	if d.Cluster.Store != "" {
		return d.openMember(ctx, opts)
	}
	if err := d.checkAlone(ctx, opts.Local); err != nil {
		return err
	}
	if opts.Key, err = loadKey(d.StateDir); err != nil {
		return err
	}
	d.node, err = node.Open(ctx, opts)
	if errors.Is(err, node.ErrWrongKey) {
		return fmt.Errorf("%s: %w", filepath.Join(d.StateDir, keyFile), node.ErrWrongKey)
	}
	if err == nil {
		d.closers = append(d.closers, func() error { d.node.Close(); return nil })
	}
	return err
}

// openState opens the store first, since its lock stands for the whole directory.
func (d *daemon) openState(opts *node.Options) error {
	if err := os.MkdirAll(d.StateDir, 0o700); err != nil {
		return err
	}
	records, err := store.OpenBolt(filepath.Join(d.StateDir, statedir.Records))
	if err != nil {
		return err
	}
	d.closers = append(d.closers, records.Close)
	if err := statedir.Note(d.StateDir); err != nil { // then this user's runs have nowhere to start from either
		d.Log.Warn("cannot tell lone runs to hide the state directory", "cause", err)
	}
	opts.Local, opts.Shared = records, records
	warn := func(err error) { d.Log.Warn("events are not being stored", "cause", err) }
	if opts.Events, err = event.Open(event.Options{Dir: filepath.Join(d.StateDir, "events"), Warn: warn}); err != nil {
		return err
	}
	d.closers = append(d.closers, opts.Events.Close)
	return nil
}

func (d *daemon) serve(ctx context.Context, listeners []net.Listener, signals <-chan os.Signal) error {
	opts := api.Options{Node: d.node}
	if d.member != nil {
		d.member.Serve(ctx)
		opts.Cluster = d.member
	}
	if d.UI != nil {
		stop, err := web.ServeLoopback(ctx, opts, d.UI)
		if err != nil {
			return err
		}
		defer stop()
	}
	opts.Dashboard = web.New(opts)
	server := api.NewServer(opts, d.Log)
	defer api.Stop(server)
	failed := make(chan error, len(listeners))
	for _, listener := range listeners {
		go func() { failed <- server.Serve(listener) }()
	}
	d.Log.Info("ready", "node", d.Name, "state", d.StateDir)
	for {
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		case sig := <-signals:
			if sig != syscall.SIGHUP {
				return nil
			}
			d.reload(ctx)
		}
	}
}

func (d *daemon) reload(ctx context.Context) {
	if d.TLSCert != "" {
		if err := d.certificate.load(d.TLSCert, d.TLSKey); err != nil {
			d.Log.Error("keeping the old certificate", "cause", err)
		}
	}
	config, err := d.LoadConfig()
	if err == nil {
		err = d.node.Reload(ctx, config)
	}
	if err != nil {
		d.Log.Error("keeping the old config", "cause", err)
		return
	}
	d.Log.Info("reloaded the config")
}

func (d *daemon) close() (err error) {
	for _, closer := range slices.Backward(d.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
