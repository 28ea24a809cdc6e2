package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-sh/postern/policy/internal/tree"
)

// The limits on a policy.
const (
	MaxFileSize = tree.MaxSize // bytes in a policy or config file
	MaxRules    = 100_000      // rules in all layers, with sets expanded
)

// Mode says what happens to traffic that no rule allows.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce" // refuse it
	Ask     Mode = "ask"     // hold it for a person's answer
	Audit   Mode = "audit"   // let it through, and record it
)

// A Spec is one layer of a policy, as written. It marshals to JSON in the native form, and back.
// The zero Spec allows nothing.
type Spec struct {
	Allow      []Entry    `json:"allow,omitempty" yaml:"allow,omitempty"`
	Deny       []Entry    `json:"deny,omitempty" yaml:"deny,omitempty"`
	Without    []Entry    `json:"without,omitempty" yaml:"without,omitempty"`
	ReadOnly   []Entry    `json:"read_only,omitempty" yaml:"read_only,omitempty"`
	Writable   []Entry    `json:"writable,omitempty" yaml:"writable,omitempty"`
	Secrets    []Secret   `json:"secrets,omitempty" yaml:"secrets,omitempty"`
	HostPorts  []HostPort `json:"host_ports,omitempty" yaml:"host_ports,omitempty,flow"`
	Mode       Mode       `json:"mode,omitempty" yaml:"mode,omitempty"`               // "" leaves it to the layer below
	DNSRefusal string     `json:"dns_refusal,omitempty" yaml:"dns_refusal,omitempty"` // "nxdomain", "refused" or ""
	// Notes say where a translation from another platform's format differs. Show them once, on loading.
	Notes []string `json:"-" yaml:"-"`
}

// Plus returns one layer that holds both s and t, as a file and the flags beside it do.
// Where both set a mode, t's holds.
func (s Spec) Plus(t Spec) Spec {
	return Spec{
		Allow:      slices.Concat(s.Allow, t.Allow),
		Deny:       slices.Concat(s.Deny, t.Deny),
		Without:    slices.Concat(s.Without, t.Without),
		ReadOnly:   slices.Concat(s.ReadOnly, t.ReadOnly),
		Writable:   slices.Concat(s.Writable, t.Writable),
		Secrets:    slices.Concat(s.Secrets, t.Secrets),
		HostPorts:  slices.Concat(s.HostPorts, t.HostPorts),
		Mode:       cmp.Or(t.Mode, s.Mode),
		DNSRefusal: cmp.Or(t.DNSRefusal, s.DNSRefusal),
		Notes:      slices.Concat(s.Notes, t.Notes),
	}
}

// IsZero reports whether s says nothing at all.
func (s Spec) IsZero() bool { return s.size() == 0 && s.Mode == "" && s.DNSRefusal == "" }

func (s Spec) size() int {
	n := len(s.Allow) + len(s.Deny) + len(s.Without) + len(s.ReadOnly) + len(s.Writable) + len(s.HostPorts)
	for _, secret := range s.Secrets {
		n += len(secret.Hosts)
	}
	return n
}

// Grants describes each thing in s that only an administrator may give: host ports, secrets and private
// addresses. Equal grants read the same. It does not look into sets.
func (s Spec) Grants() []string {
	var all []string
	for _, port := range s.HostPorts {
		all = append(all, "the host port "+port.String())
	}
	for _, secret := range s.Secrets {
		for _, host := range secret.Hosts {
			all = append(all, strings.TrimSpace("the secret "+secret.Env+" for "+host.String()+" "+secret.Header))
		}
	}
	for _, e := range s.Allow {
		if e.Options.Private || e.Target.Private() {
			all = append(all, "private addresses for "+e.key())
		}
	}
	return all
}

// A HostPort puts the node's localhost:Node on the sandbox's localhost:Inside.
type HostPort struct{ Inside, Node uint16 }

// ParseHostPort reads [INSIDE:]PORT.
func ParseHostPort(text string) (HostPort, error) {
	inside, node, both := strings.Cut(text, ":")
	if !both {
		node = inside
	}
	h := HostPort{parsePort(inside), parsePort(node)}
	if h.Inside == 0 || h.Node == 0 {
		return HostPort{}, fault(text, "is not a host port", "write PORT or INSIDE:PORT, each from 1 to 65535")
	}
	return h, nil
}

// String returns [INSIDE:]PORT.
func (h HostPort) String() string {
	if h.Inside == h.Node {
		return strconv.Itoa(int(h.Node))
	}
	return fmt.Sprintf("%d:%d", h.Inside, h.Node)
}

func (h HostPort) inside() uint16 { return h.Inside }
