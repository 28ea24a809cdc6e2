package cli

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

func (a *app) allowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "allow NAME RULE...", Short: "Allow more for a running sandbox",
		Example: "  postern allow job pypi github.com:22\n  postern allow job --writable github.com",
		Args:    takes(1, many), ValidArgsFunction: a.completeSandbox,
	}
	grants := addGrantFlags(cmd)
	cmd.Flags().StringArrayVar(&grants.allow, "allow", nil, "the same as a `RULE`, so that a hint can be pasted")
	cmd.RunE = a.onSandbox(func(ctx context.Context, c *client.Client, s client.Sandbox, args []string) error {
		change, rules, err := liveChange(grants, &grants.allow, args)
		if err != nil {
			return err
		}
		if s, err = c.Merge(ctx, s.Name, rules); err == nil {
			a.noteOverruled(s, change)
		}
		return err
	})
	return cmd
}

// liveChange reads RULE arguments as if they were given to one of the flags.
func liveChange(flags *ruleFlags, flag *[]string, args []string) (policy.Spec, client.Rules, error) {
	*flag = append(*flag, args...)
	change, err := flags.flagSpec()
	if fault, ok := errors.AsType[*policy.Error](err); ok && (fault.File == "--allow" || fault.File == "--deny") {
		fault.File = "" // the user typed no such flag
	}
	if err != nil {
		return change, nil, err
	}
	if change.IsZero() {
		return change, nil, &policy.Error{Message: "no rule was given", Hint: "name a set, a host or an address after the sandbox"}
	}
	rules, err := json.Marshal(change)
	return change, rules, err
}

// noteOverruled says when an allow was stored but cannot take effect.
func (a *app) noteOverruled(s client.Sandbox, change policy.Spec) {
	if s.Offline {
		a.notef("%s is offline, which overrides every rule; postern update %s --offline=false ends that", s.Name, s.Name)
	}
	for _, rule := range s.Effective {
		if rule.Action == "deny" && slices.ContainsFunc(change.Allow, func(e policy.Entry) bool { return e.Target.String() == rule.Rule }) {
			a.notef("%s stays denied (%s)", rule.Rule, rule.Origin())
		}
	}
}

func (a *app) denyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "deny NAME RULE...", Short: "Refuse hosts for a running sandbox, and cut its connections to them",
		Args: takes(2, many), ValidArgsFunction: a.completeSandbox,
		RunE: a.onSandbox(func(ctx context.Context, c *client.Client, s client.Sandbox, args []string) error {
			flags := new(ruleFlags)
			_, rules, err := liveChange(flags, &flags.deny, args)
			if err == nil {
				_, err = c.Merge(ctx, s.Name, rules)
			}
			return err
		}),
	}
}

func (a *app) revokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke NAME RULE...", Short: "Take rules back from a running sandbox, and cut what they allowed",
		Long: "Take rules back. Each removes the sandbox's own allow or deny, or else takes back the same\nentry of a set, the project or the node, for this sandbox alone.",
		Args: takes(1, many), ValidArgsFunction: a.completeSandbox,
	}
	grants := addGrantFlags(cmd)
	cmd.RunE = a.onSandbox(func(ctx context.Context, c *client.Client, before client.Sandbox, args []string) error {
		change, rules, err := liveChange(grants, &grants.allow, args)
		if err != nil {
			return err
		}
		after, err := c.Revoke(ctx, before.Name, rules)
		if err == nil {
			a.noteLeft(before, after, change)
		}
		return err
	})
	return cmd
}

// noteLeft says when a revoke has closed less than the user may think.
func (a *app) noteLeft(before, after client.Sandbox, change policy.Spec) {
	a.noteStillAllowed(after.Effective, change)
	if len(before.Effective) == len(after.Effective) && !after.Offline {
		a.notef("no rule in effect was removed; postern show %s lists them", after.Name)
	}
}

func (a *app) noteStillAllowed(effective []client.Rule, change policy.Spec) {
	for _, e := range change.Allow {
		same := func(r client.Rule) bool { return r.Action == "allow" && (r.Rule == e.String() || r.Set == e.String()) }
		if i := slices.IndexFunc(effective, same); i >= 0 {
			a.notef("%s is still allowed (%s); revoke it again to take that back too", e, effective[i].Origin())
		}
	}
}

func (a *app) updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "update NAME [RULES]", Short: "Replace a running sandbox's own rules",
		Long: "Replace a sandbox's own rules; with none given, it has none left. --offline or --offline=false\nalone keeps them.",
		Args: takes(1, 1), ValidArgsFunction: a.completeSandbox,
	}
	rules := addRuleFlags(cmd)
	cmd.RunE = a.onSandbox(func(ctx context.Context, c *client.Client, s client.Sandbox, _ []string) (err error) {
		var request client.UpdateRequest
		if request.Network, err = a.nodeRules(rules); err != nil {
			return err
		}
		if cmd.Flags().Changed("offline") {
			request.Offline = &rules.offline
		} else if request.Network == nil {
			request.Network = client.Rules("{}")
		}
		if s, err = c.Update(ctx, s.Name, request); err != nil {
			return err
		}
		return a.printInherited(s, request)
	})
	return cmd
}

func (a *app) printInherited(s client.Sandbox, request client.UpdateRequest) error {
	if request.Offline == nil {
		a.noteOverruled(s, policy.Spec{})
	}
	inherited := slices.DeleteFunc(s.Effective, func(r client.Rule) bool { return r.Layer == "sandbox" })
	if len(inherited) == 0 || request.Network == nil {
		return nil
	}
	a.notef("%s still inherits these rules", s.Name)
	return a.printRules(inherited)
}
