package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// noteReport says how far a call got in a cluster.
func (a *app) noteReport(r client.Report) {
	missing := strings.Join(r.Unanswered, ", ")
	if len(r.Applied) > 0 {
		a.notef("applied on %s", strings.Join(r.Applied, ", "))
	}
	switch {
	case missing == "":
	case r.Change:
		a.notef("not yet applied on %s; a node catches up when it reaches etcd", missing)
	default:
		a.notef("no answer from %s, whose part is missing", missing)
	}
}

func (a *app) nodesCommand() *cobra.Command {
	cmd := listCommand(a, "nodes", "NODE STATE ADDRESS SANDBOXES REVISION", (*client.Client).Nodes, func(m client.Member) []string {
		if m.State == client.MemberDown {
			return []string{m.Name, m.State, m.Address, "", ""}
		}
		return []string{m.Name, m.State, m.Address, strconv.Itoa(m.Sandboxes), strconv.FormatInt(m.Revision, 10)}
	})
	cmd.Use, cmd.Short = "nodes", "List the nodes of the cluster, and how far each has applied the shared changes"
	cmd.AddCommand(a.removeCommand("rm NODE", "Forget a node that is gone for good, with its addresses and its sandboxes' names", (*client.Client).RemoveNode))
	return cmd
}

func (a *app) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use: "export", Short: "Print the sets, defaults, projects, tokens, secrets and CA, for postern import",
		Long: `Print the sets, defaults, projects, tokens, secrets and CA, for postern import.
Secrets and the CA stay encrypted, so keep the key too: the file named key in the node's state
directory, or the cluster's. Sandboxes stay in their node's state directory.`,
		Example: "  postern export > backup.json", Args: cobra.NoArgs,
		RunE: a.onNode(func(ctx context.Context, c *client.Client, _ []string) error {
			export, err := c.Export(ctx)
			if err != nil {
				return err
			}
			return a.printJSON(export)
		}),
	}
}

func (a *app) importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import FILE", Short: "Add what postern export printed to a node or cluster; - is standard input",
		Example: "  postern import backup.json --key /var/lib/postern/key", Args: takes(1, 1),
	}
	var request client.ImportRequest
	var keyFile fileFlag
	cmd.Flags().Var(&keyFile, "key", "the `FILE` with the key of the node that made the export (default this node's key)")
	cmd.Flags().BoolVar(&request.Replace, "replace", false, "replace records that exist and differ")
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, args []string) (err error) {
		if request.Export, err = a.readExport(args[0]); err != nil {
			return err
		}
		if keyFile != "" {
			key, err := a.readUpTo(string(keyFile), 1<<10)
			if request.Key = string(key); err != nil {
				return err
			}
		}
		done, err := c.Import(ctx, request)
		if err != nil {
			return err
		}
		a.notef("records written: %d", len(done.Written))
		if done.KeptCA {
			a.notef("the node was in use, and keeps its own CA: restart the sandboxes that trust the export's")
		}
		return nil
	})
	return cmd
}

func (a *app) readExport(file string) (export client.Export, err error) {
	data, err := a.readUpTo(file, client.MaxExport)
	if err != nil {
		return export, err
	}
	if err := json.Unmarshal(data, &export); err != nil {
		return export, &policy.Error{File: file, Message: "this is not what postern export prints: " + err.Error()}
	}
	if export.Format == 0 || export.Records == nil {
		return export, &policy.Error{File: file, Message: "this is not what postern export prints: it lacks postern_export or records"}
	}
	return export, nil
}

// readUpTo reads a file, or for "-" standard input, less a byte order mark.
func (a *app) readUpTo(file string, limit int64) ([]byte, error) {
	in := a.stdin
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		in = opened
	}
	data, err := io.ReadAll(io.LimitReader(in, limit+1))
	if int64(len(data)) > limit {
		return nil, &policy.Error{File: file, Message: "the file is over the limit of " + sizeText(limit)}
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), err
}

func sizeText(size int64) string {
	if size >= 1<<20 {
		return fmt.Sprint(size>>20, " MiB")
	}
	return fmt.Sprint(size>>10, " KiB")
}
