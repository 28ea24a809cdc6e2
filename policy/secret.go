package policy

import (
	"fmt"
	"slices"
	"strings"
)

// A Secret says where a variable's value may be sent. It never holds the value.
type Secret struct {
	Env   string       `json:"env" yaml:"env"`
	Hosts []SecretHost `json:"hosts" yaml:"hosts,flow"`
	// Header, as in "Authorization: Bearer {}", is set in place of replacing a placeholder.
	Header string `json:"header,omitempty" yaml:"header,omitempty"`
	Place  Place  `json:"-" yaml:"-"`
}

// A SecretHost is a name or a wildcard, with an optional path prefix.
type SecretHost struct {
	Target
	prefix Pattern // zero if there is none
}

// NewSecret checks and returns a secret. Each host is NAME[/PATH-PREFIX]; header may be empty.
// People put the value in these fields by mistake, so its errors do not repeat them.
func NewSecret(env string, hosts []string, header string) (Secret, error) {
	const hint = "write the variable's name and its hosts, as in OPENAI_API_KEY=api.openai.com; never the value"
	s := Secret{Env: strings.TrimSpace(env), Header: strings.TrimSpace(header)}
	if s.Env == "" || s.Env[0] <= '9' || strings.Trim(lowerASCII(s.Env), "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return Secret{}, &Error{Message: "a secret's env is not the name of a variable", Hint: hint}
	}
	if len(hosts) == 0 {
		return Secret{}, &Error{Message: "the secret " + s.Env + " has no hosts", Hint: hint}
	}
	for i, text := range hosts {
		host, wrong := parseSecretHost(strings.TrimSpace(text))
		if wrong != "" {
			return Secret{}, &Error{Message: fmt.Sprintf("host %d of the secret %s %s", i+1, s.Env, wrong), Hint: hint}
		}
		s.Hosts = append(s.Hosts, host)
	}
	if s.Header != "" && !validHeader(s.Header) {
		return Secret{}, &Error{Message: "the header of the secret " + s.Env + " is not valid", Hint: `write it as "Authorization: Bearer {}", where {} stands for the value`}
	}
	return s, nil
}

func parseSecretHost(text string) (_ SecretHost, wrong string) {
	if strings.Contains(text, "://") {
		return SecretHost{}, "is a URL, not a host"
	}
	name, path, _ := strings.Cut(text, "/")
	e, err := ParseEntry(name)
	switch {
	case err != nil || !e.named():
		return SecretHost{}, "is not a host name"
	case e.ports != nil && e.ports.String() != "443":
		return SecretHost{}, "has a port, and secrets are sent on port 443 only"
	case e.unreachable() != "":
		return SecretHost{}, "can never be reached"
	}
	host := SecretHost{Target: e.Target}
	if path = strings.TrimRight(strings.TrimSuffix(path, "**"), "/"); path != "" {
		if host.prefix, err = ParsePattern("* /" + path + "/**"); err != nil {
			return SecretHost{}, "has a path prefix that is not valid"
		}
	}
	return host, ""
}

func validHeader(header string) bool {
	name, value, _ := strings.Cut(header, ":")
	framing := []string{"host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer"}
	return isToken(name) && !slices.Contains(framing, lowerASCII(name)) &&
		strings.Count(value, "{}") == 1 && !strings.ContainsFunc(value, isControl)
}

// HeaderFor returns the header that carries value. The name is "" if the secret has no Header.
func (s Secret) HeaderFor(value string) (name, content string) {
	name, form, _ := strings.Cut(s.Header, ":")
	return name, strings.Replace(strings.TrimSpace(form), "{}", value, 1)
}

// String returns the host as a policy writes it.
func (h SecretHost) String() string {
	return h.Target.String() + strings.TrimSuffix(h.prefix.path, "/**")
}

// MarshalText returns the host as a policy writes it.
func (h SecretHost) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// Secrets returns the secrets of all layers, one for each variable. Do not change them.
func (p *Policy) Secrets() []Secret { return p.secrets }

// HasSecret reports whether n is a host of some secret, on any path.
func (p *Policy) HasSecret(n Name) bool { return n != "" && p.nameSlot(n).secretRule() != "" }

// SecretsFor returns the secrets that may be sent to n, in a request for the escaped path.
// A prefix matches whole segments.
func (p *Policy) SecretsFor(n Name, path string) []Secret {
	if !p.HasSecret(n) {
		return nil
	}
	var found []Secret
	for _, s := range p.secrets {
		if slices.ContainsFunc(s.Hosts, func(h SecretHost) bool {
			return h.matches(n) && (h.prefix.path == "" || h.prefix.matches("", path) && !hasDotSegment(path))
		}) {
			found = append(found, s)
		}
	}
	return found
}

// uniteSecrets joins the hosts of secrets that have the same variable.
func uniteSecrets(all []Secret) ([]Secret, error) {
	var united []Secret
	index := map[string]int{}
	for _, s := range all {
		i, seen := index[s.Env]
		switch {
		case !seen:
			index[s.Env] = len(united)
			s.Hosts = slices.Clone(s.Hosts)
			united = append(united, s)
		case united[i].Header != s.Header:
			return nil, s.Place.Wrap(&Error{Message: "the secret " + s.Env + " is given twice, with different headers", Hint: "give it once, with all its hosts"})
		default:
			united[i].Hosts = append(united[i].Hosts, s.Hosts...)
		}
	}
	return united, nil
}
