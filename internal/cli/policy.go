package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/policy"
)

func (a *app) policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "policy [RULES]",
		Short:   "Print the effective policy, with each rule's origin",
		Example: "  postern policy --allow dev --without rubygems",
		Args:    cobra.NoArgs,
	}
	rules, asJSON := addRuleFlags(cmd), addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := a.compile(cmd.Context(), rules)
		if err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(map[string]any{"mode": p.Mode(), "offline": p.Offline(), "rules": p.Rules()})
		}
		if p.Mode() != policy.Enforce {
			a.notef("the mode is %s", p.Mode())
		}
		return a.printRules(p.Rules())
	}
	return cmd
}

// compile returns the policy that a sandbox with these flags would get.
func (a *app) compile(ctx context.Context, rules *ruleFlags) (*policy.Policy, error) {
	layers, err := a.layersInForce(ctx, rules)
	if err != nil {
		return nil, err
	}
	return policy.Compile(layers)
}

// layersInForce is loadLayers, with the config of --node unless --config gives one.
func (a *app) layersInForce(ctx context.Context, rules *ruleFlags) (policy.Layers, error) {
	layers, err := a.loadLayers(rules)
	if err == nil && a.node != "" && rules.configFile == "" {
		layers.Node, err = a.nodeConfig(ctx)
	}
	return layers, err
}

// printRules prints effective rules with their origins.
func (a *app) printRules(rules []policy.Rule) error {
	if len(rules) == 0 {
		a.notef("no rule allows anything")
		return nil
	}
	rows := [][]string{{"ACTION", "RULE", "ORIGIN", "NOTES"}}
	for _, r := range rules {
		rows = append(rows, []string{r.Action, r.Rule, r.Origin(), r.Notes()})
	}
	return a.printTable(rows)
}
