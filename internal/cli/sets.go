package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/policy"
)

func (a *app) setsCommand() *cobra.Command {
	rules := new(ruleFlags)
	cmd := &cobra.Command{
		Use:               "sets [NAME]",
		Short:             "List the rule sets, or the entries of one",
		Args:              takes(0, 1),
		ValidArgsFunction: rules.completeSets,
	}
	rules.addConfigFlag(cmd)
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		layers, err := a.layersInForce(cmd.Context(), rules)
		switch {
		case err != nil:
			return err
		case len(args) == 1:
			return a.printSet(layers.Node, args[0], *asJSON)
		case *asJSON:
			return a.printJSON(layers.Node.Sets())
		}
		return a.printSets(layers.Node.Sets())
	}
	return cmd
}

func (a *app) printSets(sets []policy.Set) error {
	const shown = 7 // all of dev
	rows := [][]string{{"SET", "FROM", "ENTRIES"}}
	for _, set := range sets {
		var entries []string
		for _, e := range set.Entries[:min(len(set.Entries), shown)] {
			entries = append(entries, e.String())
		}
		list, from := strings.Join(entries, ", "), "node"
		if more := len(set.Entries) - shown; more > 0 {
			list += fmt.Sprintf(" and %d more", more)
		}
		if set.Builtin {
			from = "built in"
		}
		rows = append(rows, []string{set.Name, from, list})
	}
	return a.printTable(rows)
}

func (a *app) printSet(config policy.Config, name string, asJSON bool) error {
	name, err := policy.ParseSetName(name)
	if err != nil {
		return err
	}
	set, err := config.Set(name)
	if err != nil {
		return err
	}
	if set.Entries, err = config.Expand(name); err != nil {
		return err
	}
	if asJSON {
		return a.printJSON(set)
	}
	var rows [][]string
	for _, e := range set.Entries {
		rows = append(rows, []string{e.String(), e.Rule().Notes()})
	}
	return a.printTable(rows)
}

// completeSets offers the names of sets for the last rule of a comma list.
func (r *ruleFlags) completeSets(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	config, _ := loadConfig(string(r.configFile)) // a bad config still leaves the built-in sets
	before := typed[:strings.LastIndexByte(typed, ',')+1]
	var names []cobra.Completion
	for _, set := range config.Sets() {
		if strings.HasPrefix(before+set.Name, typed) {
			names = append(names, before+set.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
