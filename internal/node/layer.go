package node

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/dialect"
)

// A layer is the rules of a sandbox, of a project or of the node's defaults.
type layer struct {
	// Spec alone is enforced, so a stored layer means the same whatever becomes of other formats.
	Spec policy.Spec `json:"rules"`
	// Written is what the user gave, for as long as it says the same as Spec.
	Written json.RawMessage `json:"written,omitempty"`
}

func (l layer) native() client.Rules {
	rules, _ := json.Marshal(l.Spec) // a Spec always marshals
	return rules
}

func (l layer) asWritten() client.Rules {
	if l.Written != nil {
		return l.Written
	}
	return l.native()
}

// present reports whether a request has a value under a key. Null counts as left out.
func present(value client.Rules) bool { return len(value) > 0 && string(value) != "null" }

// document returns the policy in a request: what is under network, or with another platform's keys
// beside that, all of them. It is nil if there are no rules.
func document(g client.Given) client.Rules {
	for _, key := range []*client.Rules{&g.Network, &g.NetworkRules, &g.AllowInternetAccess, &g.Fabrik} {
		if !present(*key) {
			*key = nil
		}
	}
	if g.NetworkRules == nil && g.AllowInternetAccess == nil && g.Fabrik == nil {
		return g.Network
	}
	whole, _ := json.Marshal(g) // its parts were parsed as JSON
	return whole
}

func parseGiven(g client.Given) (l layer, has bool, err error) {
	rules := document(g)
	if rules == nil {
		return layer{}, false, nil
	}
	l, err = parseLayer(rules)
	return l, true, err
}

// Foreign reports whether a request holds rules in another platform's format.
func Foreign(g client.Given) bool {
	text, _ := policyText(document(g))
	_, format, _ := dialect.ParseFormat("", text) // the fault is reported when the rules are used
	return format != dialect.Native
}

// policyText returns what a policy file with these rules would hold.
func policyText(rules client.Rules) (text []byte, quoted bool) {
	var file string
	if json.Unmarshal(rules, &file) == nil {
		return []byte(file), true
	}
	return rules, false
}

func parseLayer(rules client.Rules) (layer, error) {
	text, quoted := policyText(rules)
	if len(text) > policy.MaxFileSize {
		return layer{}, fail(client.CodeTooLarge, "network: a policy may have up to %d MiB", policy.MaxFileSize>>20)
	}
	spec, err := dialect.Parse("", text)
	if cause, ok := errors.AsType[*policy.Error](err); ok && quoted && cause.Line > 0 {
		return layer{}, prefixed(fmt.Sprintf("line %d: ", cause.Line), err)
	}
	if err != nil && strings.HasPrefix(err.Error(), "egress") {
		return layer{}, prefixed("network.", err) // loam's own path to it
	}
	if err != nil {
		return layer{}, invalid(err)
	}
	var written bytes.Buffer
	err = json.Compact(&written, rules)
	return layer{Spec: spec, Written: bytes.Clone(written.Bytes())}, invalid(err)
}

// parseChange reads the body of a merge or a revoke: a policy, bare or under network.
func parseChange(rules client.Rules) (layer, error) {
	var keys map[string]json.RawMessage
	if json.Unmarshal(rules, &keys) == nil && len(keys) == 1 && keys["network"] != nil {
		rules = keys["network"]
	}
	return parseLayer(rules)
}

func (l layer) merge(rules client.Rules) (layer, error) {
	change, err := parseChange(rules)
	if err != nil || change.Spec.IsZero() {
		return l, err
	}
	merged := layer{Spec: l.Spec.Merge(change.Spec)}
	// OpenDSec's users merge maps, and expect to read the merged map back.
	if written := mergeSwitches(l, change); written != nil {
		if again, err := parseLayer(written); err == nil && sameRules(again.Spec, merged.Spec) {
			merged.Written = written
		}
	}
	return merged, nil
}

// mergeSwitches merges two layers as OpenDSec's maps. It returns nil unless the change is one.
func mergeSwitches(l, change layer) client.Rules {
	merged, changed := map[string]bool{}, change.switches()
	if len(changed) == 0 {
		return nil
	}
	maps.Copy(merged, l.switches())
	maps.Copy(merged, changed)
	written, _ := json.Marshal(map[string]any{"network_rules": merged}) // strings and booleans
	return written
}

// switches returns the layer as OpenDSec's map, if it was written as one.
func (l layer) switches() map[string]bool {
	var bare map[string]bool
	if json.Unmarshal(l.Written, &bare) == nil {
		return bare
	}
	var whole struct {
		Rules map[string]bool `json:"network_rules"`
	}
	_ = json.Unmarshal(l.Written, &whole) // another format has none
	return whole.Rules
}

// sameRules reports whether two layers say the same, in whatever order.
func sameRules(a, b policy.Spec) bool {
	for _, s := range []*policy.Spec{&a, &b} {
		for _, list := range []*[]policy.Entry{&s.Allow, &s.Deny, &s.Without} {
			*list = slices.SortedFunc(slices.Values(*list), func(x, y policy.Entry) int { return cmp.Compare(x.String(), y.String()) })
		}
	}
	return bytes.Equal(layer{Spec: a}.native(), layer{Spec: b}.native())
}

// revoke returns the topmost of some layers, less the rules to take back.
func revoke(layers policy.Layers, rules client.Rules) (layer, error) {
	change, err := parseChange(rules)
	if err != nil {
		return layer{}, err
	}
	rest := change.Spec
	if rest.Allow, rest.Writable, rest.HostPorts = nil, nil, nil; !rest.IsZero() {
		return layer{}, hinted(fail(client.CodeInvalid, "a revoke takes allow, writable and host_ports"),
			"list a deny under allow to take it back; for the rest, replace the rules")
	}
	layers.Sandbox = settle(layers.Sandbox, layers.Sandbox)
	spec, err := layers.Revoke(change.Spec)
	return layer{Spec: spec}, invalid(err)
}

// settle excuses the withouts that were accepted before. That one removes nothing is a mistake
// when it is written, but not when a lower layer has changed since.
func settle(spec, accepted policy.Spec) policy.Spec {
	known := map[string]bool{}
	for _, w := range accepted.Without {
		known[w.String()] = true
	}
	spec.Without = slices.Clone(spec.Without)
	for i, w := range spec.Without {
		spec.Without[i].Optional = w.Optional || known[w.String()] && !w.Default
	}
	return spec
}

// sameEntries ignores where entries were written.
func sameEntries(a, b []policy.Entry) bool {
	return slices.EqualFunc(a, b, func(x, y policy.Entry) bool {
		x.Place = y.Place
		return reflect.DeepEqual(x, y)
	})
}
