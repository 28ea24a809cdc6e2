package node

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// KeySize is the length of the key that encrypts secrets and the CA, for AES-256-GCM.
const KeySize = 32

// maxSecret is more than servers take in a header, which is where a value goes.
const maxSecret = 16 << 10

// ErrWrongKey means that the store's records were encrypted with another key.
var ErrWrongKey = errors.New("the key does not open the store's secrets")

// ParseKey reads a key of 64 hex digits.
func ParseKey(text string) (key [KeySize]byte, err error) {
	raw, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(raw) != len(key) {
		return key, fmt.Errorf("a key has %d hex digits", 2*len(key))
	}
	return [KeySize]byte(raw), nil
}

// A sealed is a record that is stored encrypted.
type sealed struct {
	Sealed  []byte    `json:"sealed"`
	Updated time.Time `json:"updated"`

	plain string
}

func (n *Node) cipher() cipher.AEAD {
	// Neither call can fail with a key of this size.
	block, _ := aes.NewCipher(n.opts.Key[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// seal binds the value to its key, so that whoever can write the store cannot swap two secrets.
func (n *Node) seal(key, value string) sealed {
	return sealed{Sealed: n.cipher().Seal(nil, nil, []byte(value), []byte(key)), Updated: time.Now().UTC()}
}

func (n *Node) unseal(key string, s *sealed) error {
	plain, err := n.cipher().Open(nil, nil, s.Sealed, []byte(key))
	if err != nil {
		return ErrWrongKey
	}
	s.plain = string(plain)
	return nil
}

func (n *Node) secretValue(sh *shared, env string) (string, error) {
	if secret, ok := sh.secrets[env]; ok {
		return secret.value.plain, nil
	}
	if !n.opts.Lone {
		return "", hinted(fail(client.CodeInvalid, "the node has no secret named %s", env), "store it with postern secret set %s", env)
	}
	if value := n.opts.Getenv(env); value != "" {
		return value, nil
	}
	return "", hinted(fail(client.CodeInvalid, "the secret %s is not set", env), "export %s before postern run", env)
}

// Secrets lists the stored secrets, without their values.
func (n *Node) Secrets(c Caller) ([]client.Secret, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return nil, err
	}
	sh, list := n.shared.Load(), []client.Secret{}
	for _, name := range slices.Sorted(maps.Keys(sh.secrets)) {
		list = append(list, sh.secret(name))
	}
	return list, nil
}

func (sh *shared) secret(name string) client.Secret {
	return client.Secret{Name: name, Updated: sh.secrets[name].value.Updated, Revision: sh.secrets[name].revision}
}

// SetSecret stores a secret, or rotates it under the sandboxes that use it.
func (n *Node) SetSecret(ctx context.Context, c Caller, name string, match Match, value string) (client.Secret, error) {
	sh, err := n.changeShared(ctx, c, secretPrefix+name, match, func(*shared) (any, error) {
		return n.seal(secretPrefix+name, value), checkSecret(name, value)
	})
	if err != nil {
		return client.Secret{}, err
	}
	return sh.secret(name), nil
}

// checkSecret never quotes the name, which may be a value typed in the wrong place.
func checkSecret(name, value string) error {
	odd := strings.ContainsFunc(strings.ToLower(name), func(r rune) bool { return !isLowerOrDigit(r) && r != '_' })
	switch {
	case name == "" || len(name) > maxName || odd || name[0] <= '9':
		return fail(client.CodeInvalid, "a secret's name is that of a variable, such as OPENAI_API_KEY")
	case value == "" || len(value) > maxSecret:
		return fail(client.CodeInvalid, "a secret's value has from 1 to %d bytes", maxSecret)
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return fail(client.CodeInvalid, "the value has a line break or another control character, which no header can carry")
	}
	return nil
}

// RemoveSecret removes a secret that no project or sandbox names.
func (n *Node) RemoveSecret(ctx context.Context, c Caller, name string, match Match) error {
	return n.removeShared(ctx, c, "secret", secretPrefix, name, match, func(sh *shared) string {
		return n.userOf(sh, func(spec policy.Spec) bool {
			return slices.ContainsFunc(spec.Secrets, func(s policy.Secret) bool { return s.Env == name })
		})
	})
}
