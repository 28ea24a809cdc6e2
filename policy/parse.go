package policy

import (
	"slices"

	"github.com/postern-sh/postern/policy/internal/tree"
)

// ParseSpec reads a policy in the native format, as YAML or JSON. file names it in errors, which are
// of type [*Error]. For other platforms' formats too, see package dialect.
func ParseSpec(file string, data []byte) (Spec, error) {
	root := tree.Parse(file, data)
	if !root.Null() && !root.IsMap() {
		root.Fail("a policy is a mapping of keys to lists", "write the rules under a key, as in allow: [pypi, example.com]")
	}
	field := root.Fields("allow", "deny", "without", "read_only", "writable", "secrets", "host_ports", "mode", "dns_refusal")
	s := Spec{
		Allow:      readAllows(field("allow")),
		Deny:       readList(field("deny"), readRule),
		Without:    readList(field("without"), readWithout),
		ReadOnly:   readList(field("read_only"), readRule),
		Writable:   readList(field("writable"), readRule),
		Secrets:    readList(field("secrets"), readSecret),
		HostPorts:  readList(field("host_ports"), reader(ParseHostPort)),
		Mode:       Mode(field("mode").Choice(string(Enforce), string(Ask), string(Audit))),
		DNSRefusal: field("dns_refusal").Choice("nxdomain", "refused"),
	}
	if err := finish(root, s.Validate); err != nil {
		return Spec{}, err
	}
	return s, nil
}

// finish returns the document's fault, or else that of validate.
func finish(root tree.Value, validate func() error) error {
	if fault := root.Fault(); fault != nil {
		return (*Error)(fault)
	}
	err := validate()
	if e, ok := err.(*Error); ok && e.File == "" { //nolint:errorlint // validation wraps nothing
		e.File = root.File()
	}
	return err
}

// readList reads each item of a list.
func readList[T any](list tree.Value, read func(tree.Value) T) []T {
	var all []T
	for i, item := range list.Items() {
		if i == MaxRules {
			report(item, tooManyRules(Place{}))
		}
		all = append(all, read(item))
	}
	return all
}

// reader makes a reader of values from a parser of text.
func reader[T any](parse func(string) (T, error)) func(tree.Value) T {
	return func(v tree.Value) T {
		parsed, err := parse(v.Text())
		report(v, err)
		return parsed
	}
}

func report(v tree.Value, err error) {
	if err != nil {
		e := Place{}.Wrap(err)
		v.Fail(e.Message, e.Hint)
	}
}

func readRule(v tree.Value) Entry {
	if v.IsMap() || v.IsList() {
		v.Fail("this entry must be a rule alone", "write it as example.com or example.com:443, with no space after the colon")
	}
	e := reader(ParseEntry)(v)
	e.Place = Place{v.File(), v.Line()}
	return e
}

// readLong reads a rule or {host: RULE, ...}, and returns the look-up for its options.
func readLong(v tree.Value, options ...string) (Entry, func(string) tree.Value) {
	if !v.IsMap() {
		return readRule(v), nil
	}
	if !v.Get("host").Present() {
		v.Fail("this entry has no host", "write example.com:443 with no space after the colon, or {host: example.com, ...}")
	}
	field := v.Fields(slices.Concat([]string{"host"}, options)...)
	return readRule(field("host")), field
}

func readAllows(list tree.Value) []Entry {
	return readList(list, func(v tree.Value) Entry {
		e, field := readLong(v, "private", "requests", "read_only", "quic", "inline")
		if field == nil {
			return e
		}
		e.Options = Options{
			Private: field("private").Bool(), ReadOnly: field("read_only").Bool(),
			QUIC: field("quic").Bool(), Inline: field("inline").Bool(),
			Requests: readList(field("requests"), reader(ParsePattern)),
		}
		// Read as no limit, an empty list would allow every request.
		if field("requests").Present() && e.Requests == nil {
			field("requests").Fail(Quote(e.String())+" has an empty list of requests", "list the requests to allow, or remove the entry")
		}
		return e
	})
}

func readWithout(v tree.Value) Entry {
	e, field := readLong(v, "optional", "default")
	if field != nil {
		e.Options = Options{Optional: field("optional").Bool(), Default: field("default").Bool()}
	}
	return e
}

func readSecret(v tree.Value) Secret {
	if !v.IsMap() {
		v.Fail("a secret is a mapping", "write {env: OPENAI_API_KEY, hosts: [api.openai.com]}")
	}
	field := v.Fields("env", "hosts", "header")
	s, err := NewSecret(field("env").Text(), readList(field("hosts"), tree.Value.Text), field("header").Text())
	report(v, err)
	s.Place = Place{v.File(), v.Line()}
	return s
}
