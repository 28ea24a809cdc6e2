// Package dialect reads policies in any format that Postern knows, and returns the native model.
package dialect

import "github.com/postern-sh/postern/policy"

// Parse reads a policy. file names it in errors, which are of type [*policy.Error].
func Parse(file string, data []byte) (policy.Spec, error) { return policy.ParseSpec(file, data) }

// ParseConfig reads a node's config.
func ParseConfig(file string, data []byte) (policy.Config, error) {
	return policy.ParseConfig(file, data)
}
