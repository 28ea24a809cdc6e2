package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/internal/trust"
)

func (a *app) caCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca",
		Short: "Print the certificate that a sandbox must trust for inspected hosts",
		Long: `Print the certificate of the CA that signs for inspected hosts, as PEM. Commands and containers
trust it already; a virtual machine's guest or a proxy client has to install it.

It is the node's if --node names one or postern serve is running, and otherwise your own,
which every run that stands alone uses.`,
		Example: "  postern ca > postern.crt",
		Args:    cobra.NoArgs,
	}
	own := cmd.Flags().Bool("user", false, "print your own, even if there is a node")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		pem, err := a.certificate(cmd.Context(), *own)
		if err == nil {
			_, err = a.stdout.Write(pem)
		}
		return err
	}
	return cmd
}

func (a *app) certificate(ctx context.Context, own bool) ([]byte, error) {
	if !own {
		c, err := a.nodeClient()
		if err != nil {
			return nil, err
		}
		if pem, err := c.CA(ctx); !a.absent(err) {
			return pem, fromNode(err)
		}
	}
	ca, err := trust.UserCA()
	if err != nil {
		return nil, err
	}
	return ca.CertPEM(), nil
}
