package node

import (
	"context"
	"net/netip"
	"slices"

	"github.com/postern-sh/postern/internal/inspect"
)

// A Cluster is what a node asks of the others.
type Cluster interface {
	// Claim takes a sandbox's name in the whole cluster. A random one needs no check if none can
	// be had. The node never has two calls in progress for one name.
	Claim(ctx context.Context, name string, random bool) error
	Release(ctx context.Context, name string)
	// SandboxNeeding is Node.SandboxNeeding on the other nodes.
	SandboxNeeding(ctx context.Context, key string) string
}

// alone is the Cluster of a single node.
type alone struct{}

func (alone) Claim(context.Context, string, bool) error     { return nil }
func (alone) Release(context.Context, string)               {}
func (alone) SandboxNeeding(context.Context, string) string { return "" }

// SandboxNeeding names a sandbox that would lose its network without a shared record, or returns "".
func (n *Node) SandboxNeeding(key string) string {
	sh := n.shared.Load()
	return n.sandboxWith(func(st *state) bool { return st.needs(sh, key) })
}

func (st *state) needs(sh *shared, key string) bool {
	switch prefix, name := splitKey(key); {
	case prefix == projectPrefix:
		return st.Project == name
	case prefix == secretPrefix:
		return slices.ContainsFunc(st.secrets, func(s inspect.Secret) bool { return s.Env == name })
	case prefix == setPrefix && st.policy.UsesSet(name):
		_, noOtherSet := sh.file.Set(name)
		return noOtherSet != nil
	}
	return false
}

// CloseAddresses makes some addresses count as the node's own, in place of those given before, and
// cuts the connections to them.
func (n *Node) CloseAddresses(addrs []netip.Addr) {
	n.engine.SetCluster(addrs)
	for _, s := range n.all() {
		if s.state.Load() == nil {
			continue
		}
		if _, err := s.with(nil, func(_ *sandbox, st state) error { return st.enforce() }); err != nil {
			n.opts.Log.Error("cannot cut a sandbox's connections to a new node", "sandbox", s.name, "cause", err)
		}
	}
}
