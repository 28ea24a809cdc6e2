package cli

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// nodeRules returns the RULES flags as a node takes them, or nil if there are none. A file with no
// flags beside it goes as it was written.
func (a *app) nodeRules(r *ruleFlags) (client.Rules, error) {
	if r.configFile != "" {
		return nil, &policy.Error{Message: "--config does not apply here: a node has its own", Hint: "give it to postern serve"}
	}
	flags, err := r.flagSpec()
	if err != nil || flags.IsZero() && r.policyFile == "" {
		return nil, err
	}
	if r.policyFile == "" {
		return json.Marshal(flags)
	}
	text, err := readPolicyFile(string(r.policyFile))
	if err != nil {
		return nil, err
	}
	spec, err := a.parseSpec(string(r.policyFile), text)
	if err != nil {
		return nil, err
	}
	if flags.IsZero() && utf8.Valid(text) {
		return client.RulesText(string(text)), nil
	}
	return json.Marshal(spec.Plus(flags))
}
