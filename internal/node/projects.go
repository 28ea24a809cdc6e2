package node

import (
	"context"
	"maps"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

func unknownProject(name string) error {
	return hinted(fail(client.CodeInvalid, "there is no project named %.140q", name), "postern project set makes one, on a node from postern serve")
}

func describeLayer(name string, l stored[layer]) client.Layer {
	return client.Layer{Name: name, Network: l.value.asWritten(), Native: l.value.native(), Revision: l.revision}
}

// Projects lists the projects.
func (n *Node) Projects(c Caller) ([]client.Layer, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return nil, err
	}
	projects, list := n.shared.Load().projects, []client.Layer{}
	for _, name := range slices.Sorted(maps.Keys(projects)) {
		list = append(list, describeLayer(name, projects[name]))
	}
	return list, nil
}

// Project returns one project.
func (n *Node) Project(c Caller, name string) (client.Layer, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return client.Layer{}, err
	}
	project, ok := n.shared.Load().projects[fold(name)]
	if !ok {
		return client.Layer{}, notFound("project", name)
	}
	return describeLayer(fold(name), project), nil
}

// SetProject makes a project or replaces its rules.
func (n *Node) SetProject(ctx context.Context, c Caller, name string, match Match, given client.Given) (client.Layer, error) {
	return n.changeProject(ctx, c, name, match, func(*shared, stored[layer]) (layer, error) {
		own, _, err := parseGiven(given)
		return own, err
	})
}

// MergeProject adds rules to a project's. Merges at the same time, also on other nodes, are all kept.
func (n *Node) MergeProject(ctx context.Context, c Caller, name string, match Match, rules client.Rules) (client.Layer, error) {
	return n.editProject(ctx, c, name, match, func(_ *shared, old layer) (layer, error) { return old.merge(rules) })
}

// RevokeProject takes rules back from a project.
func (n *Node) RevokeProject(ctx context.Context, c Caller, name string, match Match, rules client.Rules) (client.Layer, error) {
	return n.editProject(ctx, c, name, match, func(sh *shared, old layer) (layer, error) {
		return revoke(policy.Layers{Node: sh.config, Sandbox: old.Spec}, rules)
	})
}

func (n *Node) editProject(ctx context.Context, c Caller, name string, match Match, edit func(*shared, layer) (layer, error)) (client.Layer, error) {
	return n.changeProject(ctx, c, name, match, func(sh *shared, old stored[layer]) (layer, error) {
		if old.revision == 0 {
			return layer{}, notFound("project", name)
		}
		return edit(sh, old.value)
	})
}

func (n *Node) changeProject(ctx context.Context, c Caller, name string, match Match, edit func(*shared, stored[layer]) (layer, error)) (client.Layer, error) {
	name, err := CheckName("project", name)
	if err != nil {
		return client.Layer{}, err
	}
	sh, err := n.changeShared(ctx, c, projectPrefix+name, match, func(sh *shared) (any, error) { return edit(sh, sh.projects[name]) })
	if err != nil {
		return client.Layer{}, err
	}
	return describeLayer(name, sh.projects[name]), nil
}

// RemoveProject removes a project that has no sandbox and no token. A token left behind would
// open a later project of the same name.
func (n *Node) RemoveProject(ctx context.Context, c Caller, name string, match Match) error {
	name = fold(name)
	return n.removeShared(ctx, c, "project", projectPrefix, name, match, func(sh *shared) string {
		for id, t := range sh.tokens {
			if t.value.Project == name {
				return "the token " + id
			}
		}
		return n.sandboxWith(func(st *state) bool { return st.Project == name })
	})
}

// Defaults returns the stored rules that every sandbox inherits, beside the config file's.
func (n *Node) Defaults(c Caller) (client.Layer, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return client.Layer{}, err
	}
	return describeLayer("", n.shared.Load().defaults), nil
}

// SetDefaults replaces the stored defaults. Their deny and read_only join the node's floor.
func (n *Node) SetDefaults(ctx context.Context, c Caller, match Match, given client.Given) (client.Layer, error) {
	sh, err := n.changeShared(ctx, c, defaultsKey, match, func(*shared) (any, error) {
		own, _, err := parseGiven(given)
		if err != nil {
			return nil, err
		}
		return own, checkDefaults(own.Spec)
	})
	if err != nil {
		return client.Layer{}, err
	}
	return describeLayer("", sh.defaults), nil
}
