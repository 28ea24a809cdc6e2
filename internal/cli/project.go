package cli

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// listCommand returns the ls of a family.
func listCommand[T any](a *app, plural, header string, list func(*client.Client, context.Context) ([]T, error), row func(T) []string) *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the node's " + plural, Args: cobra.NoArgs}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, _ []string) error {
		items, err := list(c, ctx)
		if err != nil {
			return err
		}
		return printList(a, items, *asJSON, plural, header, row)
	})
	return cmd
}

// removeCommand returns the rm of a family.
func (a *app) removeCommand(use, short string, remove func(*client.Client, context.Context, string, ...client.Option) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: takes(1, 1),
		RunE: a.onNode(func(ctx context.Context, c *client.Client, args []string) error { return remove(c, ctx, args[0]) }),
	}
}

func (a *app) projectCommand() *cobra.Command {
	return family("project", "Manage projects: rules that many sandboxes inherit",
		a.layerSetCommand("set PROJECT [RULES]", "Make a project, or replace its rules, also for its running sandboxes", 1,
			func(ctx context.Context, c *client.Client, args []string, rules client.Rules) (client.Layer, error) {
				return c.SetProject(ctx, args[0], rules)
			}),
		a.projectEditCommand("allow", "Add rules to a project",
			func(ctx context.Context, c *client.Client, project string, _ policy.Spec, rules client.Rules) error {
				_, err := c.MergeProject(ctx, project, rules)
				return err
			}),
		a.projectEditCommand("revoke", "Take rules back from a project", a.revokeFromProject),
		a.layerShowCommand("show PROJECT", "Print a project's rules as a policy file", 1,
			func(ctx context.Context, c *client.Client, args []string) (client.Layer, error) {
				return c.Project(ctx, args[0])
			}),
		listCommand(a, "projects", "PROJECT ALLOWS", (*client.Client).Projects, func(p client.Layer) []string {
			var spec policy.Spec
			_ = json.Unmarshal(p.Native, &spec) // the column is only a glimpse
			return []string{p.Name, glimpse(spec.Allow)}
		}),
		a.removeCommand("rm PROJECT", "Remove a project that has no sandbox or token", (*client.Client).RemoveProject),
	)
}

// glimpse lists the first few entries.
func glimpse(entries []policy.Entry) string {
	const shown = 7
	var list []string
	for _, e := range entries[:min(len(entries), shown)] {
		list = append(list, e.String())
	}
	if len(entries) > shown {
		list = append(list, "...")
	}
	return strings.Join(list, ", ")
}

type projectEdit = func(ctx context.Context, c *client.Client, project string, change policy.Spec, rules client.Rules) error

// revokeFromProject also says what a set or the node still allows. The revoke stands even if that
// cannot be worked out.
func (a *app) revokeFromProject(ctx context.Context, c *client.Client, project string, change policy.Spec, rules client.Rules) error {
	after, err := c.RevokeProject(ctx, project, rules)
	if err != nil {
		return err
	}
	config, noConfig := c.Config(ctx)
	spec, noSpec := policy.ParseSpec("", after.Native)
	if left, err := policy.Compile(policy.Layers{Node: config, Project: spec}); errors.Join(noConfig, noSpec, err) == nil {
		a.noteStillAllowed(left.Rules(), change)
	}
	return nil
}

func (a *app) projectEditCommand(verb, short string, edit projectEdit) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " PROJECT RULE...", Short: short, Args: takes(1, many)}
	grants := addGrantFlags(cmd)
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, args []string) error {
		change, rules, err := liveChange(grants, &grants.allow, args[1:])
		if err == nil {
			err = edit(ctx, c, args[0], change, rules)
		}
		return err
	})
	return cmd
}

func (a *app) layerSetCommand(use, short string, args int, set func(context.Context, *client.Client, []string, client.Rules) (client.Layer, error)) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: takes(args, args)}
	flags := addRuleFlags(cmd)
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, args []string) error {
		if flags.offline {
			return &policy.Error{Message: "--offline is for one sandbox", Hint: "use postern update NAME --offline"}
		}
		rules, err := a.nodeRules(flags)
		if err == nil {
			_, err = set(ctx, c, args, rules)
		}
		return err
	})
	return cmd
}

func (a *app) layerShowCommand(use, short string, args int, get func(context.Context, *client.Client, []string) (client.Layer, error)) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: takes(args, args)}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, args []string) error {
		layer, err := get(ctx, c, args)
		if err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(layer)
		}
		var spec policy.Spec
		if err = json.Unmarshal(layer.Native, &spec); err == nil {
			_, err = a.stdout.Write(spec.YAML())
		}
		return err
	})
	return cmd
}

func (a *app) defaultsCommand() *cobra.Command {
	return family("defaults", "Manage the rules that every sandbox of the node inherits, beside the config file's",
		a.layerSetCommand("set [RULES]", "Replace the stored defaults: allow, deny and read-only. With no rules, clear them", 0,
			func(ctx context.Context, c *client.Client, _ []string, rules client.Rules) (client.Layer, error) {
				return c.SetDefaults(ctx, rules)
			}),
		a.layerShowCommand("show", "Print the stored defaults as a policy file", 0,
			func(ctx context.Context, c *client.Client, _ []string) (client.Layer, error) { return c.Defaults(ctx) }),
	)
}
