package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

func (a *app) secretCommand() *cobra.Command {
	return family("secret", "Manage the node's secrets, which can be written but never read",
		&cobra.Command{
			Use: "set NAME", Short: "Store or rotate a secret, whose value is read from standard input",
			Example: `  printenv OPENAI_API_KEY | postern secret set OPENAI_API_KEY
  postern create job --secret OPENAI_API_KEY=api.openai.com`,
			Args: takes(1, 1), RunE: a.onNode(a.setSecret),
		},
		listCommand(a, "secrets", "SECRET AGE", (*client.Client).Secrets, func(s client.Secret) []string { return []string{s.Name, age(s.Updated)} }),
		a.removeCommand("rm NAME", "Remove a secret that no rule names", (*client.Client).RemoveSecret),
	)
}

func (a *app) setSecret(ctx context.Context, c *client.Client, args []string) error {
	if strings.Contains(args[0], "=") {
		return &policy.Error{Message: "a value in an argument can be seen by every user of the machine", Hint: "give the name alone, and the value on standard input"}
	}
	value, err := a.readSecret(args[0])
	if err != nil {
		return err
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(value), "\uFEFF"))
	if text == "" {
		return &policy.Error{Message: "standard input held no value", Hint: "pipe the value in, as from printenv NAME"}
	}
	_, err = c.SetSecret(ctx, args[0], text)
	return err
}

func (a *app) readSecret(name string) ([]byte, error) {
	if file, ok := a.stdin.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		_, _ = fmt.Fprintf(a.stderr, "%s: ", name)
		defer func() { _, _ = fmt.Fprintln(a.stderr) }()
		return term.ReadPassword(int(file.Fd()))
	}
	const enough = 32 << 10 // past the node's limit, so that it refuses rather than stores a part
	return io.ReadAll(io.LimitReader(a.stdin, enough))
}

func (a *app) tokenCommand() *cobra.Command {
	return family("token", "Manage the bearer tokens that the API needs over TCP",
		a.tokenCreateCommand(),
		listCommand(a, "tokens", "ID SCOPE PROJECT AGE NOTE", (*client.Client).Tokens, func(t client.Token) []string {
			return []string{t.ID, string(t.Scope), t.Project, age(t.Created), t.Note}
		}),
		a.removeCommand("rm ID", "Revoke a token", (*client.Client).RemoveToken),
	)
}

func (a *app) tokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create --scope SCOPE", Short: "Make a token, and print it this once",
		Example: "  export POSTERN_TOKEN=$(postern token create --scope sandbox.operate --project web)",
		Args:    cobra.NoArgs,
	}
	var request client.TokenRequest
	asJSON, f := addJSONFlag(cmd), cmd.Flags()
	f.StringVar((*string)(&request.Scope), "scope", "", "`SCOPE`: sandbox.read, sandbox.operate or admin; each includes those before it")
	f.StringVar(&request.Project, "project", "", "tie it to `PROJECT`")
	f.StringVar(&request.Note, "note", "", "`TEXT` that says what it is for")
	_ = cmd.MarkFlagRequired("scope") // fails only for an unknown flag
	cmd.RunE = a.onNode(func(ctx context.Context, c *client.Client, _ []string) error {
		token, err := c.CreateToken(ctx, request)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return a.printJSON(token)
		}
		_, err = fmt.Fprintln(a.stdout, token.Token)
		return err
	})
	return cmd
}
