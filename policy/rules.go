package policy

import "strings"

// A Rule is one rule in effect, with its origin.
type Rule struct {
	// Action is "allow", "deny", "read-only", "writable", "secret" or "host-port".
	Action   string   `json:"action"`
	Rule     string   `json:"rule"`
	Private  bool     `json:"private,omitempty"`
	ReadOnly bool     `json:"read_only,omitempty"`
	QUIC     bool     `json:"quic,omitempty"`
	Requests []string `json:"requests,omitempty"`
	Env      string   `json:"env,omitempty"` // a secret's variable

	Layer  string `json:"layer"`            // "node", "project" or "sandbox"
	Set    string `json:"set,omitempty"`    // the set that the layer names, if the rule came from one
	Source string `json:"source,omitempty"` // the file and line, or the flag
}

// Rules returns the rules in effect: sets are expanded, and what was taken back is gone.
func (p *Policy) Rules() []Rule {
	all := make([]Rule, 0, len(p.allows)+len(p.denies)+len(p.readOnly)+len(p.writable)+len(p.grants))
	for _, r := range p.allows {
		all = append(all, r.withOrigin(r.Rule()))
	}
	for _, list := range []struct {
		action string
		rules  []*rule
	}{{"deny", p.denies}, {"read-only", p.readOnly}, {"writable", p.writable}} {
		for _, r := range list.rules {
			all = append(all, r.withOrigin(Rule{Action: list.action, Rule: r.Target.String()}))
		}
	}
	return append(all, p.grants...)
}

// Rule returns the entry as an allow with no origin.
func (e Entry) Rule() Rule {
	shown := Rule{Action: "allow", Rule: e.String(), Private: e.Options.Private, ReadOnly: e.ReadOnly, QUIC: e.QUIC}
	for _, pattern := range e.Requests {
		shown.Requests = append(shown.Requests, pattern.String())
	}
	return shown
}

func (r *rule) withOrigin(shown Rule) Rule {
	shown.Layer, shown.Source = r.layer.String(), r.from.Place.String()
	if r.inSet != nil {
		shown.Set = string(r.from.Name)
	}
	return shown
}

// grants returns a layer's secrets and host ports as rules.
func grants(l layer, s Spec) []Rule {
	var all []Rule
	for _, secret := range s.Secrets {
		for _, host := range secret.Hosts {
			all = append(all, Rule{Action: "secret", Rule: host.String(), Env: secret.Env, Layer: l.String(), Source: secret.Place.String()})
		}
	}
	for _, port := range s.HostPorts {
		all = append(all, Rule{Action: "host-port", Rule: port.String(), Layer: l.String()})
	}
	return all
}

// Origin words where the rule came from, as in "sandbox, policy.yaml:3, set dev".
func (r Rule) Origin() string {
	origin := r.Layer
	if r.Source != "" {
		origin += ", " + r.Source
	}
	if r.Set != "" {
		origin += ", set " + r.Set
	}
	return origin
}

// Notes words the rule's options, as in "private, read-only".
func (r Rule) Notes() string {
	var notes []string
	note := func(has bool, text string) {
		if has {
			notes = append(notes, text)
		}
	}
	note(r.Private, "private")
	note(r.ReadOnly, "read-only")
	note(r.QUIC, "quic")
	note(len(r.Requests) > 0, "only "+strings.Join(r.Requests, ", "))
	note(r.Env != "", r.Env)
	return strings.Join(notes, ", ")
}
