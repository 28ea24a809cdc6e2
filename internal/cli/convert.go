package cli

import (
	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/policy/dialect"
)

func (a *app) convertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "convert FILE",
		Short: "Print another platform's policy as a Postern policy",
		Long: `Print a policy of OpenDSec, loam, SI Fabrik or E2B, or an OpenDSec node config, in Postern's own format.

Converting is optional: --policy, --config and the API take those formats as they are.`,
		Example: "  postern convert loam.json > policy.yaml",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		native, err := a.convert(args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(native)
		}
		_, err = a.stdout.Write(native.YAML())
		return err
	}
	return cmd
}

// convert returns a policy.Spec or a policy.Config.
func (a *app) convert(file string) (interface{ YAML() []byte }, error) {
	data, err := readPolicyFile(file)
	if err != nil {
		return nil, err
	}
	if dialect.IsConfig(data) {
		return dialect.ParseConfig(file, data)
	}
	return a.parseSpec(file, data)
}
