package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
)

func (a *app) blockedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "blocked NAME", Short: "List the hosts that a sandbox was refused, and those that wait for an answer",
		Args: takes(1, 1), ValidArgsFunction: a.completeSandbox,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = a.onSandbox(func(ctx context.Context, c *client.Client, s client.Sandbox, _ []string) error {
		blocked, err := c.Blocked(ctx, s.Name)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return a.printJSON(blocked)
		case blocked.Unlisted > 0:
			a.notef("%d older refusals are not listed; postern events %s --refused has them", blocked.Unlisted, s.Name)
		}
		return printList(a, blockedRows(s.Name, blocked), false, "blocked hosts", "HOST REASON COUNT AGE NOTE", func(row []string) []string { return row })
	})
	return cmd
}

func blockedRows(sandbox string, blocked client.Blocked) (rows [][]string) {
	for _, q := range blocked.Questions {
		rows = append(rows, []string{event.Target(q.Host, q.Port, q.Protocol), "waiting", event.Times(q.Count), age(q.Since), "answer with postern allow or postern deny"})
	}
	for _, b := range blocked.Hosts {
		note := strings.TrimSpace(b.Method + " " + b.Path)
		if b.Passes {
			note = "allowed now"
		} else if b.Hint != "" {
			note = client.AllowCommand(sandbox, b.Hint)
		}
		rows = append(rows, []string{event.Target(b.Host, b.Port, b.Protocol), b.Reason, event.Times(b.Count), age(b.Last), note})
	}
	return rows
}
