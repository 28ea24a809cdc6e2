package lab

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"
)

// A Cluster is some `postern serve`s under one prefix of an etcd.
type Cluster struct {
	Nodes []*ClusterNode
	// Store is the value of --store, and Prefix what the keys in etcd start with.
	Store, Prefix string
	Key           string
	// User has the key in its environment.
	User User

	t T
}

// A ClusterNode is a `postern serve` in a namespace of its own.
type ClusterNode struct {
	*Served
	Name string
	Net  *Namespace
}

// NewCluster starts an empty cluster with nodes of these names.
func (e *Etcd) NewCluster(t T, names ...string) *Cluster {
	t.Helper()
	key, prefix := make([]byte, 32), Unique("cluster")
	_, _ = rand.Read(key)
	c := &Cluster{Store: "etcd://" + strings.Join(e.Endpoints(), ",") + "/" + prefix, Prefix: "/" + prefix + "/", Key: hex.EncodeToString(key), t: t}
	c.User = Root.With("POSTERN_CLUSTER_KEY=" + c.Key)
	for _, name := range names {
		c.Add(name)
	}
	return c
}

// Add starts one more node, with more flags.
func (c *Cluster) Add(name string, flags ...string) *ClusterNode {
	c.t.Helper()
	n := &ClusterNode{Name: name, Net: NewNode(c.t)}
	n.Served = c.User.In(n.Net).Serve(c.t, slices.Concat([]string{"--name", name, "--store", c.Store}, flags)...)
	c.Nodes = append(c.Nodes, n)
	return n
}
