package node

import (
	"cmp"
	"context"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/policy"
)

// Limits on what a sandbox carries beside its rules, to keep an idle one small.
const (
	maxLabelBytes  = 8 << 10
	minPlaceholder = 16
)

// Create makes a sandbox.
func (n *Node) Create(ctx context.Context, c Caller, request client.CreateRequest) (client.Sandbox, error) {
	if err := c.Need(client.ScopeOperate); err != nil {
		return client.Sandbox{}, err
	}
	own, _, err := parseGiven(request.Given)
	if err != nil {
		return client.Sandbox{}, err
	}
	return n.create(ctx, c, request, own)
}

// CreateRun makes the sandbox of a lone run, whose rules are parsed already.
func (n *Node) CreateRun(ctx context.Context, request client.CreateRequest, rules policy.Spec) (client.Sandbox, error) {
	request.Kind = client.KindRun
	return n.create(ctx, Owner(), request, layer{Spec: rules})
}

// Fork makes a sandbox in the project of source, with source's rules unless it is given its own.
// It gets a link and placeholders of its own, and no published port.
func (n *Node) Fork(ctx context.Context, c Caller, source string, match Match, request client.ForkRequest) (client.Sandbox, error) {
	_, from, err := n.find(c, client.ScopeOperate, source)
	if err != nil {
		return client.Sandbox{}, err
	}
	own, given, err := parseGiven(request.Given)
	if err = cmp.Or(match.check(from.revision), err); err != nil {
		return client.Sandbox{}, err
	}
	if !given {
		own = from.Layer
	}
	like := client.CreateRequest{Name: request.Name, Project: from.Project, Group: request.Group, Offline: from.Offline}
	if request.Offline != nil {
		like.Offline = *request.Offline
	}
	if from.Kind != client.KindRun {
		like.Kind = from.Kind
	}
	return n.create(ctx, c, like, own)
}

func (n *Node) create(ctx context.Context, c Caller, request client.CreateRequest, own layer) (client.Sandbox, error) {
	r, err := newRecord(c, request, own)
	if err != nil {
		return client.Sandbox{}, err
	}
	s, err := n.claim(c, &r)
	if err != nil {
		return client.Sandbox{}, err
	}
	defer s.mu.Unlock()
	st := &state{record: r}
	password := st.newProxyPassword()
	if request.DryRun {
		err = n.start(ctx, s, st, true)
	} else if err = n.opts.Cluster.Claim(ctx, r.Name, request.Name == ""); err == nil {
		if err = n.start(ctx, s, st, false); err != nil {
			n.opts.Cluster.Release(ctx, r.Name)
		}
	}
	if err != nil || request.DryRun {
		n.release(s, &r)
	}
	if err != nil {
		return client.Sandbox{}, err
	}
	view := n.describe(st)
	if password != "" && !request.DryRun {
		view.Proxy = n.proxy.url(st.Name, password)
	}
	return view, nil
}

// start makes the link before it stores the record. A crash between the two leaves a link that
// nobody was told of, which the next start removes.
func (n *Node) start(ctx context.Context, s *sandbox, st *state, dry bool) (err error) {
	n.swap.RLock()
	defer n.swap.RUnlock()
	if err := n.compile(n.shared.Load(), st, policy.Spec{}); err != nil || dry {
		return err
	}
	n.opts.Events.Begin(st.Name)
	// A container has the rules that it starts with already, so only placeholders are worth the disk.
	if err = n.connect(s, st); err == nil && len(st.Placeholders) > 0 {
		err = st.keepWithContainer()
	}
	if err == nil {
		st.revision, err = n.save(ctx, &st.record)
	}
	if err != nil {
		st.disconnect()
		n.unpin(&st.record)
		n.opts.Events.End(st.Name)
		return err
	}
	s.state.Store(st)
	n.notify()
	return nil
}

