package node

import (
	"context"
	"encoding/json"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// Export returns the shared records as they are stored, so with the secrets and the CA encrypted.
// The config file's rules go with them, since the verdicts depend on those too.
func (n *Node) Export(ctx context.Context, c Caller) (client.Export, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return client.Export{}, err
	}
	listing, err := n.opts.Shared.List(ctx, SharedPrefix)
	if err != nil {
		return client.Export{}, err
	}
	export := client.Export{Format: format, Node: n.opts.Name, Exported: time.Now().UTC(), Records: map[string]json.RawMessage{}}
	for _, entry := range listing {
		if entry.Key != HeadKey {
			export.Records[recordName(entry.Key)] = entry.Value
		}
	}
	export.Config, err = json.Marshal(rulesOf(n.shared.Load().file))
	return export, err
}

// rulesOf leaves out a config's upstreams, which may hold a password.
func rulesOf(config policy.Config) policy.Config {
	return policy.Config{RuleSets: config.RuleSets, DefaultRules: config.DefaultRules, Deny: config.Deny, ReadOnly: config.ReadOnly}
}
