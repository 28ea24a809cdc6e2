package cli

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/policy"
)

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [RULES] TARGET...",
		Short: "Say whether targets would pass, without sending anything",
		Long: `Say whether targets would pass, without sending anything.

A TARGET is HOST (port 443), HOST:PORT[/udp], HOST/icmp, dns:NAME or 'METHOD URL'.
The exit status is 0 if all are allowed, 1 if any is refused, and 2 for invalid input.`,
		Example: `  postern check --allow dev pypi.org github.com:22
  postern check --policy policy.yaml 'POST https://api.example.com/v1/search'`,
		Args:              takes(1, many),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	rules, asJSON := addRuleFlags(cmd), addJSONFlag(cmd)
	var address netip.Addr
	cmd.Flags().TextVar(&address, "address", netip.Addr{}, "the `IP` address that names resolve to (default a public one)")
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		p, err := a.compile(cmd.Context(), rules)
		if err != nil {
			return exit(2, err)
		}
		answers := make([]policy.Answer, len(targets))
		var refused error
		for i, target := range targets {
			if answers[i], err = p.Check(target, address); err != nil {
				return err
			}
			if !answers[i].Allowed {
				refused = exit(1, nil)
			}
		}
		return cmp.Or(a.printAnswers(answers, *asJSON), refused)
	}
	return cmd
}

func (a *app) printAnswers(answers []policy.Answer, asJSON bool) error {
	var rows [][]string
	for _, answer := range answers {
		if !asJSON {
			rows = append(rows, answerRow(answer))
		} else if err := a.printJSON(answer); err != nil {
			return err
		}
	}
	return a.printTable(rows)
}

func answerRow(answer policy.Answer) []string {
	verdict := "refused"
	if answer.Allowed {
		verdict = "allowed"
	}
	if answer.Reason != policy.ReasonAllowed {
		verdict += " (" + string(answer.Reason) + ")"
	}
	why := answer.Detail
	if answer.Hint != "" {
		why = "allow with: " + answer.Hint
	} else if why == "" && answer.Rule != "" {
		why = "by " + answer.Rule
	}
	target := answer.Target
	if strings.ContainsFunc(target, func(r rune) bool { return !strconv.IsPrint(r) }) {
		target = strconv.Quote(target)
	}
	return []string{target, verdict, why}
}
