// Package cluster makes many nodes one: they share records through etcd, and call each other for
// their sandboxes.
//
// A node works from copies of etcd's keys (mirror.go), so its traffic and its reads never wait for
// etcd. Under the cluster's prefix, etcd holds:
//
//	shared/...          the node package's shared records (shared.go)
//	nodes/known/NODE    a member, until it is removed (members.go)
//	nodes/alive/NODE    empty, under the member's lease (presence.go)
//	names/SANDBOX       the node that has the sandbox (names.go)
//	owned/NODE/SANDBOX  empty: the same, by node
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/serve"
	"github.com/postern-sh/postern/internal/store/etcd"
)

// startPatience is how long a node that has a copy of the records waits for fresh ones.
const startPatience = 3 * time.Second

// A Cluster is one node's view of all.
type Cluster struct {
	name string
	log  *slog.Logger
	etcd *etcd.Store
	node *node.Node // from Attach on

	shared, nodes *mirror
	roster        atomic.Pointer[roster]
	presence      presence
	names         names
	// online says whether etcd answered the last heartbeat.
	online atomic.Bool

	listener net.Listener
	server   *http.Server
	peers    *http.Transport

	stop    context.CancelFunc
	running context.Context
	workers sync.WaitGroup
}

// Join is a serve.Join.
func Join(ctx context.Context, flags serve.ClusterOptions, opts *node.Options) (serve.Member, error) {
	s, err := readSettings(flags, opts.Getenv)
	if err != nil {
		return nil, err
	}
	c := &Cluster{log: opts.Log}
	if c.name, err = node.CheckName("node", opts.Name); err != nil {
		return nil, err
	}
	if c.etcd, err = etcd.Open(s.etcd); err != nil {
		return nil, err
	}
	if s.exposed() {
		c.log.Warn("etcd is reached without TLS, and whoever can write to it sets every policy", "hint", "give --store-ca")
	}
	c.running, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.shared = newMirror(c.etcd, opts.Local, node.SharedPrefix, node.HeadKey)
	c.nodes = newMirror(c.etcd, opts.Local, nodesPrefix, "")
	c.presence.settings, c.presence.hosts, c.names.held = s, map[string][]netip.Addr{}, map[string]bool{}
	if err := c.open(ctx, s, opts); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	opts.Name, opts.Key, opts.Shared, opts.Cluster = c.name, s.key, sharedStore{c.shared}, c
	return c, nil
}

func (c *Cluster) open(ctx context.Context, s settings, opts *node.Options) (err error) {
	if c.presence.instance, err = loadInstance(ctx, opts.Local); err != nil {
		return err
	}
	if err := errors.Join(c.shared.load(ctx), c.nodes.load(ctx)); err != nil {
		return err
	}
	if err := c.readRecords(ctx, s.reset); err != nil {
		return err
	}
	return c.listen(ctx, s)
}

// readRecords takes etcd's records, or else the copy from the node's last run.
func (c *Cluster) readRecords(ctx context.Context, reset bool) error {
	hasCopy := len(c.shared.saved) > 0
	if hasCopy && !reset {
		c.shared.fallBack() // so that etcd's are compared with it
	}
	if hasCopy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, startPatience)
		defer cancel()
	}
	err := c.shared.sync(ctx)
	if err == nil {
		err = c.nodes.sync(ctx)
	}
	c.online.Store(err == nil)
	switch {
	case !errors.Is(err, etcd.ErrUnavailable) && !errors.Is(err, errDiverged):
		return err
	case !hasCopy:
		return &client.Error{Code: client.CodeUnavailable, Message: err.Error(), Hint: "a node's first start needs etcd: check --store and its TLS flags"}
	}
	c.log.Warn("starting with the last records that this node saw", "cause", err)
	c.shared.fallBack()
	c.nodes.fallBack()
	return nil
}

// Attach implements serve.Member. By now the key has opened the records, so a node with the wrong
// one never registers.
func (c *Cluster) Attach(ctx context.Context, n *node.Node) error {
	c.node = n
	n.Engine().Reserve(c.port()) // for as long as the engine lasts
	if c.online.Load() {
		if err := c.attend(ctx); err != nil && !errors.Is(err, etcd.ErrUnavailable) {
			return err
		}
	}
	for m, use := range map[*mirror]func(context.Context) error{c.shared: n.Refresh, c.nodes: c.useRoster} {
		m.use, m.log = use, c.log
		if err := m.apply(ctx); err != nil {
			return fmt.Errorf("the cluster's records: %w", err)
		}
		c.workers.Go(func() { m.follow(c.running) })
		c.workers.Go(func() { m.applyChanges(c.running) })
	}
	return nil
}

// Serve implements serve.Member. When it returns, the nodes that answer know of this one.
func (c *Cluster) Serve(ctx context.Context) {
	c.holdOwnNames()
	c.server = c.newPeerServer()
	c.workers.Go(func() { _ = c.server.Serve(c.listener) })
	if c.online.Load() {
		c.beat(ctx)
		c.confirm(ctx, c.nodes, c.nodes.current.Load().revision)
	}
	c.workers.Go(func() { c.keepBeating(c.running) })
}

// Close implements serve.Member.
func (c *Cluster) Close() error {
	c.stop()
	if c.server != nil {
		api.Stop(c.server)
	}
	c.workers.Wait()
	if c.listener != nil {
		_ = c.listener.Close() // the server may have
		c.peers.CloseIdleConnections()
	}
	c.leave()
	return c.etcd.Close()
}

// pause waits, and reports whether ctx has lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func unavailable(format string, args ...any) *client.Error {
	return &client.Error{Code: client.CodeUnavailable, Message: fmt.Sprintf(format, args...)}
}
