package cli

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/dialect"
)

// ruleFlags are the flags that the manual calls RULES.
type ruleFlags struct {
	policyFile, configFile               fileFlag
	allow, deny, without, allowPrivate   []string
	readOnly, writable, secrets, ports   []string
	mode                                 string
	offline, allowDefaults, unrestricted bool
}

// addRuleFlags gives a command all the RULES flags.
func addRuleFlags(cmd *cobra.Command) *ruleFlags {
	r := addGrantFlags(cmd)
	f := cmd.Flags()
	f.Var(&r.policyFile, "policy", "read rules from `FILE`, in any supported format")
	r.addConfigFlag(cmd)
	f.StringArrayVar(&r.allow, "allow", nil, "allow `RULES`: sets, names or addresses, as in pypi,github.com:22,443")
	f.StringArrayVar(&r.deny, "deny", nil, "refuse `RULES` on every port")
	f.StringArrayVar(&r.without, "without", nil, "take back `RULES` that a set, the node or the project allows")
	f.StringArrayVar(&r.readOnly, "read-only", nil, "let `HOSTS` take only requests that read")
	f.StringArrayVar(&r.secrets, "secret", nil, "keep a variable's value outside, and add it for its hosts: `ENV=HOST[,HOST]`")
	f.StringVar(&r.mode, "mode", "", "`MODE` for what no rule allows: enforce (the default), ask or audit")
	f.BoolVar(&r.offline, "offline", false, "allow nothing, whatever the rules say")
	f.BoolVar(&r.allowDefaults, "allow-defaults", false, "the same as --allow broad")
	f.BoolVar(&r.unrestricted, "unrestricted", false, "the same as --allow '*'")
	for _, name := range []string{"allow", "deny", "without", "read-only", "writable"} {
		_ = cmd.RegisterFlagCompletionFunc(name, r.completeSets) // fails only for an unknown flag
	}
	_ = cmd.RegisterFlagCompletionFunc("mode", cobra.FixedCompletions([]string{"enforce", "ask", "audit"}, cobra.ShellCompDirectiveNoFileComp))
	return r
}

// addGrantFlags gives a command only --allow-private, --writable and --host-port.
func addGrantFlags(cmd *cobra.Command) *ruleFlags {
	r := new(ruleFlags)
	f := cmd.Flags()
	f.StringArrayVar(&r.allowPrivate, "allow-private", nil, "allow `HOST[:PORTS]`, even if it resolves to a private address")
	f.StringArrayVar(&r.writable, "writable", nil, "lift the read-only mark that a set gave to `HOSTS`")
	f.StringArrayVar(&r.ports, "host-port", nil, "put the node's localhost port on the sandbox's localhost: `[INSIDE:]PORT`")
	return r
}

func (r *ruleFlags) addConfigFlag(cmd *cobra.Command) {
	cmd.Flags().Var(&r.configFile, "config", "read the node's sets, default rules and upstreams from `FILE`")
}

// A fileFlag names one file. A second would silently replace the first, and its denies with it.
type fileFlag string

func (f *fileFlag) String() string { return string(*f) }
func (f *fileFlag) Type() string   { return "string" }

func (f *fileFlag) Set(name string) error {
	switch {
	case name == "":
		return errors.New("the file name is empty")
	case *f != "":
		return errors.New("it takes one file, and was given two")
	}
	*f = fileFlag(name)
	return nil
}

// loadLayers reads the config and the sandbox's layer, and prints the notes of a translated policy.
func (a *app) loadLayers(r *ruleFlags) (policy.Layers, error) {
	config, err := loadConfig(string(r.configFile))
	if err != nil {
		return policy.Layers{}, err
	}
	spec, err := a.loadSpec(r)
	return policy.Layers{Node: config, Sandbox: spec, Offline: r.offline}, err
}

// loadSpec returns --policy and the other flags as one layer. It leaves out --config and --offline.
func (a *app) loadSpec(r *ruleFlags) (policy.Spec, error) {
	var file policy.Spec
	if r.policyFile != "" {
		data, err := readPolicyFile(string(r.policyFile))
		if err != nil {
			return policy.Spec{}, err
		}
		if file, err = a.parseSpec(string(r.policyFile), data); err != nil {
			return policy.Spec{}, err
		}
	}
	flags, err := r.flagSpec()
	if flags.IsZero() { // a large file is not copied for nothing
		return file, err
	}
	return file.Plus(flags), err
}

