package node

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/policy"
)

// Update replaces a sandbox's own layer, switches it offline or back, or both.
func (n *Node) Update(ctx context.Context, c Caller, name string, match Match, request client.UpdateRequest) (client.Sandbox, error) {
	return n.change(ctx, c, name, match, func(r *record) error {
		own, given, err := parseGiven(request.Given)
		if err == nil && !given && request.Offline == nil {
			return hinted(fail(client.CodeInvalid, "the request changes nothing"), "give network or offline")
		}
		if given {
			r.Layer = own
		}
		if request.Offline != nil {
			r.Offline = *request.Offline
		}
		return err
	})
}

// Merge adds rules to a sandbox's own layer.
func (n *Node) Merge(ctx context.Context, c Caller, name string, match Match, rules client.Rules) (client.Sandbox, error) {
	return n.change(ctx, c, name, match, func(r *record) (err error) {
		r.Layer, err = r.Layer.merge(rules)
		return err
	})
}

// Revoke takes rules back from a sandbox.
func (n *Node) Revoke(ctx context.Context, c Caller, name string, match Match, rules client.Rules) (client.Sandbox, error) {
	return n.change(ctx, c, name, match, func(r *record) (err error) {
		r.Layer, err = revoke(n.layers(n.shared.Load(), r, policy.Spec{}), rules)
		return err
	})
}

// change is the one path by which a sandbox's own rules change.
func (n *Node) change(ctx context.Context, c Caller, name string, match Match, edit func(*record) error) (client.Sandbox, error) {
	var next state
	err := n.locked(c, name, match, func(s *sandbox, old state) error {
		next = old
		if err := edit(&next.record); err != nil {
			return err
		}
		n.swap.RLock()
		defer n.swap.RUnlock()
		if err := cmp.Or(c.mayGrant(old.Layer.Spec, next.Layer.Spec), n.compile(n.shared.Load(), &next, old.Layer.Spec)); err != nil {
			return err
		}
		return n.install(ctx, s, &old, &next)
	})
	if err != nil {
		return client.Sandbox{}, err
	}
	return n.describe(&next), nil
}

// install enforces next before it stores it, so that a revoke does not wait for the disk.
func (n *Node) install(ctx context.Context, s *sandbox, old, next *state) (err error) {
	if err := next.enforce(); err != nil {
		return fail(client.CodeConflict, "%v", err)
	}
	if err = next.keepWithContainer(); err == nil {
		next.revision, err = n.save(ctx, &next.record)
	}
	if err != nil {
		return errors.Join(err, old.enforce(), old.keepWithContainer())
	}
	s.state.Store(next)
	return nil
}

func (st *state) enforce() error {
	if st.gateway == nil {
		return nil
	}
	return st.gateway.Update(st.policy, st.secrets)
}

// compile gives st the policy and secrets that its record has under a snapshot. Accepted is the
// sandbox's layer as it was last checked.
func (n *Node) compile(sh *shared, st *state, accepted policy.Spec) error {
	if _, known := sh.projects[st.Project]; st.Project != "" && !known {
		return unknownProject(st.Project)
	}
	compiled, err := policy.Compile(n.layers(sh, &st.record, accepted))
	if err != nil {
		return invalid(err)
	}
	st.policy, st.fault = compiled, ""
	if err := n.bindSecrets(sh, st); err != nil || !st.needs(sh, n.leaving) {
		return err
	}
	return fail(client.CodeConflict, "%s is being removed", recordName(n.leaving))
}

// Layers returns what a sandbox's policy is compiled from.
func (n *Node) Layers(c Caller, name string) (policy.Layers, error) {
	_, st, err := n.find(c, client.ScopeAdmin, name)
	if err != nil {
		return policy.Layers{}, err
	}
	return n.layers(n.shared.Load(), &st.record, st.Layer.Spec), nil
}

func (n *Node) layers(sh *shared, r *record, accepted policy.Spec) policy.Layers {
	project := sh.projects[r.Project].value.Spec
	return policy.Layers{Node: sh.config, Project: settle(project, project), Sandbox: settle(r.Layer.Spec, accepted), Offline: r.Offline, Learn: n.opts.Learn}
}

// bindSecrets pairs each secret of the policy with its value and its placeholder. A placeholder
// stays in the record when its secret goes, since programs inside still hold it.
func (n *Node) bindSecrets(sh *shared, st *state) error {
	st.secrets = nil
	for _, secret := range st.policy.Secrets() {
		value, err := n.secretValue(sh, secret.Env)
		if err != nil {
			return err
		}
		if st.Placeholders[secret.Env] == "" {
			placeholders := map[string]string{secret.Env: inspect.NewPlaceholder(secret.Env)}
			maps.Copy(placeholders, st.Placeholders)
			st.Placeholders = placeholders
		}
		st.secrets = append(st.secrets, inspect.Secret{Env: secret.Env, Placeholder: st.Placeholders[secret.Env], Value: value})
	}
	return nil
}

// failClosed leaves st with no network, for when nobody is there to be refused: at a restart, or
// under a shared change, which one sandbox's rules must not be able to hold up.
func (n *Node) failClosed(st *state, cause error) {
	n.opts.Log.Error("a sandbox's rules cannot take effect, so it has no network", "sandbox", st.Name, "cause", cause)
	st.policy, st.secrets, st.fault = noNetwork(), nil, cause.Error()
}

func noNetwork() *policy.Policy {
	offline, _ := policy.Compile(policy.Layers{Offline: true}) // there is no rule to be wrong
	return offline
}
