package node

import (
	"context"
	"errors"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// An impact is what differs between two snapshots, as far as sandboxes can tell.
type impact struct {
	defaults                bool
	projects, sets, secrets []string
}

func impactOf(old, next *shared) impact {
	return impact{
		defaults: !sameDefaults(old.config, next.config),
		projects: differing(old.projects, next.projects, func(a, b stored[layer]) bool { return a.revision == b.revision }),
		secrets:  differing(old.secrets, next.secrets, func(a, b stored[sealed]) bool { return a.revision == b.revision }),
		sets:     differing(old.config.RuleSets, next.config.RuleSets, sameEntries),
	}
}

// differing returns the keys that only one map has, or under which they differ.
func differing[T any](old, next map[string]T, same func(a, b T) bool) []string {
	var keys []string
	for key, a := range old {
		if b, ok := next[key]; !ok || !same(a, b) {
			keys = append(keys, key)
		}
	}
	for key := range next {
		if _, ok := old[key]; !ok {
			keys = append(keys, key)
		}
	}
	return keys
}

// recompiles reports whether a sandbox's policy may be another now. One that has failed closed
// gets a new try with every change.
func (i impact) recompiles(st *state) bool {
	return i.defaults || st.fault != "" || slices.Contains(i.projects, st.Project) || slices.ContainsFunc(i.sets, st.policy.UsesSet)
}

func (i impact) reaches(st *state) bool {
	for _, secret := range st.secrets {
		if slices.Contains(i.secrets, secret.Env) {
			return true
		}
	}
	return i.recompiles(st)
}

// check refuses a snapshot whose defaults or projects are unsound, or that lacks a set in use.
func (n *Node) check(old, next *shared) error {
	changed := impactOf(old, next)
	for _, name := range changed.sets {
		if _, err := next.config.Set(name); err == nil {
			continue
		}
		if user := n.sandboxWith(func(st *state) bool { return st.policy.UsesSet(name) }); user != "" {
			return fail(client.CodeConflict, "the set %s is in use by %s", name, user)
		}
	}
	return n.checkLayers(old, next, changed)
}

// checkLayers compiles the defaults, and the projects that a change reaches, as for a sandbox with
// no rules of its own.
func (n *Node) checkLayers(old, next *shared, changed impact) error {
	below := changed.defaults || len(changed.sets) > 0
	if below {
		if err := next.config.Validate(); err != nil {
			return invalid(err)
		}
	}
	for name, project := range next.projects {
		if !below && !slices.Contains(changed.projects, name) {
			continue
		}
		compiled, err := policy.Compile(policy.Layers{Node: next.config, Project: settle(project.value.Spec, old.projects[name].value.Spec)})
		if err == nil {
			err = n.bindSecrets(next, &state{policy: compiled})
		}
		if err != nil {
			return prefixed("project "+name+": ", err)
		}
	}
	return nil
}

// apply puts a snapshot in force. It locks and recompiles only the sandboxes that it reaches.
func (n *Node) apply(ctx context.Context, old, next *shared) {
	n.swap.Lock()
	n.shared.Store(next)
	n.swap.Unlock()
	for id, t := range old.tokens {
		if _, kept := next.tokens[id]; !kept {
			close(t.value.revoked)
		}
	}
	changed := impactOf(old, next)
	var unsaved []*sandbox
	for _, s := range n.all() {
		if st := s.state.Load(); st != nil && changed.reaches(st) && n.reapply(s, next, changed) {
			unsaved = append(unsaved, s)
		}
	}
	n.notify()
	// Only now the disk, so that no sandbox's cut waits for another's write.
	for _, s := range unsaved {
		if _, err := s.with(nil, func(s *sandbox, st state) error { return n.resave(ctx, s, st) }); err != nil {
			n.opts.Log.Error("cannot store a new placeholder", "sandbox", s.name, "cause", err)
		}
	}
}

// reapply brings one sandbox up to a snapshot, and reports whether it has gained placeholders.
func (n *Node) reapply(s *sandbox, sh *shared, changed impact) (gained bool) {
	_, err := s.with(nil, func(s *sandbox, st state) (err error) {
		known := len(st.Placeholders)
		if changed.recompiles(&st) {
			err = n.compile(sh, &st, st.Layer.Spec)
		} else {
			err = n.bindSecrets(sh, &st)
		}
		if err == nil {
			err = st.enforce()
		}
		if err != nil {
			n.failClosed(&st, err)
			err = st.enforce()
		}
		s.state.Store(&st)
		gained = len(st.Placeholders) > known
		return err
	})
	if err != nil {
		n.opts.Log.Error("cannot take a sandbox offline", "sandbox", s.name, "cause", err)
	}
	return gained
}

// resave stores a record that has gained placeholders.
func (n *Node) resave(ctx context.Context, s *sandbox, st state) (err error) {
	if st.revision, err = n.save(ctx, &st.record); err == nil {
		s.state.Store(&st)
	}
	return errors.Join(err, st.keepWithContainer())
}

// userOf names a project or sandbox whose own layer satisfies uses, or returns "".
func (n *Node) userOf(sh *shared, uses func(policy.Spec) bool) string {
	for name, project := range sh.projects {
		if uses(project.value.Spec) {
			return "the project " + name
		}
	}
	return n.sandboxWith(func(st *state) bool { return uses(st.Layer.Spec) })
}

// sandboxWith names a sandbox that satisfies has, or returns "".
func (n *Node) sandboxWith(has func(*state) bool) string {
	for _, s := range n.all() {
		if st := s.state.Load(); st != nil && has(st) {
			return "the sandbox " + st.Name
		}
	}
	return ""
}
