// Package tree reads a YAML or JSON document value by value, keeping line numbers.
//
// The first fault sticks to the document, and from then on every accessor returns nothing. So a
// reader walks the whole shape that it expects and asks for the fault once, at the end.
package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"
)

// MaxSize is the largest document, in bytes.
const MaxSize = 8 << 20

// maxValues bounds the parser's memory, which is some 200 bytes a value. It leaves ten values for
// each of 100,000 rules.
const maxValues = 1_000_000

// A Fault is what is wrong with a document. It converts to a policy.Error.
type Fault struct {
	File    string
	Line    int
	Message string
	Hint    string
}

type document struct {
	file   string
	fault  *Fault
	budget int // bytes left to read through aliases, which can make a small document vast
}

// A Value is one value of a document. One that is absent reads like null.
type Value struct {
	doc   *document
	node  *yaml.Node
	key   string // the nearest key above, for messages
	alias bool   // it is reached through an alias
}

// Parse returns the root of the one document in data.
func Parse(file string, data []byte) Value {
	root := Value{doc: &document{file: file, budget: MaxSize}, key: "the top level"}
	switch {
	case len(data) > MaxSize:
		root.Fail("the file is larger than the limit of 8 MiB", "")
	case bytes.Count(data, []byte(","))+bytes.Count(data, []byte("\n"))+bytes.Count(data, []byte("\r-")) > maxValues:
		root.Fail("the file has more than the limit of 1,000,000 lines and values", "")
	default:
		return root.load(data)
	}
	return root
}

func (v Value) load(data []byte) Value {
	root := v
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return root
		} else if err != nil {
			v.doc.fault = syntaxFault(v.doc.file, data, err)
			return v
		}
		switch next := v.child(doc.Content[0], v.key); {
		case next.Null():
		case root.Null():
			root = next
		default:
			next.Fail("the file holds more than one document", "remove the --- line, and join the lists")
		}
	}
}

func syntaxFault(file string, data []byte, err error) *Fault {
	fault := &Fault{File: file, Message: "not valid YAML or JSON: " + err.Error()}
	if load, ok := errors.AsType[*yaml.LoadError](err); ok {
		fault.Line, fault.Message = load.Mark.Line, "not valid YAML or JSON: "+load.Message
	}
	var line []byte
	if lines := bytes.SplitN(data, []byte("\n"), fault.Line+1); fault.Line >= 1 && fault.Line <= len(lines) {
		line = lines[fault.Line-1]
	}
	// The parser often trips a few lines after the cause, so some causes are sought in the whole file.
	switch {
	case bytes.Contains(line, []byte("```")):
		fault.Hint = "remove the ``` lines"
	case bytes.Contains(data, []byte("\u00a0")):
		fault.Hint = "the file holds a no-break space (U+00A0): replace it with a plain one"
	case bytes.HasPrefix(data, []byte("//")) || bytes.Contains(data, []byte(" //")) || bytes.Contains(data, []byte("\n//")):
		fault.Hint = "a comment starts with #, not //"
	case bytes.Contains(line, []byte("*")):
		fault.Hint = `YAML reads a bare * as an alias: put the rule in quotes, as in "*.example.com"`
	case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
		fault.Hint = "indent with spaces, not tabs"
	}
	return fault
}

func (v Value) child(node *yaml.Node, key string) Value {
	alias := v.alias
	if node.Kind == yaml.AliasNode {
		node, alias = node.Alias, true
	}
	child := Value{v.doc, node, key, alias}
	if alias {
		v.doc.budget -= 8 + len(node.Value) // an empty value takes memory too
	}
	if v.doc.budget < 0 {
		child.Fail("the file is too large with its aliases expanded", "")
	}
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		child.Fail("YAML reads "+Quote(node.Tag)+" as a tag", "to take a rule back, list it under without")
	}
	return child
}

// Fault returns the document's first fault, or nil.
func (v Value) Fault() *Fault { return v.doc.fault }

// Fail records a fault at this value, unless the document has one already.
func (v Value) Fail(message, hint string) {
	if v.doc.fault == nil {
		v.doc.fault = &Fault{v.doc.file, v.Line(), message, hint}
	}
}

// File returns the name of the document.
func (v Value) File() string { return v.doc.file }

// Line returns the line on which the value starts, or 0.
func (v Value) Line() int {
	if v.node == nil {
		return 0
	}
	return v.node.Line
}

// Present reports whether the value is written, even as null.
func (v Value) Present() bool { return v.node != nil }

