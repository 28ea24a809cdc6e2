package cli

import (
	"errors"
	"math"
	"strings"

	"github.com/spf13/cobra"
)

// many stands for no upper limit in takes.
const many = math.MaxInt

// takes accepts from least to most arguments. It does not repeat them, since one may be a secret.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return withHint(errors.New("an argument is missing"), usageHint(cmd))
		case len(args) > most:
			return withHint(errors.New("there are too many arguments"), usageHint(cmd))
		}
		return nil
	}
}

func usageHint(cmd *cobra.Command) string {
	return "write " + strings.TrimSuffix(cmd.UseLine(), " [flags]")
}

// under puts commands below a heading of the help. The headings keep the order of their first use.
func under(heading string, commands ...*cobra.Command) []*cobra.Command {
	for _, cmd := range commands {
		cmd.GroupID = heading
	}
	return commands
}

func addHeadings(root *cobra.Command, commands []*cobra.Command) {
	for _, cmd := range commands {
		if cmd.GroupID != "" && !root.ContainsGroup(cmd.GroupID) {
			root.AddGroup(&cobra.Group{ID: cmd.GroupID, Title: cmd.GroupID + ":"})
		}
	}
}

// family returns a command that only holds others.
func family(use, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: showHelp}
	cmd.AddCommand(members...)
	return cmd
}

// showHelp is a family's action. Without one, cobra takes a mistyped member for a success.
func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// addCompletion adds cobra's own family of completion scripts.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if cmd, _, err := root.Find([]string{"completion"}); err == nil {
		cmd.RunE = showHelp
	}
}
