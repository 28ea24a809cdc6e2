package node

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/link"
)

// pinned reports whether the node makes this sandbox's link, and pins it under its state directory.
func (r *record) pinned() bool { return r.Kind == client.KindNetns || r.Kind == client.KindTap }

func (n *Node) linksDir() string { return filepath.Join(n.opts.StateDir, "links") }

func (n *Node) linkDir(name string) string { return filepath.Join(n.linksDir(), name) }

// connect gives a sandbox the link of its kind, unless it has one, and its gateway.
func (n *Node) connect(s *sandbox, st *state) (err error) {
	switch {
	case st.Kind == client.KindRun:
		n.await(s)
		return nil
	case st.Kind == client.KindProxy:
		if err := n.openProxy(); err != nil {
			return err
		}
		return n.openGateway(st, gateway.Config{})
	case !st.pinned():
		return fail(client.CodeInvalid, "%.140q is not a kind of sandbox", st.Kind)
	case st.link == nil:
		if st.link, err = n.makeLink(&st.record); err != nil {
			return err
		}
	}
	return n.openGateway(st, gateway.Config{Sockets: st.link.Sockets, Inside: st.link.Inside, Address: st.link.Address.Addr()})
}

func (n *Node) makeLink(r *record) (*link.Link, error) {
	if os.Geteuid() != 0 {
		return nil, hinted(fail(client.CodeInvalid, "only a node that runs as root can make a sandbox of the kind %s", r.Kind),
			"use postern run --node, or postern create --proxy")
	}
	if err := errors.Join(os.MkdirAll(n.linksDir(), 0o700), link.Remove(n.linkDir(r.Name))); err != nil {
		return nil, err
	}
	address, _ := netip.ParsePrefix(r.Address) // checked when it was given; zero if it was not
	made, err := link.Create(link.Options{
		Dir: n.linkDir(r.Name), Netns: r.Netns, Tap: r.Kind == client.KindTap, Address: address, Interface: r.Interface,
	})
	if errors.Is(err, link.ErrUnfit) {
		return nil, invalid(err)
	}
	return made, err
}

// openGateway completes config, which describes the link, and starts the sandbox's traffic.
func (n *Node) openGateway(st *state, config gateway.Config) (err error) {
	config.Node, config.Project, config.Sandbox = n.opts.Name, st.Project, st.Name
	config.Policy, config.Secrets, config.Peer = st.policy, st.secrets, n.peers(st.Group)
	if config.Record == nil {
		config.Record = n.record
	}
	if n.opts.Portal != nil {
		config.Portal = n.opts.Portal(n, st.Name)
	}
	config.OnQuestion = n.notify
	// Only behind a tap is the sandbox's loopback out of the node's reach.
	if config.Sockets != nil && !slices.ContainsFunc(config.Inside.Addrs, netip.Addr.IsLoopback) {
		config.DHCP = link.AnswerDHCP
	}
	// A program inside may have taken a host port while the node was down. Such a sandbox must
	// still get its gateway, so that a change of rules can mend it.
	risky := st.restored && len(st.policy.HostPorts()) > 0
	if risky {
		config.Policy = noNetwork()
	}
	if st.gateway, err = n.engine.Open(config); err != nil {
		return fail(client.CodeConflict, "%v", err)
	}
	if risky {
		if err := st.enforce(); err != nil {
			n.failClosed(st, err)
		}
	}
	n.republish(st)
	return nil
}

func (st *state) disconnect() {
	if st.gateway != nil {
		st.gateway.Close()
	}
	if st.link != nil {
		st.link.Close()
	}
}

// unpin removes a link. One that will not go carries no traffic, and the next start tries again.
func (n *Node) unpin(r *record) {
	if !r.pinned() {
		return
	}
	if err := link.Remove(n.linkDir(r.Name)); err != nil {
		n.opts.Log.Error("cannot remove a link", "sandbox", r.Name, "cause", err)
	}
}