// Null reports whether the value is null or absent.
func (v Value) Null() bool {
	return v.node == nil || v.node.Kind == yaml.ScalarNode && v.node.ShortTag() == "!!null"
}

// IsMap reports whether the value is a mapping.
func (v Value) IsMap() bool { return v.node != nil && v.node.Kind == yaml.MappingNode }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.node != nil && v.node.Kind == yaml.SequenceNode }

// IsBool reports whether the value is true or false, not in quotes.
func (v Value) IsBool() bool { return v.node != nil && v.node.ShortTag() == "!!bool" }

// Text returns a string, number or boolean as written, less surrounding space.
func (v Value) Text() string {
	if v.IsMap() || v.IsList() {
		v.Fail(v.key+" takes text here, not a list or a mapping", "")
	}
	if v.Null() || v.doc.fault != nil {
		return ""
	}
	return strings.TrimSpace(v.node.Value)
}

// Choice returns the value in lower case, which must be one of choices. An absent value is "".
func (v Value) Choice(choices ...string) string {
	word := strings.ToLower(v.Text())
	if v.Present() && !slices.Contains(choices, word) {
		v.Fail(fmt.Sprintf("%s cannot be %s", v.key, Quote(v.Text())), "write "+strings.Replace(strings.Join(choices, " or "), " or ", ", ", max(0, len(choices)-2)))
		return ""
	}
	return word
}

// Bool returns the value, which must be true or false. An absent value is false.
func (v Value) Bool() bool { return v.Choice("true", "false") == "true" }

// Items yields the items of a list. A lone value is a list of one, and null is an empty list.
func (v Value) Items() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		if !v.IsList() {
			if !v.Null() {
				yield(0, v)
			}
			return
		}
		for i, node := range v.node.Content {
			if item := v.child(node, v.key); v.doc.fault != nil || !yield(i, item) {
				return
			}
		}
	}
}

// Pairs yields the keys and values of a mapping. Keys that differ only in letter case are a fault.
func (v Value) Pairs() iter.Seq2[Value, Value] {
	return func(yield func(key, value Value) bool) {
		if !v.IsMap() {
			if !v.Null() {
				v.Fail(v.key+" must be a mapping of keys to values", "")
			}
			return
		}
		seen := map[string]bool{}
		for pair := range slices.Chunk(v.node.Content, 2) {
			key := v.child(pair[0], v.key)
			word := strings.ToLower(key.Text())
			if word == "<<" {
				key.Fail("merge keys (<<) are not supported", "write the keys out")
			} else if seen[word] {
				key.Fail("the key "+Quote(key.Text())+" is given twice", "join the two")
			}
			seen[word] = true
			if value := v.child(pair[1], Quote(key.Text())); v.doc.fault != nil || !yield(key, value) {
				return
			}
		}
	}
}

// Get returns the value under a key in any letter case. It is absent if v is no mapping or lacks the key.
func (v Value) Get(key string) Value {
	found := Value{doc: v.doc, key: Quote(key)}
	if v.IsMap() {
		for k, value := range v.Pairs() {
			if strings.EqualFold(k.Text(), key) {
				found = value
			}
		}
	}
	return found
}

// Fields returns a look-up for the values of a mapping that may have only the known keys, in any
// letter case.
func (v Value) Fields(known ...string) func(key string) Value {
	values := make([]Value, len(known))
	for i, key := range known {
		values[i] = Value{doc: v.doc, key: key}
	}
	for key, value := range v.Pairs() {
		word := key.Text()
		if i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, word) }); i >= 0 {
			values[i] = value
		} else if near := Nearest(word, known); near != "" {
			key.Fail("unknown key "+Quote(word), "did you mean "+near+"?")
		} else {
			key.Fail("unknown key "+Quote(word), "the keys here are "+strings.Join(known, ", "))
		}
	}
	return func(key string) Value { return values[slices.Index(known, key)] }
}

// Nearest returns the choice that word is most likely a slip for, or "".
func Nearest(word string, choices []string) string {
	best, least := "", min(3, len(word)/2+1)
	for _, choice := range choices {
		if len(word) >= len(choice)+least {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	return best
}

// Quote quotes untrusted text for a message, and shortens it if it is long.
func Quote(s string) string {
	const most = 120 // enough for any real rule; short enough for one line
	if len(s) > most {
		s = strings.ToValidUTF8(s[:most], "") + "…"
	}
	return strconv.Quote(s)
}
