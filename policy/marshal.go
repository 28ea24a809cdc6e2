package policy

import (
	"encoding/json"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"
)

type longEntry struct {
	Host    string `json:"host" yaml:"host"`
	Options `yaml:",inline"`
}

// written returns the entry as a string, or in its long form if it has options.
func (e Entry) written() any {
	if reflect.ValueOf(e.Options).IsZero() {
		return e.String()
	}
	return longEntry{e.String(), e.Options}
}

// MarshalJSON returns the entry in the native form.
func (e Entry) MarshalJSON() ([]byte, error) { return json.Marshal(e.written()) }

// MarshalYAML returns the entry in the native form, on one line.
func (e Entry) MarshalYAML() (any, error) {
	long, ok := e.written().(longEntry)
	if !ok {
		return e.String(), nil
	}
	var node yaml.Node
	err := node.Encode(long)
	node.Style = yaml.FlowStyle
	return &node, err
}

func (h HostPort) written() any {
	if h.Inside == h.Node {
		return h.Node
	}
	return h.String()
}

// MarshalJSON returns a number, or "INSIDE:PORT".
func (h HostPort) MarshalJSON() ([]byte, error) { return json.Marshal(h.written()) }

// MarshalYAML returns a number, or "INSIDE:PORT".
func (h HostPort) MarshalYAML() (any, error) { return h.written(), nil }

// UnmarshalJSON reads the native form, as [ParseSpec] does.
func (s *Spec) UnmarshalJSON(data []byte) (err error) {
	*s, err = ParseSpec("", data)
	return err
}

// UnmarshalJSON reads the native form, as [ParseConfig] does.
func (c *Config) UnmarshalJSON(data []byte) (err error) {
	*c, err = ParseConfig("", data)
	return err
}

// YAML returns s as a policy file, with its notes as comments.
func (s Spec) YAML() []byte {
	var out []byte
	for _, note := range s.Notes {
		out = append(out, "# "+strings.Join(strings.Fields(note), " ")+"\n"...)
	}
	return append(out, dump(s)...)
}

// YAML returns c as a config file.
func (c Config) YAML() []byte { return dump(c) }

func dump(v any) []byte {
	out, err := yaml.Dump(v, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1), yaml.WithQuotePreference(yaml.QuoteDouble))
	if err != nil {
		panic(err) // the types hold nothing but strings, numbers and booleans
	}
	return out
}
