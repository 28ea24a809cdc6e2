package node

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern-sh/postern/client"
)

// A credential is credentialPrefix, the token's ID, "_" and 130 random bits. The prefix lets secret
// scanners know it, and with that many bits a plain hash is enough.
const (
	credentialPrefix = "postern_"
	tokenIDLength    = 10
)

type token struct {
	client.TokenRequest
	Created time.Time `json:"created"`
	Hash    []byte    `json:"sha256"`

	revoked chan struct{}
}

// Authenticate returns the Caller that a bearer credential stands for.
func (n *Node) Authenticate(credential string) (Caller, error) {
	id, _, _ := strings.Cut(strings.TrimPrefix(credential, credentialPrefix), "_")
	t, hash := n.shared.Load().tokens[id].value, sha256.Sum256([]byte(credential))
	if subtle.ConstantTimeCompare(t.Hash, hash[:]) != 1 {
		return Caller{}, hinted(fail(client.CodeUnauthenticated, "the token is missing, wrong or revoked"),
			"set POSTERN_TOKEN to one from postern token create")
	}
	return Caller{Scope: t.Scope, Project: t.Project, Credential: credential, Revoked: t.revoked}, nil
}

// Tokens lists the tokens, without their credentials.
func (n *Node) Tokens(c Caller) ([]client.Token, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return nil, err
	}
	tokens, list := n.shared.Load().tokens, []client.Token{}
	for _, id := range slices.Sorted(maps.Keys(tokens)) {
		t := tokens[id].value
		list = append(list, client.Token{ID: id, TokenRequest: t.TokenRequest, Created: t.Created})
	}
	return list, nil
}

// CreateToken makes a token. Only its hash is stored.
func (n *Node) CreateToken(ctx context.Context, c Caller, request client.TokenRequest) (client.Token, error) {
	request.Project = fold(request.Project)
	made := client.Token{ID: strings.ToLower(rand.Text()[:tokenIDLength]), TokenRequest: request, Created: time.Now().UTC()}
	made.Token = credentialPrefix + made.ID + "_" + strings.ToLower(rand.Text())
	hash := sha256.Sum256([]byte(made.Token))
	unused := func(revision int64) bool { return revision == 0 }
	_, err := n.changeShared(ctx, c, tokenPrefix+made.ID, unused, func(sh *shared) (any, error) {
		return token{TokenRequest: request, Created: made.Created, Hash: hash[:]}, sh.checkToken(request)
	})
	if err != nil {
		return client.Token{}, err
	}
	return made, nil
}

func (sh *shared) checkToken(request client.TokenRequest) error {
	_, known := sh.projects[request.Project]
	switch {
	case rank(request.Scope) < 0:
		return fail(client.CodeInvalid, "%.140q is not a scope: there are sandbox.read, sandbox.operate and admin", request.Scope)
	case request.Project == "":
		return nil
	case request.Scope == client.ScopeAdmin:
		return fail(client.CodeInvalid, "an admin token can reach the whole node, so it cannot be tied to a project")
	case !known:
		return unknownProject(request.Project)
	}
	return nil
}

// RemoveToken revokes a token.
func (n *Node) RemoveToken(ctx context.Context, c Caller, id string, match Match) error {
	return n.removeShared(ctx, c, "token", tokenPrefix, fold(id), match, func(*shared) string { return "" })
}
