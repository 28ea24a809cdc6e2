package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/store"
)

const (
	nodesPrefix = "nodes/"
	knownPrefix = nodesPrefix + "known/"
	alivePrefix = nodesPrefix + "alive/"
)

// A member is a node's record. It outlasts the lease: a node that is cut off from etcd still has
// its sandboxes, and its addresses must stay closed.
type member struct {
	Instance string `json:"instance"`
	// Address is where the other nodes call it.
	Address string       `json:"address"`
	Own     []netip.Addr `json:"addresses"`
	// Etcd are etcd's addresses, as the node resolves them.
	Etcd []netip.Addr `json:"etcd,omitempty"`

	name  string
	alive bool
}

// A roster is the members at one moment. It always has this node.
type roster struct {
	members []member // in order of name
	closed  []netip.Addr
}

// useRoster reads the members from their mirror, and closes their addresses.
func (c *Cluster) useRoster(context.Context) error {
	s, next := c.nodes.current.Load(), &roster{}
	for _, entry := range s.list(knownPrefix) {
		m := member{name: strings.TrimPrefix(entry.Key, knownPrefix)}
		if err := json.Unmarshal(entry.Value, &m); err != nil {
			return fmt.Errorf("%s: %w", entry.Key, err)
		}
		m.alive = s.entries[alivePrefix+m.name].Revision != 0
		next.members = append(next.members, m)
		next.closed = append(append(next.closed, m.Own...), m.Etcd...)
	}
	if i, listed := next.search(c.name); !listed {
		if c.roster.Load() != nil { // etcd may have been emptied, which must open no address
			return errors.New("this node is missing from etcd's list of nodes, so it keeps the old list until it has registered again")
		}
		next.members = slices.Insert(next.members, i, member{name: c.name})
	}
	next.closed = sortedAddrs(next.closed)
	if old := c.roster.Swap(next); old == nil || !slices.Equal(old.closed, next.closed) {
		c.node.CloseAddresses(next.closed)
	}
	return nil
}

func (r *roster) search(name string) (int, bool) {
	return slices.BinarySearchFunc(r.members, name, func(m member, name string) int { return cmp.Compare(m.name, name) })
}

func (c *Cluster) member(name string) (member, error) {
	r := c.roster.Load()
	i, listed := r.search(strings.ToLower(name))
	if !listed {
		return member{}, api.NoSuchNode(name)
	}
	return r.members[i], nil
}

// members returns the one of that name, or for "" all.
func (c *Cluster) members(name string) ([]member, error) {
	if name == "" {
		return c.roster.Load().members, nil
	}
	m, err := c.member(name)
	if err != nil {
		return nil, err
	}
	return []member{m}, nil
}

// Nodes implements api.Cluster. Each node speaks for itself, so it also works without etcd.
func (c *Cluster) Nodes(ctx context.Context, caller node.Caller) (list []client.Member, _ error) {
	if err := caller.Need(client.ScopeAdmin); err != nil {
		return nil, err
	}
	for _, a := range statusCall.onEach(ctx, c, c.roster.Load().members, node.Owner(), struct{}{}) {
		view := a.value
		view.Name, view.Address, view.State = a.from.name, a.from.Address, cmp.Or(view.State, client.MemberDown)
		for _, addr := range a.from.Own {
			view.Addresses = append(view.Addresses, addr.String())
		}
		list = append(list, view)
	}
	return list, nil
}

func (c *Cluster) status(_ context.Context, caller node.Caller, _ struct{}) (client.Member, error) {
	info, err := c.node.Info(caller)
	status := client.Member{State: client.MemberUp, Sandboxes: info.Sandboxes, Revision: c.node.SharedRevision()}
	if !c.online.Load() || c.shared.diverged.Load() {
		status.State = client.MemberNoEtcd
	}
	return status, err
}

// RemoveNode implements api.Cluster. The names go first, so that it can be repeated if cut short.
func (c *Cluster) RemoveNode(ctx context.Context, caller node.Caller, name string) error {
	m, err := c.member(name)
	if err = cmp.Or(caller.Need(client.ScopeAdmin), err); err != nil {
		return err
	}
	if statusCall.onEach(ctx, c, []member{m}, node.Owner(), struct{}{})[0].err == nil {
		return &client.Error{Code: client.CodeConflict, Message: "the node " + m.name + " is running", Hint: "stop it first"}
	}
	var revision int64
	if _, err = c.releaseAllBut(ctx, m.name, nil); err == nil {
		revision, err = c.etcd.Commit(ctx, store.Txn{Delete: []string{knownPrefix + m.name, alivePrefix + m.name}})
	}
	if err == nil {
		err = c.nodes.await(ctx, revision)
	}
	if err != nil {
		return unavailable("%v", err)
	}
	c.confirm(ctx, c.nodes, revision)
	return nil
}
