package node

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/policy"
)

// A sandbox is a claimed name and, from its creation to its removal, a state.
type sandbox struct {
	name, project string
	tied          bool
	ended         chan struct{} // closed with the last state

	mu    sync.Mutex // serialises changes; readers need no lock
	state atomic.Pointer[state]
}

// A state is a sandbox at one moment. A change stores a changed copy.
type state struct {
	record
	revision int64
	policy   *policy.Policy
	secrets  []inspect.Secret
	// fault says why the rules could not take effect. The policy is then offline.
	fault string

	link    *link.Link       // of the kinds that the node makes
	gateway *gateway.Gateway // nil while detached
	// lost says why a link could not be brought back.
	lost string
	// restored marks a sandbox from before the node started.
	restored bool
}

// end stops the sandbox's traffic for good. The caller holds s.mu.
func (s *sandbox) end() {
	if st := s.state.Swap(nil); st != nil {
		st.disconnect()
		close(s.ended)
	}
}

func (n *Node) all() []*sandbox {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Values(n.sandboxes))
}

// find returns a sandbox and its present state. Another project's is not found, like one that
// does not exist.
func (n *Node) find(c Caller, scope client.Scope, name string) (*sandbox, *state, error) {
	if err := c.Need(scope); err != nil {
		return nil, nil, err
	}
	n.mu.RLock()
	s, closed := n.sandboxes[fold(name)], n.closed
	n.mu.RUnlock()
	if closed {
		return nil, nil, stopping()
	}
	if s != nil && c.sees(s.project) {
		if st := s.state.Load(); st != nil {
			return s, st, nil
		}
	}
	return nil, nil, notFound("sandbox", name)
}

func stopping() error { return fail(client.CodeUnavailable, "the node is stopping") }

// locked calls do with a sandbox's lock held and a copy of its state, if the caller may change it.
func (n *Node) locked(c Caller, name string, match Match, do func(*sandbox, state) error) error {
	for {
		s, _, err := n.find(c, client.ScopeOperate, name)
		if err != nil {
			return err
		}
		if alive, err := s.with(match, do); alive {
			n.notify()
			return err
		}
	}
}

// with is locked for a sandbox in hand. It does nothing if the sandbox has ended.
func (s *sandbox) with(match Match, do func(*sandbox, state) error) (alive bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.state.Load()
	if st == nil {
		return false, nil
	}
	if err := match.check(st.revision); err != nil {
		return true, err
	}
	return true, do(s, *st)
}

// Sandbox returns a sandbox with its rules as given and as in effect.
func (n *Node) Sandbox(c Caller, name string) (client.Sandbox, error) {
	_, st, err := n.find(c, client.ScopeRead, name)
	if err != nil {
		return client.Sandbox{}, err
	}
	return n.describe(st), nil
}

// Policy returns the policy in force for a sandbox.
func (n *Node) Policy(c Caller, name string) (*policy.Policy, error) {
	_, st, err := n.find(c, client.ScopeRead, name)
	if err != nil {
		return nil, err
	}
	return st.policy, nil
}

// Sandboxes lists the sandboxes that the caller may see, without their effective rules.
func (n *Node) Sandboxes(c Caller, filter client.Filter) ([]client.Sandbox, error) {
	project, err := c.within(filter.Project)
	if err = cmp.Or(c.Need(client.ScopeRead), err); err != nil {
		return nil, err
	}
	all, group := n.all(), fold(filter.Group)
	slices.SortFunc(all, func(a, b *sandbox) int { return cmp.Compare(a.name, b.name) })
	list := []client.Sandbox{}
	for _, s := range all {
		if st := s.state.Load(); st != nil && (project == "" || st.Project == project) && (group == "" || st.Group == group) {
			list = append(list, n.summarize(st))
		}
	}
	return list, nil
}

func (st *state) condition() string {
	switch {
	case st.gateway == nil:
		return client.StateDetached
	case st.policy.Offline():
		return client.StateOffline
	}
	return client.StateRunning
}

func (n *Node) describe(st *state) client.Sandbox {
	view := n.summarize(st)
	if view.Native, view.Effective = view.Network, st.policy.Rules(); st.Layer.Written != nil {
		view.Native = st.Layer.native()
	}
	return view
}

func (n *Node) summarize(st *state) client.Sandbox {
	view := client.Sandbox{
		Name: st.Name, Node: n.opts.Name, Kind: st.Kind, Project: st.Project, Group: st.Group,
		Aliases: st.Aliases, Labels: st.Labels, Created: st.Created, Revision: st.revision,
		State: st.condition(), Error: cmp.Or(st.lost, st.fault),
		Network: st.Layer.asWritten(), Mode: string(st.policy.Mode()), Offline: st.Offline, Ports: st.Ports, Control: st.Control,
		Activity: n.opts.Events.Overview(st.Name),
	}
	if len(st.secrets) > 0 {
		view.Env = map[string]string{}
	}
	for _, secret := range st.secrets {
		view.Env[secret.Env] = secret.Placeholder
	}
	if st.gateway != nil {
		view.Connections, view.Questions = st.gateway.Stats().Connections, len(st.gateway.Questions())
	}
	if l := st.link; l != nil {
		view.Namespace, view.Tap, view.Address, view.MTU = l.NamespacePath, l.Tap, l.Address.String(), l.MTU
		view.Gateway, view.DNS = link.GatewayAddr.String(), link.GatewayAddr.String()
	}
	return view
}
