package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

func (a *app) portCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "port NAME [[HOSTPORT:]PORT]", Short: "Publish a sandbox's TCP port on the node's 127.0.0.1, or list those published",
		Example: "  curl http://$(postern port job 0:3000)/   # 0 picks a free port",
		Args:    takes(1, 2), ValidArgsFunction: a.completeSandbox,
	}
	remove, asJSON := cmd.Flags().Bool("rm", false, "stop publishing PORT"), addJSONFlag(cmd)
	cmd.RunE = a.onSandbox(func(ctx context.Context, c *client.Client, s client.Sandbox, args []string) error {
		if len(args) == 0 && !*remove {
			return printList(a, s.Ports, *asJSON, "published ports", "PORT ADDRESS", func(p client.Port) []string {
				return []string{strconv.Itoa(int(p.Port)), publishedAddress(p)}
			})
		}
		port, err := parsePublish(strings.Join(args, ""))
		if err != nil {
			return err
		}
		if *remove {
			return c.Unpublish(ctx, s.Name, port.Port)
		}
		if port, err = c.Publish(ctx, s.Name, port); err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(port)
		}
		_, err = fmt.Fprintln(a.stdout, publishedAddress(port))
		return err
	})
	return cmd
}

func publishedAddress(p client.Port) string { return "127.0.0.1:" + strconv.Itoa(int(p.HostPort)) }

// parsePublish reads [HOSTPORT:]PORT. Without HOSTPORT the two are the same, and with 0 the node picks.
func parsePublish(text string) (client.Port, error) {
	outer, inner, both := strings.Cut(strings.TrimSpace(text), ":")
	if !both {
		inner = outer
	}
	hostPort, badOuter := strconv.ParseUint(outer, 10, 16)
	port, badInner := strconv.ParseUint(inner, 10, 16)
	if badOuter != nil || badInner != nil || port == 0 {
		return client.Port{}, &policy.Error{Message: policy.Quote(text) + " is not a port to publish", Hint: "write PORT or HOSTPORT:PORT, each from 1 to 65535; a HOSTPORT of 0 picks a free one"}
	}
	return client.Port{HostPort: uint16(hostPort), Port: uint16(port)}, nil
}
