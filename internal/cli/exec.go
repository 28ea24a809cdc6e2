package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/jail"
)

func (a *app) execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec NAME [--offline] -- COMMAND...",
		Short: "Run another command in a sandbox",
		Long:  "Run another command in a sandbox, under its rules. The exit status is as for run.",
		Example: `  postern exec build -- npm ci
  postern exec build --offline -- npm test`,
		ValidArgsFunction: a.completeSandbox,
		Args: func(cmd *cobra.Command, args []string) error {
			// Without the dashes, a flag of the command's could be taken for one of ours.
			if cmd.ArgsLenAtDash() != 1 {
				return withHint(errors.New("exec takes a sandbox's name, then --, then the command"), usageHint(cmd))
			}
			return needCommand(cmd, args[1:])
		},
	}
	// An unknown flag is most often the command's own, with the dashes left out.
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return withHint(err, usageHint(cmd)) })
	offline := cmd.Flags().Bool("offline", false, "give this command no network")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return commandExit(a.exec(cmd.Context(), args[0], args[1:], *offline))
	}
	return cmd
}

func (a *app) exec(ctx context.Context, name string, args []string, offline bool) (int, error) {
	c, sandbox, err := a.findSandbox(ctx, name)
	switch {
	case err != nil:
		return 0, err
	case sandbox.Kind != client.KindRun && sandbox.Kind != client.KindNetns:
		return 0, fmt.Errorf("%s is a %s sandbox, which has no network that a command could join", sandbox.Name, sandbox.Kind)
	case c.Socket() == "":
		// Its paths are another machine's, and could lead anywhere on this one.
		return 0, withHint(errors.New("exec works only on the sandbox's own machine"), "run it there, with the node's Unix socket as --node")
	case sandbox.Kind == client.KindNetns:
		return execInNamespace(ctx, c, sandbox, args, offline)
	}
	command := jail.Command{Args: args, Stdio: stdio(), Signals: jail.CatchSignals()}
	if term, ok := os.LookupEnv("TERM"); ok {
		command.Env = []string{"TERM=" + term}
	}
	return jail.Exec(ctx, sandbox.Control, command, offline)
}

// execInNamespace confines a command as run does, in a network that the node made.
func execInNamespace(ctx context.Context, c *client.Client, sandbox client.Sandbox, args []string, offline bool) (int, error) {
	if os.Geteuid() != 0 {
		return 0, withHint(fmt.Errorf("only root can enter the network of %s", sandbox.Name), "use sudo")
	}
	info, err := c.Node(ctx)
	if err != nil {
		return 0, err
	}
	ca, err := c.CA(ctx)
	if err != nil {
		return 0, err
	}
	var j *jail.Jail
	if offline {
		j = jail.StartOffline()
	} else {
		j = jail.Join(sandbox.Namespace)
	}
	defer j.ShareInterrupt()
	defer j.Close()
	command, err := confinement{sandbox: sandbox, ca: ca, view: jail.View{Private: []string{info.StateDir}}}.apply(j, args)
	if err != nil {
		return 0, err
	}
	command.Signals = jail.CatchSignals()
	return j.Run(command)
}
