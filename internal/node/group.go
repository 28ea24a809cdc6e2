package node

import (
	"slices"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/policy"
)

// A group is sandboxes that reach each other by name. It lasts as long as it has one.
// Node.mu guards it.
type group struct {
	all []*sandbox
	// members may hold several for an alias, as for the replicas of a service. The oldest answers.
	members map[policy.Name][]*sandbox
}

// peerNames returns the names under which a sandbox's group reaches it. None has a dot, so that a
// member cannot stand in for a host on the internet.
func (r *record) peerNames() []policy.Name {
	var names []policy.Name
	for _, name := range append([]string{r.Name}, r.Aliases...) {
		if !strings.Contains(name, ".") {
			names = append(names, policy.Name(name))
		}
	}
	return names
}

// claim takes a new sandbox's name and its place in its group. The sandbox is returned locked, and
// cannot be found until it has a state.
func (n *Node) claim(c Caller, r *record) (*sandbox, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.closed:
		return nil, stopping()
	case n.opts.Lone && len(n.sandboxes) > 0:
		return nil, loneOnly()
	case n.sandboxes[r.Name] != nil:
		return nil, fail(client.CodeConflict, "a sandbox named %s exists already", r.Name)
	}
	s := &sandbox{name: r.Name, project: r.Project, tied: r.Tied, ended: make(chan struct{})}
	if r.Group != "" {
		if err := n.join(c, s, r); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	n.sandboxes[r.Name] = s
	return s, nil
}

func loneOnly() error {
	return hinted(fail(client.CodeInvalid, "a lone run has one sandbox"), "for more, start a node with postern serve")
}

func (n *Node) join(c Caller, s *sandbox, r *record) error {
	g := n.groups[r.Group]
	if g == nil {
		g = &group{members: map[policy.Name][]*sandbox{}}
	}
	if err := c.mayJoin(g.all, r); err != nil {
		return err
	}
	g.all = append(g.all, s)
	for _, name := range r.peerNames() {
		g.members[name] = append(g.members[name], s)
	}
	n.groups[r.Group] = g
	return nil
}

// release undoes claim.
func (n *Node) release(s *sandbox, r *record) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.sandboxes, r.Name)
	g := n.groups[r.Group]
	if g == nil {
		return
	}
	leaving := func(member *sandbox) bool { return member == s }
	for _, name := range r.peerNames() {
		if g.members[name] = slices.DeleteFunc(g.members[name], leaving); len(g.members[name]) == 0 {
			delete(g.members, name)
		}
	}
	if g.all = slices.DeleteFunc(g.all, leaving); len(g.all) == 0 {
		delete(n.groups, r.Group)
	}
}

// regroup cuts the streams that a group's members have open to one that has left. It takes their
// locks, so the caller must hold no sandbox's.
func (n *Node) regroup(group string) {
	var members []*sandbox
	n.mu.RLock()
	if g := n.groups[group]; g != nil {
		members = slices.Clone(g.all)
	}
	n.mu.RUnlock()
	for _, s := range members {
		_, _ = s.with(nil, func(_ *sandbox, st state) error { return st.enforce() }) // the same policy opens nothing, so cannot fail
	}
}

// peers returns the gateway's way to find the members of a group, or nil outside one.
func (n *Node) peers(group string) func(policy.Name) *gateway.Gateway {
	if group == "" {
		return nil
	}
	return func(name policy.Name) *gateway.Gateway {
		n.mu.RLock()
		defer n.mu.RUnlock()
		if g := n.groups[group]; g != nil {
			for _, member := range g.members[name] {
				if st := member.state.Load(); st != nil && st.gateway != nil {
					return st.gateway
				}
			}
		}
		return nil
	}
}