// newRecord checks a request, and the caller's right to make it.
func newRecord(c Caller, request client.CreateRequest, own layer) (record, error) {
	r := record{
		Kind: cmp.Or(request.Kind, client.KindNetns), Labels: request.Labels, Created: time.Now().UTC(),
		Layer: own, Offline: request.Offline, Placeholders: request.Env, Tied: c.Project != "",
		Netns: request.Netns, Address: request.Address, Interface: request.Interface, Control: request.Control,
	}
	if r.Kind == client.KindRun {
		r.Owner = identify(c.PID)
	}
	var err error
	r.Project, err = c.within(request.Project)
	return r, cmp.Or(err, c.mayCreate(request), c.mayGrant(policy.Spec{}, own.Spec), r.setNames(request), r.checkLink(), r.checkSizes())
}

func (r *record) setNames(request client.CreateRequest) (err error) {
	prefix := "box"
	if r.Kind == client.KindRun {
		prefix = "run"
	}
	if r.Name, err = CheckName("sandbox", cmp.Or(request.Name, NewName(prefix))); err != nil {
		return err
	}
	if request.Group != "" {
		if r.Group, err = CheckName("group", request.Group); err != nil {
			return err
		}
	}
	for _, alias := range request.Aliases {
		if alias, err = CheckName("peer", alias); err != nil {
			return err
		}
		if strings.Contains(alias, ".") {
			return fail(client.CodeInvalid, "the alias %s has a dot, so it could stand in for a host on the internet", alias)
		}
		r.Aliases = append(r.Aliases, alias)
	}
	return nil
}

func (r *record) checkLink() error {
	_, badAddress := netip.ParsePrefix(r.Address)
	switch {
	case r.Kind != client.KindNetns && r.Netns+r.Address+r.Interface != "":
		return fail(client.CodeInvalid, "netns, address and interface are for the kind netns, not %s", r.Kind)
	case r.Kind != client.KindRun && r.Control != "":
		return fail(client.CodeInvalid, "control is for the kind run, not %s", r.Kind)
	case r.Netns != "" && !filepath.IsAbs(r.Netns):
		return fail(client.CodeInvalid, "the namespace's path %.140q is not absolute", r.Netns)
	case r.Address != "" && badAddress != nil:
		return fail(client.CodeInvalid, "%.140q is not an address with a prefix length, such as 10.244.1.7/24", r.Address)
	}
	return nil
}

func (r *record) checkSizes() error {
	size := 0
	for key, value := range r.Labels {
		size += len(key) + len(value)
	}
	if size > maxLabelBytes {
		return fail(client.CodeInvalid, "the labels have %d bytes, and the limit is %d", size, maxLabelBytes)
	}
	for env, placeholder := range r.Placeholders {
		// A short one would turn up by chance, and have the secret put in its place.
		if len(placeholder) < minPlaceholder {
			return fail(client.CodeInvalid, "the placeholder for %.140q has fewer than %d characters", env, minPlaceholder)
		}
	}
	return nil
}

// Remove removes a sandbox and cuts its connections. Its events stay.
func (n *Node) Remove(ctx context.Context, c Caller, name string, match Match) error {
	var group string
	err := n.locked(c, name, match, func(s *sandbox, st state) error {
		group = st.Group
		return n.remove(ctx, s, &st.record)
	})
	n.regroup(group)
	return err
}

// Drain waits, for no longer than limit, until what a sandbox has sent is on its way. It returns how
// many connections and UDP flows are short of that.
func (n *Node) Drain(ctx context.Context, c Caller, name string, limit time.Duration) (client.Drained, error) {
	_, st, err := n.find(c, client.ScopeOperate, name)
	if err != nil || st.gateway == nil {
		return client.Drained{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return client.Drained{Unfinished: st.gateway.Drain(ctx)}, nil
}

// remove deletes the record first. A crash after that leaves a link that the next start removes.
func (n *Node) remove(ctx context.Context, s *sandbox, r *record) error {
	if _, err := n.opts.Local.Commit(context.WithoutCancel(ctx), store.Txn{Delete: []string{sandboxPrefix + r.Name}}); err != nil {
		return err
	}
	s.end()
	n.unpin(r)
	n.opts.Events.End(r.Name)
	n.opts.Cluster.Release(ctx, r.Name)
	n.release(s, r)
	n.notify()
	return nil
}
