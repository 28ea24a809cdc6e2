package serve

import (
	"context"
	"errors"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/store"
)

// ClusterOptions are the flags of a node in a cluster.
type ClusterOptions struct {
	// Store is etcd://HOST:PORT,...[/PREFIX], or empty for a single node.
	Store                        string
	StoreCA, StoreCert, StoreKey string
	StoreUser                    string
	StoreReset                   bool
	PeerListen, Advertise        string
}

// DefaultPeerListen is where a node takes the calls of the others unless told otherwise.
const DefaultPeerListen = ":7301"

// CopyPrefix goes before the keys of etcd that a member keeps in its own store.
const CopyPrefix = "cluster/copy/"

// A Join connects to a cluster, and gives opts its name, key and shared store. It is a value, so
// that only postern-cluster links etcd's client.
type Join func(ctx context.Context, flags ClusterOptions, opts *node.Options) (Member, error)

// A Member is a node's place in a cluster.
type Member interface {
	api.Cluster
	// Attach starts to keep the node up to date. It comes before the node has any sandbox.
	Attach(ctx context.Context, n *node.Node) error
	// Serve starts to answer the other nodes, once the sandboxes are back.
	Serve(ctx context.Context)
	Close() error
}

// checkAlone keeps a member that is started without --store from giving its sandboxes a network
// without the cluster's floor.
func (d *daemon) checkAlone(ctx context.Context, local store.Store) error {
	copied, err := local.Get(ctx, CopyPrefix+node.HeadKey)
	if copied.Revision != 0 {
		return &client.Error{Code: client.CodeInvalid, Message: d.StateDir + " is that of a cluster's node", Hint: "give --store, or another --state for a single node"}
	}
	return err
}

// openMember opens the node as one of a cluster. The member closes first, since it calls the node.
func (d *daemon) openMember(ctx context.Context, opts node.Options) (err error) {
	if d.member, err = d.Join(ctx, d.Cluster, &opts); err != nil {
		return err
	}
	if d.node, err = node.Open(ctx, opts); err == nil {
		d.closers = append(d.closers, func() error { d.node.Close(); return nil })
	}
	d.closers = append(d.closers, d.member.Close)
	switch {
	case errors.Is(err, node.ErrWrongKey):
		return &client.Error{Code: client.CodeInvalid, Message: "POSTERN_CLUSTER_KEY is not this cluster's key", Hint: "give every node the key that the first one had"}
	case err != nil:
		return err
	}
	return d.member.Attach(ctx, d.node)
}
