package cluster

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/store/etcd"
)

// A name has no lease, since a node that is down comes back with its sandboxes.
const (
	namePrefix  = "names/"
	ownedPrefix = "owned/"
)

// names are those of this node's sandboxes.
type names struct {
	// settling is held for reading while one name is written to etcd, and for writing while all
	// are compared with it.
	settling sync.RWMutex
	// unsettled means that etcd may differ from held.
	unsettled atomic.Bool

	mu   sync.Mutex
	held map[string]bool
}

func (n *names) set(name string, held bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.held[name] = true; !held {
		delete(n.held, name)
	}
}

func (n *names) all() map[string]bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.held)
}

func ownedKey(owner, name string) string { return ownedPrefix + owner + "/" + name }

// holdOwnNames notes the sandboxes that the node came back with.
func (c *Cluster) holdOwnNames() {
	own, _ := c.node.Sandboxes(node.Owner(), client.Filter{}) // the owner may ask
	for _, s := range own {
		c.names.set(s.Name, true)
	}
	c.names.unsettled.Store(true)
}

// Claim implements node.Cluster.
func (c *Cluster) Claim(ctx context.Context, name string, random bool) error {
	err := etcd.ErrUnavailable
	if !random || c.online.Load() {
		c.names.settling.RLock()
		defer c.names.settling.RUnlock()
		err = c.claim(context.WithoutCancel(ctx), name)
	}
	if client.IsCode(err, client.CodeConflict) {
		return err
	}
	c.names.set(name, err == nil || random)
	if err != nil {
		c.names.unsettled.Store(true)
	}
	if err != nil && !random {
		refusal := unavailable("cannot tell whether the name %s is free: %v", name, err)
		refusal.Hint = "until etcd is back, only a sandbox with no name can be made: containers and pods must wait"
		return refusal
	}
	return nil
}

func (c *Cluster) claim(ctx context.Context, name string) error {
	key := namePrefix + name
	for {
		entry, err := c.etcd.Get(ctx, key)
		switch owner := string(entry.Value); {
		case err != nil || owner == c.name:
			return err
		case owner != "":
			return &client.Error{Code: client.CodeConflict, Message: "a sandbox named " + name + " exists already, on the node " + owner}
		}
		txn := store.Txn{If: map[string]int64{key: 0}, Put: map[string][]byte{key: []byte(c.name), ownedKey(c.name, name): nil}}
		if _, err := c.etcd.Commit(ctx, txn); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// Release implements node.Cluster. Without etcd, the name is given up later.
func (c *Cluster) Release(ctx context.Context, name string) {
	if !c.online.Load() {
		c.names.set(name, false)
		c.names.unsettled.Store(true)
		return
	}
	c.names.settling.RLock()
	defer c.names.settling.RUnlock()
	if c.names.set(name, false); c.release(context.WithoutCancel(ctx), c.name, name) != nil {
		c.names.unsettled.Store(true)
	}
}

func (c *Cluster) release(ctx context.Context, owner, name string) error {
	entry, err := c.etcd.Get(ctx, namePrefix+name)
	if err != nil || string(entry.Value) != owner {
		return err
	}
	_, err = c.etcd.Commit(ctx, store.Txn{If: map[string]int64{entry.Key: entry.Revision}, Delete: []string{entry.Key, ownedKey(owner, name)}})
	return err
}

// releaseAllBut gives up a node's names, and returns those of keep that it has.
func (c *Cluster) releaseAllBut(ctx context.Context, owner string, keep map[string]bool) (kept map[string]bool, err error) {
	owned, err := c.etcd.List(ctx, ownedKey(owner, ""))
	kept = map[string]bool{}
	for _, entry := range owned {
		if name := strings.TrimPrefix(entry.Key, ownedKey(owner, "")); keep[name] {
			kept[name] = true
		} else if err := c.release(ctx, owner, name); err != nil {
			return nil, err
		}
	}
	return kept, err
}

// settleNames makes etcd agree with the node, after a crash, an outage or the node's first start.
func (c *Cluster) settleNames(ctx context.Context) error {
	if !c.names.unsettled.Swap(false) {
		return nil
	}
	c.names.settling.Lock()
	defer c.names.settling.Unlock()
	held := c.names.all()
	stored, err := c.releaseAllBut(ctx, c.name, held)
	for name := range held {
		if err != nil || stored[name] {
			continue
		}
		if err = c.claim(ctx, name); client.IsCode(err, client.CodeConflict) {
			c.log.Warn("only this node's API reaches its sandbox", "sandbox", name, "cause", err)
			err = nil
		}
	}
	if err != nil {
		c.names.unsettled.Store(true)
	}
	return err
}

// owner returns the node that has a sandbox which this one lacks, or "". Without etcd it asks them all.
func (c *Cluster) owner(ctx context.Context, name string) (string, error) {
	if c.online.Load() {
		if entry, err := c.etcd.Get(ctx, namePrefix+name); err == nil {
			return string(entry.Value), nil
		}
	}
	answers := hasCall.onEach(ctx, c, c.roster.Load().members, node.Owner(), name)
	for _, a := range answers {
		if a.value {
			return a.from.name, nil
		}
	}
	if missing := unanswered(answers); len(missing) > 0 {
		return "", unavailable("cannot find the sandbox %s: etcd is unavailable, and so is the node %s", name, missing[0])
	}
	return "", nil
}

func (c *Cluster) has(_ context.Context, caller node.Caller, name string) (bool, error) {
	_, err := c.node.Policy(caller, name)
	return err == nil, nil
}
