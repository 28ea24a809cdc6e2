// Package dialect reads policies in any format that Postern knows, and returns the native model.
//
// The formats are told apart by their keys. Each keeps its own meaning: the translation spells that
// meaning out in native rules, so nothing downstream knows of them.
package dialect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/internal/tree"
)

// A Format is a way to write a policy.
type Format string

// The formats.
const (
	Native   Format = "Postern"
	OpenDSec Format = "OpenDSec"
	Loam     Format = "loam"
	Fabrik   Format = "SI Fabrik"
	E2B      Format = "E2B"
)

// Parse reads a policy. file names it in errors, which are of type [*policy.Error].
func Parse(file string, data []byte) (policy.Spec, error) {
	spec, _, err := ParseFormat(file, data)
	return spec, err
}

// ParseFormat is [Parse], and also says which format it saw.
func ParseFormat(file string, data []byte) (policy.Spec, Format, error) {
	// No other format is valid as a native policy, which has no unknown keys.
	spec, err := policy.ParseSpec(file, data)
	if err == nil {
		return spec, Native, nil
	}
	root := tree.Parse(file, data)
	found := detect(root)
	if found.format == "" {
		return policy.Spec{}, Native, finish(root, func() error { return err })
	}
	spec = found.translate(root, found.section)
	if err := finish(root, spec.Validate); err != nil {
		return policy.Spec{}, found.format, err
	}
	return spec, found.format, nil
}

// ParseConfig reads a node's config, in the native format or OpenDSec's.
func ParseConfig(file string, data []byte) (policy.Config, error) {
	config, err := policy.ParseConfig(file, data)
	if err == nil {
		return config, nil
	}
	root := tree.Parse(file, data)
	if !isOpenDSecConfig(root) {
		return policy.Config{}, err
	}
	config = openDSecConfig(root)
	if err := finish(root, config.Validate); err != nil {
		return policy.Config{}, err
	}
	return config, nil
}

// IsConfig reports whether data has the keys of a node's config, and so is no policy.
func IsConfig(data []byte) bool {
	root := tree.Parse("", data)
	return isOpenDSecConfig(root) || find(root, "", configKeys...).Present()
}

var configKeys = []string{"rule_sets", "default_rules", "upstream_dns", "upstream_proxy", "upstream_ca"}

func finish(root tree.Value, validate func() error) error {
	if fault := root.Fault(); fault != nil {
		return (*policy.Error)(fault)
	}
	return validate()
}

// A section is a value with its path, as the user's own format names it.
type section struct {
	tree.Value
	path string
}

// find returns the value under the first of keys that v has.
func find(v tree.Value, prefix string, keys ...string) section {
	var found section
	for _, key := range keys {
		if found = (section{v.Get(key), prefix + key}); found.Present() {
			break
		}
	}
	return found
}

// A sign is a key that belongs to one format alone.
type sign struct {
	format Format
	section
	translate func(root tree.Value, s section) policy.Spec
}

// detect returns the sign of the document's format, or the zero sign if that is none of the others'.
func detect(root tree.Value) sign {
	network := root.Get("network")
	signs := slices.DeleteFunc([]sign{
		{OpenDSec, find(root, "", "network_rules"), openDSec},
		{Loam, find(root, "", "egress"), loam},
		{Loam, find(network, "network.", "egress"), loam},
		{Fabrik, find(root.Get("sandbox"), "sandbox.", "network"), fabrik},
		{E2B, e2bSign(root), e2b},
	}, func(s sign) bool { return !s.Present() })
	if len(signs) == 0 {
		if isBareOpenDSec(root) {
			return sign{OpenDSec, section{root, "network_rules"}, openDSec}
		}
		return sign{}
	}
	if native := nativeSign(root); native.Present() {
		signs = append(signs, sign{format: Native, section: native})
	}
	if len(signs) > 1 {
		mixed(signs[0], signs[1])
	}
	// Anything else under `network` may be a rule that would go unread.
	if signs[0].path == "network.egress" {
		network.Fields("egress")
	}
	return signs[0]
}

func mixed(a, b sign) {
	b.Fail(fmt.Sprintf("the file mixes formats: %s belongs to %s, and %s to %s", a.path, a.format, b.path, b.format),
		"keep to one format; `postern convert` turns any of them into Postern's")
}

// nativeSign returns a key that was meant as a native one. Keys beside another format's network section
// are ignored, and a platform may have its own `secrets`, `mode` or `read_only`, so those go by shape.
func nativeSign(root tree.Value) section {
	for key, value := range root.Pairs() {
		word, meant := strings.ToLower(key.Text()), false
		switch word {
		case "allow", "deny", "without", "host_ports", "dns_refusal":
			meant = true
		case "read_only", "writable":
			meant = !value.IsBool()
		case "mode":
			meant = !value.IsMap() && !value.IsList() && slices.Contains([]string{"enforce", "ask", "audit"}, strings.ToLower(value.Text()))
		case "secrets":
			for _, secret := range value.Items() {
				meant = meant || secret.Get("env").Present() && secret.Get("hosts").Present()
			}
		}
		if meant {
			return section{value, word}
		}
	}
	return section{}
}

// entry returns the native rule for a target, written at v. ports and proto may be empty.
func entry(v tree.Value, target policy.Target, ports, proto string) policy.Entry {
	text := target.String()
	if ports != "" {
		text += ":" + ports
	}
	if proto != "" {
		text += "/" + proto
	}
	e, err := policy.ParseEntry(text)
	fail(v, "", err)
	e.Place = policy.Place{File: v.File(), Line: v.Line()}
	return e
}

// checkAllow fails at v if no rule can allow the target.
func checkAllow(v tree.Value, prefix string, target policy.Target) {
	fail(v, prefix, policy.Entry{Target: target}.CheckAllow())
}

// fail records err, if there is one, at v.
func fail(v tree.Value, prefix string, err error) {
	if err != nil {
		e := policy.Place{}.Wrap(err)
		v.Fail(prefix+e.Message, e.Hint)
	}
}

// asHost reads a lone label as a host, for the formats that have no sets.
func asHost(t policy.Target) policy.Target {
	if t.Kind == policy.KindSet {
		t.Kind = policy.KindExact
	}
	return t
}

// bare returns the target of a rule that has no ports or protocol, or else the zero Target.
func bare(text string) policy.Target {
	e, err := policy.ParseEntry(text)
	if ports, proto := e.Ports(); err != nil || ports != "" || proto != "" {
		return policy.Target{}
	}
	return asHost(e.Target)
}

var anything = policy.Target{Kind: policy.KindAnything}
