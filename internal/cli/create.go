package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
)

func (a *app) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create [NAME] [RULES]",
		Short:   "Create a sandbox on the node",
		Example: "  postern create job --project web --allow pypi\n  postern exec job -- pip install requests",
		Args:    takes(0, 1),
	}
	var request client.CreateRequest
	rules, asJSON, f := addRuleFlags(cmd), addJSONFlag(cmd), cmd.Flags()
	f.StringVar(&request.Project, "project", "", "inherit the rules of `PROJECT`")
	f.StringVar(&request.Group, "group", "", "reach, and be reached by, the other sandboxes of `GROUP`")
	f.StringSliceVar(&request.Aliases, "alias", nil, "a further `NAME` under which its group reaches it")
	f.StringVar(&request.Netns, "netns", "", "guard the network namespace at `PATH`, in place of a new one")
	f.StringVar(&request.Address, "address", "", "its `ADDRESS/BITS`, as a pod's cluster gives it")
	tap, proxy := f.Bool("tap", false, "make a tap device, for a virtual machine"), f.Bool("proxy", false, "make no link, but a proxy URL")
	cmd.MarkFlagsMutuallyExclusive("netns", "tap", "proxy")
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, args []string) (err error) {
		request.Name, request.Offline = cmp.Or(args...), rules.offline
		if *tap {
			request.Kind = client.KindTap
		} else if *proxy {
			request.Kind = client.KindProxy
		}
		if request.Netns != "" {
			request.Netns, _ = filepath.Abs(request.Netns) // else empty, which the next line refuses
		}
		if f.Changed("netns") && request.Netns == "" {
			return errors.New("--netns needs the path of a namespace")
		}
		if len(request.Aliases) > 0 && request.Group == "" {
			return exit(2, withHint(errors.New("--alias names a sandbox within its group, and this one has none"), "add --group GROUP"))
		}
		if request.Network, err = a.nodeRules(rules); err != nil {
			return err
		}
		sandbox, err := c.Create(ctx, request)
		return a.printCreated(sandbox, *asJSON, err)
	})
	return cmd
}

// printCreated prints what the caller needs next: the name, or a proxy's URL.
func (a *app) printCreated(sandbox client.Sandbox, asJSON bool, err error) error {
	switch {
	case err != nil:
		return err
	case asJSON:
		return a.printJSON(sandbox)
	}
	_, err = fmt.Fprintln(a.stdout, cmp.Or(sandbox.Proxy, sandbox.Name))
	return err
}

func (a *app) forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fork NAME [NEW] [RULES]", Short: "Create a sandbox with another's project, and its rules unless given new ones",
		Args: takes(1, 2), ValidArgsFunction: a.completeSandbox,
	}
	var request client.ForkRequest
	rules, asJSON := addRuleFlags(cmd), addJSONFlag(cmd)
	cmd.Flags().StringVar(&request.Group, "group", "", "join `GROUP`")
	cmd.RunE = a.onSandbox(func(ctx context.Context, c *client.Client, source client.Sandbox, rest []string) (err error) {
		request.Name = cmp.Or(rest...)
		if cmd.Flags().Changed("offline") {
			request.Offline = &rules.offline
		}
		if request.Network, err = a.nodeRules(rules); err != nil {
			return err
		}
		sandbox, err := c.Fork(ctx, source.Name, request)
		return a.printCreated(sandbox, *asJSON, err)
	})
	return cmd
}

func (a *app) rmCommand() *cobra.Command {
	remove := a.onSandbox(func(ctx context.Context, c *client.Client, s client.Sandbox, _ []string) error {
		return c.Remove(ctx, s.Name)
	})
	return &cobra.Command{
		Use: "rm NAME...", Short: "Remove sandboxes; a run's command is ended",
		Args: takes(1, many), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, names []string) (failed error) {
			for _, name := range names {
				if err := remove(cmd, []string{name}); err != nil {
					a.printError(err)
					failed = exit(1, nil)
				}
			}
			return failed
		},
	}
}
