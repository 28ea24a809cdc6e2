package cli

import (
	"context"
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/unixsock"
	"github.com/postern-sh/postern/policy"
)

// withSetEditing gives the sets command the subcommands that work on a node's sets.
func (a *app) withSetEditing(sets *cobra.Command) *cobra.Command {
	remove := a.removeCommand("rm NAME", "Remove a stored set, which restores the built-in one or the config file's", (*client.Client).RemoveSet)
	remove.Aliases = []string{"restore"}
	// What `sets set` stored, `sets` must show: so it too finds the user's node, if one is serving.
	sets.PreRun = func(cmd *cobra.Command, _ []string) {
		if a.node != "" || cmd.Flags().Changed("config") || checkRuntimeDir() != nil {
			return
		}
		if conn, err := unixsock.Dial(cmd.Context(), client.DefaultSocket()); err == nil {
			_ = conn.Close()
			a.node = client.DefaultSocket()
		}
	}
	sets.AddCommand(a.setSetCommand(), remove,
		listCommand(a, "sets", "SET FROM ENTRIES", (*client.Client).Sets, func(set client.Set) []string {
			var spec policy.Spec
			_ = json.Unmarshal([]byte(`{"allow":`+string(set.Rules)+`}`), &spec) // the column is only a glimpse
			return []string{set.Name, set.Source, glimpse(spec.Allow)}
		}))
	return sets
}

func (a *app) setSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME RULE...", Short: "Store a set on the node, or replace a built-in one, also for running sandboxes",
		Example: "  postern sets set pypi pypi.org files.pythonhosted.org --allow-private mirror.corp.example",
		Args:    takes(1, many),
	}
	flags := new(ruleFlags)
	cmd.Flags().StringArrayVar(&flags.allowPrivate, "allow-private", nil, "add `HOST[:PORTS]`, even if it resolves to a private address")
	cmd.Flags().Var(&flags.policyFile, "policy", "add the allow list of the policy `FILE`")
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, args []string) error {
		flags.allow = args[1:]
		spec, err := a.loadSpec(flags)
		if err != nil {
			return err
		}
		entries := spec.Allow
		if spec.Allow = nil; len(entries) == 0 || !spec.IsZero() {
			return &policy.Error{Message: "a set is a list of things to allow, and no more", Hint: "name its hosts, addresses or other sets"}
		}
		rules, err := json.Marshal(entries)
		if err == nil {
			_, err = c.PutSet(ctx, args[0], rules)
		}
		return err
	})
	return cmd
}

// nodeConfig returns the sets and default rules of the node that --node names.
func (a *app) nodeConfig(ctx context.Context) (policy.Config, error) {
	c, err := a.nodeClient()
	if err != nil {
		return policy.Config{}, err
	}
	config, err := c.Config(ctx)
	return config, fromNode(err)
}