// parseSpec reads a policy in any format, and prints where its translation differs.
func (a *app) parseSpec(file string, data []byte) (policy.Spec, error) {
	spec, err := dialect.Parse(file, data)
	if err != nil && dialect.IsConfig(data) {
		return spec, withHint(err, "the file has the keys of a node's config, which goes in --config")
	}
	for _, note := range spec.Notes {
		a.notef("%s", note)
	}
	return spec, err
}

// loadConfig reads a node's config. With no file name it returns the zero Config.
func loadConfig(file string) (policy.Config, error) {
	if file == "" {
		return policy.Config{}, nil
	}
	data, err := readPolicyFile(file)
	if err != nil {
		return policy.Config{}, err
	}
	config, err := dialect.ParseConfig(file, data)
	for i, roots := range config.UpstreamCA {
		// Not the working directory, where a sandboxed program may have put roots of its own.
		if !filepath.IsAbs(roots) {
			config.UpstreamCA[i] = filepath.Join(filepath.Dir(file), roots)
		}
	}
	return config, err
}

// readPolicyFile reads at most one byte past the limit, which is enough for the parser to refuse it.
func readPolicyFile(name string) ([]byte, error) {
	var data []byte
	file, err := os.Open(name)
	if err == nil {
		defer func() { _ = file.Close() }()
		data, err = io.ReadAll(io.LimitReader(file, policy.MaxFileSize+1))
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, policy.Place{File: name}.Wrap(e.Err)
	}
	return data, err
}

// flagSpec returns the rules that the flags themselves give.
func (r *ruleFlags) flagSpec() (policy.Spec, error) {
	var p flagParser
	s := policy.Spec{Mode: policy.Mode(strings.ToLower(strings.TrimSpace(r.mode)))}
	s.Without = p.entries("--without", r.without)
	for _, rule := range splitLists(r.allow) {
		if taken, ok := strings.CutPrefix(strings.TrimSpace(rule), "!"); ok {
			s.Without = append(s.Without, p.entry("--allow", taken))
		} else {
			s.Allow = append(s.Allow, p.entry("--allow", rule))
		}
	}
	for _, e := range p.entries("--allow-private", r.allowPrivate) {
		e.Options.Private = true
		s.Allow = append(s.Allow, e)
	}
	if r.allowDefaults {
		s.Allow = append(s.Allow, p.entry("--allow-defaults", "broad"))
	}
	if r.unrestricted {
		s.Allow = append(s.Allow, p.entry("--unrestricted", "*"))
	}
	s.Deny = p.entries("--deny", r.deny)
	s.ReadOnly = p.entries("--read-only", r.readOnly)
	s.Writable = p.entries("--writable", r.writable)
	s.Secrets, s.HostPorts = p.secrets(r.secrets), p.hostPorts(r.ports)
	return s, cmp.Or(p.err, s.Validate())
}

// A flagParser keeps the first error, with the flag that it came from.
type flagParser struct{ err error }

func (p *flagParser) note(flag string, err error) {
	if p.err == nil && err != nil {
		p.err = policy.Place{File: flag}.Wrap(err)
	}
}

func splitLists(lists []string) []string {
	var rules []string
	for _, list := range lists {
		rules = append(rules, policy.SplitList(list)...)
	}
	return rules
}

func (p *flagParser) entry(flag, rule string) policy.Entry {
	e, err := policy.ParseEntry(rule)
	p.note(flag, err)
	e.Place.File = flag
	return e
}

func (p *flagParser) entries(flag string, lists []string) []policy.Entry {
	var entries []policy.Entry
	for _, rule := range splitLists(lists) {
		entries = append(entries, p.entry(flag, rule))
	}
	return entries
}

func (p *flagParser) secrets(values []string) []policy.Secret {
	var secrets []policy.Secret
	for _, value := range values {
		env, hosts, ok := strings.Cut(value, "=")
		if !ok {
			// The text may be the secret's value, so it is not repeated.
			p.note("--secret", &policy.Error{Message: "a secret needs a variable and its hosts", Hint: "write --secret OPENAI_API_KEY=api.openai.com"})
		}
		secret, err := policy.NewSecret(env, strings.Split(hosts, ","), "")
		p.note("--secret", err)
		secret.Place.File = "--secret"
		secrets = append(secrets, secret)
	}
	return secrets
}

func (p *flagParser) hostPorts(lists []string) []policy.HostPort {
	var ports []policy.HostPort
	for _, list := range lists {
		for text := range strings.SplitSeq(list, ",") {
			port, err := policy.ParseHostPort(text)
			p.note("--host-port", err)
			ports = append(ports, port)
		}
	}
	return ports
}
