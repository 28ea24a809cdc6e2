package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
)

func (a *app) lsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List sandboxes: your runs, and the node's", Args: cobra.NoArgs}
	var filter client.Filter
	cmd.Flags().StringVar(&filter.Project, "project", "", "only those of `PROJECT`")
	cmd.Flags().StringVar(&filter.Group, "group", "", "only those of `GROUP`")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		all, err := a.listSandboxes(cmd.Context(), filter)
		if err != nil {
			return err
		}
		header := "NAME KIND STATE PROJECT GROUP CONNECTIONS BLOCKED PORTS AGE"
		if onManyNodes(all) {
			header += " NODE"
		}
		return printList(a, all, *asJSON, "sandboxes", header, func(s client.Sandbox) []string {
			row := []string{s.Name, string(s.Kind), s.State, s.Project, s.Group, strconv.Itoa(s.Connections), strconv.Itoa(s.Activity.BlockedHosts), portList(s.Ports), age(s.Created), s.Node}
			return row[:len(strings.Fields(header))]
		})
	}
	return cmd
}

// onManyNodes leaves out lone runs, whose nodes have no name.
func onManyNodes(all []client.Sandbox) bool {
	nodes := map[string]bool{"": true}
	for _, s := range all {
		nodes[s.Node] = true
	}
	return len(nodes) > 2
}

// printList prints a listing as JSON or as a table, whose header is one word a column.
func printList[T any](a *app, items []T, asJSON bool, plural, header string, row func(T) []string) error {
	if asJSON {
		return a.printJSON(append([]T{}, items...))
	}
	if len(items) == 0 {
		a.notef("there are no %s", plural)
		return nil
	}
	rows := [][]string{strings.Fields(header)}
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = event.Printable(cmp.Or(cell, "-"))
		}
		rows = append(rows, cells)
	}
	return a.printTable(rows)
}

// age says how long ago something happened, in its largest unit.
func age(t time.Time) string {
	const day = 24 * time.Hour
	switch d := max(time.Since(t), 0); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

func portList(ports []client.Port) string {
	var list []string
	for _, p := range ports {
		list = append(list, fmt.Sprintf("%d:%d", p.HostPort, p.Port))
	}
	return strings.Join(list, ",")
}

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show NAME", Short: "Show a sandbox, and the rules in effect with their origins",
		Args: takes(1, 1), ValidArgsFunction: a.completeSandbox,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = a.onSandbox(func(_ context.Context, _ *client.Client, s client.Sandbox, _ []string) error {
		if *asJSON {
			return a.printJSON(s)
		}
		if err := a.printTable(append(sandboxFacts(s), nil)); err != nil {
			return err
		}
		return a.printRules(s.Effective)
	})
	return cmd
}

func sandboxFacts(s client.Sandbox) [][]string {
	rows := [][]string{
		{"name", s.Name}, {"kind", string(s.Kind)}, {"state", s.State}, {"error", event.Printable(s.Error)}, {"mode", s.Mode},
		{"node", s.Node}, {"project", s.Project}, {"group", s.Group}, {"aliases", strings.Join(s.Aliases, ", ")},
		{"created", s.Created.Local().Format(time.DateTime)}, {"ports", portList(s.Ports)},
		{"namespace", s.Namespace}, {"tap", s.Tap}, {"address", s.Address},
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		rows = append(rows, []string{"env", name + "=" + s.Env[name]})
	}
	return slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
}
