package inspect

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern-sh/postern/policy"
)

// A Secret is a value that stays outside the sandbox, whose variable Env holds Placeholder instead.
type Secret struct{ Env, Placeholder, Value string }

// String leaves out the value, so that printing a Secret by mistake shows nothing.
func (s Secret) String() string { return "secret " + s.Env }

// NewPlaceholder returns a random stand-in for the variable's value. It needs no escaping in a
// header, a URL or a shell.
func NewPlaceholder(env string) string {
	plain := strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, env)
	return "postern_" + plain + "_" + rand.Text()
}

// value drops the line end that a value read from a file often keeps.
func (s Secret) value() string { return strings.TrimSpace(s.Value) }

// addSecrets puts in the values that this host and path may have, and sets the guard.
func (x *exchange) addSecrets() error {
	a := &x.admission
	if len(a.Secrets) == 0 || !a.Policy.HasSecret(x.host.Name) {
		return nil
	}
	// Any path of the host could give back what another was sent.
	x.guard = newGuard(a.Secrets)
	// The gateway still holds the judged header, which must never see a value.
	x.header = x.header.Clone()
	askUncompressed(x.header)
	if x.tls && x.port == 443 {
		if err := x.addValues(); err != nil {
			return err
		}
	}
	if !x.tab.take(guardCost + weight(x.header) + len(x.query)) {
		return errOverBudget
	}
	return nil
}

func (x *exchange) addValues() error {
	a := &x.admission
	for _, rule := range a.Policy.SecretsFor(x.host.Name, x.path) {
		if i := slices.IndexFunc(a.Secrets, func(s Secret) bool { return s.Env == rule.Env }); i >= 0 {
			if err := x.addSecret(rule, a.Secrets[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *exchange) addSecret(rule policy.Secret, s Secret) error {
	value := s.value()
	if !httpguts.ValidHeaderFieldValue(value) {
		return fmt.Errorf("the secret %s holds a line break or control character, and cannot be sent", s.Env)
	}
	if rule.Header != "" {
		x.header.Set(rule.HeaderFor(value))
		return nil
	}
	if s.Placeholder == "" {
		return nil
	}
	for name, values := range x.header {
		for i, v := range values {
			if name == "Authorization" {
				v = replaceInBasic(v, s.Placeholder, value)
			}
			values[i] = strings.ReplaceAll(v, s.Placeholder, value)
		}
	}
	x.query = strings.ReplaceAll(x.query, s.Placeholder, url.QueryEscape(value))
	return nil
}

func replaceInBasic(authorization, placeholder, value string) string {
	scheme, encoded, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return authorization
	}
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err != nil || !strings.Contains(string(decoded), placeholder) {
		return authorization
	}
	credentials := strings.ReplaceAll(string(decoded), placeholder, value)
	return scheme + " " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

// askUncompressed withdraws every offer of compression, which would hide a value from the guard.
func askUncompressed(h http.Header) {
	h["Accept-Encoding"] = []string{"identity"}
	delete(h, "Sec-Websocket-Extensions")
	for _, name := range [...]string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if _, ok := h[name]; ok {
			h[name] = []string{"identity"}
		}
	}
}
