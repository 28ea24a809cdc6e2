package cli

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/serve"
	"github.com/postern-sh/postern/policy"
)

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a long-lived node, with projects, secrets and an API",
		Long: `Run a long-lived node. It needs no config and no other service.
SIGHUP reloads the config. Sandboxes outlive a stop, with no network until the node is back.`,
		Example: "  postern serve\n  postern serve --config node.yaml --listen 127.0.0.1:7300",
		Args:    cobra.NoArgs,
	}
	var opts serve.Options
	rules, f := new(ruleFlags), cmd.Flags()
	rules.addConfigFlag(cmd)
	f.StringVar(&opts.Name, "name", "", "the node's `NAME` (default the host's)")
	f.StringVar(&opts.StateDir, "state", "", "keep records and events in `DIR` (default $XDG_STATE_HOME/postern, or /var/lib/postern for root)")
	f.StringArrayVar(&opts.Listen, "listen", nil, "serve the API at `ADDRESS`: HOST:PORT, or a socket's path in place of the default one")
	f.StringVar(&opts.TLSCert, "tls-cert", "", "the certificate `FILE` for TCP addresses, which need one unless on loopback")
	f.StringVar(&opts.TLSKey, "tls-key", "", "the certificate's key `FILE`")
	f.StringVar(&opts.ProxyListen, "proxy-listen", "", "serve proxy-only sandboxes at `HOST:PORT` (default "+node.DefaultProxyAddress+", once there is one)")
	ui := f.Bool("ui", false, "also serve the dashboard on loopback, and print a link that signs in without a token")
	addClusterFlags(f, &opts.Cluster)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsRequiredTogether("store-cert", "store-key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := a.enterCluster(opts.Cluster, f.Changed("store")); err != nil {
			return err
		}
		opts.Join = a.join
		hostname, _ := os.Hostname() // a node needs no name
		opts.Name, opts.Log = cmp.Or(opts.Name, hostname), slog.New(slog.NewTextHandler(a.stderr, nil))
		opts.UI = a.announceDashboard(*ui)
		opts.LoadConfig = func() (policy.Config, error) { return loadConfig(string(rules.configFile)) }
		if opts.StateDir == "" && client.StateDir() == "" {
			return withHint(errors.New("there is no home directory to keep state in"), "give --state DIR")
		}
		if opts.StateDir, err = filepath.Abs(cmp.Or(opts.StateDir, client.StateDir())); err != nil {
			return err
		}
		return fromNode(serve.Run(cmd.Context(), opts))
	}
	return cmd
}

// announceDashboard returns what prints the dashboard's link, or nil without --ui.
func (a *app) announceDashboard(wanted bool) func(link string) {
	if !wanted {
		return nil
	}
	return func(link string) { a.notef("the dashboard is at %s (the link works once)", link) }
}
