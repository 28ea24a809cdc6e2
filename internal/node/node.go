// Package node holds a node's sandboxes and the records that they share, and applies live changes.
//
// A sandbox's own record changes under that sandbox's lock (change.go). Shared records, which are
// sets, defaults, projects, tokens, secrets and the CA, form one immutable snapshot that is replaced
// through one path (shared.go). Every method takes the Caller and checks its rights (access.go), so
// the API and the dashboard cannot differ in what they permit.
package node

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/policy"
)

// Options say what a node is made of. The caller closes the stores and the log after the node.
type Options struct {
	Name   string
	Config policy.Config
	// Local holds this node's sandboxes, and Shared all other records. They may be one store.
	Local, Shared store.Store
	// Cluster is nil for a single node.
	Cluster Cluster
	// Key encrypts secrets and the CA's key in Shared.
	Key    [KeySize]byte
	Events *event.Log
	// StateDir is where links are pinned, so that they outlive the process.
	StateDir string
	// ProxyAddress, if set, replaces DefaultProxyAddress and is opened at once.
	ProxyAddress string
	Getenv       func(string) string
	// Lone marks the node inside a postern run: it has that one sandbox, uses the user's own CA,
	// and takes secrets from Getenv.
	Lone bool
	// Learn is policy.Layers.Learn for every sandbox.
	Learn bool
	// Portal, unless nil, returns what a sandbox finds at postern.internal.
	Portal func(n *Node, sandbox string) http.Handler
	Log    *slog.Logger
}

// A Node is the engine, its sandboxes and their records.
type Node struct {
	opts   Options
	engine *gateway.Engine
	proxy  proxy

	// sharing serialises the changes to shared.
	sharing sync.Mutex
	// swap is held for reading while a sandbox's change works from a snapshot, and for writing
	// only to replace that or leaving. So no change can install a policy from a stale one unseen.
	swap   sync.RWMutex
	shared atomic.Pointer[shared]
	// leaving is the key of the record that is being removed, if any. Its writer holds both locks.
	leaving string

	// mu guards the maps, and is never held while waiting for anything else.
	mu        sync.RWMutex
	sandboxes map[string]*sandbox
	groups    map[string]*group
	closed    bool

	userCA  atomic.Pointer[trust.CA] // of a lone run, once read
	totals  totals
	changed atomic.Pointer[chan struct{}] // nil while nobody waits
}

// Open starts a node from the shared records. Restore brings back its sandboxes.
func Open(ctx context.Context, opts Options) (*Node, error) {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Cluster == nil {
		opts.Cluster = alone{}
	}
	n := &Node{opts: opts, sandboxes: map[string]*sandbox{}, groups: map[string]*group{}}
	if err := n.openShared(ctx); err != nil {
		return nil, err
	}
	var err error
	n.engine, err = gateway.NewEngine(gateway.Options{Config: opts.Config, CA: n.authority, Getenv: opts.Getenv})
	if err != nil {
		return nil, err
	}
	return n, nil
}

// Close stops all traffic. The sandboxes keep their records and links for the next start.
func (n *Node) Close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	for _, s := range n.all() {
		s.mu.Lock()
		s.end()
		s.mu.Unlock()
	}
	n.proxy.close()
	n.engine.Close()
}

// Name returns the node's name.
func (n *Node) Name() string { return n.opts.Name }

// Engine returns the engine, to reserve the ports on which the node itself listens.
func (n *Node) Engine() *gateway.Engine { return n.engine }

// Changed returns a channel that is closed when next a sandbox, a shared record or a pending
// question changes. Take it before reading what to show.
func (n *Node) Changed() <-chan struct{} {
	for {
		if waiting := n.changed.Load(); waiting != nil {
			return *waiting
		}
		n.changed.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (n *Node) notify() {
	if waiting := n.changed.Swap(nil); waiting != nil {
		close(*waiting)
	}
}

// Info describes the node.
func (n *Node) Info(c Caller) (client.NodeInfo, error) {
	if err := c.Need(client.ScopeRead); err != nil {
		return client.NodeInfo{}, err
	}
	info := client.NodeInfo{Name: n.opts.Name, Lone: n.opts.Lone, Cluster: n.opts.Cluster != alone{}, Scope: c.Scope, Project: c.Project}
	for _, s := range n.all() {
		if s.state.Load() != nil && c.sees(s.project) {
			info.Sandboxes++
		}
	}
	if c.Local {
		info.StateDir = n.opts.StateDir
	}
	return info, nil
}

// CA returns the certificate that sandboxes must trust.
func (n *Node) CA(c Caller) (client.CA, error) {
	if err := c.Need(client.ScopeRead); err != nil {
		return client.CA{}, err
	}
	ca, err := n.authority()
	if err != nil {
		return client.CA{}, err
	}
	return client.CA{Certificate: string(ca.CertPEM())}, nil
}

func (n *Node) authority() (*trust.CA, error) {
	if n.opts.Lone {
		return n.userAuthority()
	}
	if ca := n.shared.Load().ca; ca != nil {
		return ca, nil
	}
	return nil, errors.New("the store has lost the node's CA")
}

func (n *Node) userAuthority() (ca *trust.CA, err error) {
	if ca = n.userCA.Load(); ca == nil {
		ca, err = trust.UserCA()
		n.userCA.Store(ca)
	}
	return ca, err
}
