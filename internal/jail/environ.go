package jail

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/postern-sh/postern/internal/link"
)

// shortSecret is the length below which a secret may turn up in other text by chance.
const shortSecret = 8

// An Environment says how a command's variables differ from Postern's.
type Environment struct {
	// Set holds NAME=VALUE entries to add or replace.
	Set []string
	// Placeholders maps the value of each secret to what stands for it.
	Placeholders map[string]string
	// Proxy points the proxy variables at the gateway.
	Proxy bool
}

// Apply returns the command's variables, given Postern's.
func (e Environment) Apply(environ []string) []string {
	var env []string
	for _, entry := range environ {
		if name, value, ok := strings.Cut(entry, "="); ok && !withheld(name) {
			env = append(env, name+"="+e.Conceal(value))
		}
	}
	if e.Proxy {
		env = overlay(env, proxyVariables())
	}
	return overlay(env, e.Set)
}

// Conceal puts placeholders where text holds the values of secrets.
func (e Environment) Conceal(text string) string {
	if placeholder, ok := e.Placeholders[text]; ok {
		return placeholder
	}
	for value, placeholder := range e.Placeholders {
		if len(value) >= shortSecret {
			text = strings.ReplaceAll(text, value, placeholder)
		}
	}
	return text
}

// withheld reports whether a variable is Postern's own, or names a proxy. The sandbox cannot reach
// the host's proxy, and its URL may hold a password.
func withheld(name string) bool {
	switch strings.TrimPrefix(strings.ToLower(name), "npm_config_") {
	case "http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy", "grpc_proxy":
		return true
	case "proxy", "noproxy":
		return strings.HasPrefix(strings.ToLower(name), "npm_config_")
	}
	return name == "POSTERN_TOKEN" || name == "POSTERN_NODE" || name == "POSTERN_CLUSTER_KEY" || name == "POSTERN_STORE_PASSWORD"
}

func proxyVariables() []string {
	proxy := "http://" + netip.AddrPortFrom(link.GatewayAddr, link.ProxyPort).String()
	const direct = "localhost,127.0.0.1,::1"
	return []string{
		"HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "NO_PROXY=" + direct,
		"http_proxy=" + proxy, "https_proxy=" + proxy, "no_proxy=" + direct,
	}
}

// overlay sets entries in env, which it may alter.
func overlay(env, entries []string) []string {
	for _, entry := range entries {
		prefix := entry[:strings.IndexByte(entry, '=')+1]
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, prefix) }), entry)
	}
	return env
}

func lookupEnv(env []string, name string) (string, bool) {
	for _, entry := range env {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}
