// Package cli is the postern command line. Each command has a file of its own.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/internal/jail"
	"github.com/postern-sh/postern/internal/serve"
	"github.com/postern-sh/postern/policy"
)

// An app is what every command shares. Output goes to stdout, and messages to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	node           string     // --node or POSTERN_NODE; "" if neither is given
	started        bool       // the flags and arguments were accepted
	join           serve.Join // nil but in postern-cluster
}

func (a *app) commands() []*cobra.Command {
	return slices.Concat(
		under("Run a command", a.runCommand(), a.execCommand(), a.dockerCommand(), a.doctorCommand()),
		under("Try a policy", a.checkCommand(), a.policyCommand(), a.withSetEditing(a.setsCommand()), a.convertCommand()),
		under("Watch and change a sandbox",
			a.lsCommand(), a.showCommand(), a.blockedCommand(), a.eventsCommand(), a.portCommand(),
			a.allowCommand(), a.denyCommand(), a.revokeCommand(), a.updateCommand(), a.rmCommand()),
		under("Keep a node",
			a.serveCommand(), a.createCommand(), a.forkCommand(),
			a.projectCommand(), a.defaultsCommand(), a.secretCommand(), a.tokenCommand(),
			a.nodesCommand(), a.exportCommand(), a.importCommand()),
		[]*cobra.Command{a.caCommand(), a.versionCommand()},
	)
}

// Main runs the command that args name, and returns the exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if status, called := serveCNI(args); called {
		return status
	}
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	if len(args) > 0 && args[0] == "run" { // building the other commands would add to its start-up
		return a.execute(a.rootCommand(a.runCommand()), args)
	}
	return a.execute(a.wholeTree(), args)
}

func (a *app) execute(root *cobra.Command, args []string) int {
	root.SetArgs(append([]string{}, args...)) // never nil, or cobra reads os.Args
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	usage := !a.started
	if usage && hintOf(err) == "" {
		err = withHint(err, "see "+cmd.CommandPath()+" --help")
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		if exit.err != nil {
			a.printError(err)
		}
		return exit.status
	}
	a.printError(err)
	return failureStatus(cmd, err, usage)
}

// Commands returns the tree of commands, from which the man pages and completions are made.
func Commands() *cobra.Command { return new(app).wholeTree() }

func (a *app) wholeTree() *cobra.Command {
	root := a.rootCommand(a.commands()...)
	addCompletion(root)
	return root
}

func (a *app) rootCommand(commands ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:   "postern",
		Short: "Give a sandbox one guarded way out to the network",
		Example: `  postern run --allow pypi,github.com -- pip install requests
  postern check --allow dev 'POST https://github.com/acme/app.git/git-receive-pack'`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			// Cobra checks these later, when a fault would no longer count as bad usage.
			err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			a.started = err == nil
			a.node = cmp.Or(a.node, os.Getenv("POSTERN_NODE"))
			return err
		},
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().StringVar(&a.node, "node", "", "the node to use: a socket path or URL (default $POSTERN_NODE)")
	addHeadings(root, commands)
	root.AddCommand(commands...)
	return root
}

// failureStatus is 125 for the commands that pass on another program's status, so that the two can be
// told apart. For the others it is 2 for bad usage or a bad policy, and else 1.
func failureStatus(cmd *cobra.Command, err error, usage bool) int {
	if cmd.Name() == "run" || cmd.Name() == "exec" {
		return jail.StatusFailed
	}
	if _, invalid := errors.AsType[*policy.Error](err); invalid || usage {
		return 2
	}
	return 1
}

// An exitError ends the program with a chosen status.
type exitError struct {
	status int
	err    error // nil if there is nothing to say
}

// exit returns an error that ends the program with status, after printing err unless that is nil.
func exit(status int, err error) error { return &exitError{status, err} }

func (e *exitError) Unwrap() error { return e.err }

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

type hintedError struct {
	error
	hint string
}

// withHint adds a line that says what to do about err. Errors of other packages can do the same with
// a method Hint() string.
func withHint(err error, hint string) error { return &hintedError{err, hint} }

func (e *hintedError) Unwrap() error { return e.error }
func (e *hintedError) Hint() string  { return e.hint }

func hintOf(err error) string {
	var hinted interface{ Hint() string }
	if errors.As(err, &hinted) {
		return hinted.Hint()
	}
	if e, ok := errors.AsType[*policy.Error](err); ok {
		return e.Hint
	}
	return ""
}

// printError prints one line, and another if there is a hint.
func (a *app) printError(err error) {
	a.notef("%v", err)
	if hint := hintOf(err); hint != "" {
		_, _ = fmt.Fprintf(a.stderr, "hint: %s\n", hint)
	}
}

// notef prints a message for the user.
func (a *app) notef(format string, args ...any) {
	_, _ = fmt.Fprintf(a.stderr, "postern: "+format+"\n", args...)
}
