package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/internal/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that Postern works on this host",
		Long: `Start a real sandbox against mock servers, and show each guarantee holding or name the remedy.
Nothing leaves this host. The exit status is 1 if a check fails.`,
		Args: cobra.NoArgs,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		findings, err := doctor.Examine(cmd.Context(), "doctor", "probe")
		if err != nil {
			return err
		}
		for _, f := range findings {
			if err := a.printFinding(f, *asJSON); err != nil {
				return err
			}
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Failed }) {
			return exit(1, nil)
		}
		return nil
	}
	cmd.AddCommand(&cobra.Command{Use: "probe", Hidden: true, RunE: func(_ *cobra.Command, args []string) error {
		findings, err := doctor.Probe(args)
		if err != nil {
			return err
		}
		return a.printJSON(findings)
	}})
	return cmd
}

func (a *app) printFinding(f doctor.Finding, asJSON bool) error {
	if asJSON {
		return a.printJSON(f)
	}
	text := f.Check
	switch {
	case f.Detail != "" && f.Status == doctor.OK:
		text += " (" + f.Detail + ")"
	case f.Detail != "":
		text += "\n" + f.Detail
	}
	if f.Remedy != "" {
		text += "\nremedy: " + f.Remedy
	}
	_, err := fmt.Fprintf(a.stdout, "%-8s%s\n", f.Status, strings.ReplaceAll(text, "\n", "\n        "))
	return err
}
