package api

import (
	"context"
	"net/http"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
)

type (
	layerReply = tagged[client.Layer]
	setReply   = tagged[client.Set]

	// A put is a change to one record, with a body.
	put[T any] struct {
		Write
		Body T
	}
	defaultsInput struct {
		Conditional
		Body client.Given
	}
)

func layerReplied(l client.Layer, err error) (*layerReply, error) {
	return &layerReply{ETag: client.ETag(l.Revision), Body: l}, err
}

func setReplied(s client.Set, err error) (*setReply, error) {
	return &setReply{ETag: client.ETag(s.Revision), Body: s}, err
}

func (a *routes) nodeRoutes() {
	handle(a, route{id: "getNode", pattern: "GET /v1/node", scope: client.ScopeRead, summary: "Describe the node"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[client.NodeInfo], error) {
			return replied(a.node.Info(c))
		})
	handle(a, route{id: "getCA", pattern: "GET /v1/ca", scope: client.ScopeRead, summary: "Get the certificate that sandboxes must trust"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[client.CA], error) {
			return replied(a.node.CA(c))
		})
	handle(a, route{id: "getOpenAPI", pattern: "GET /v1/openapi.json", scope: client.ScopeRead, summary: "Get this document"},
		func(context.Context, node.Caller, *struct{}) (*reply[any], error) {
			return replied[any](a.huma.OpenAPI(), nil)
		})
	handle(a, route{id: "getConfig", pattern: "GET /v1/config", scope: client.ScopeRead, summary: "Get the sets, default rules and floor in force, as a config file"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[any], error) {
			return replied[any](a.node.Config(c))
		})
	handle(a, route{id: "getNetworkDefaults", pattern: "GET /v1/network/defaults", scope: client.ScopeRead, summary: "Get the set broad, in loam's format"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[client.EgressDefaults], error) {
			return replied(a.node.EgressDefaults(c))
		})
	handle(a, route{id: "getDefaults", pattern: "GET /v1/defaults", scope: client.ScopeAdmin, summary: "Get the stored rules that every sandbox inherits"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*layerReply, error) {
			return layerReplied(a.node.Defaults(c))
		})
	handle(a, route{id: "setDefaults", pattern: "PUT /v1/defaults", scope: client.ScopeAdmin, rules: true, summary: "Replace the stored rules that every sandbox inherits"},
		func(ctx context.Context, c node.Caller, in *defaultsInput) (*layerReply, error) {
			return layerReplied(a.node.SetDefaults(ctx, c, in.match(), in.Body))
		})
}

func (a *routes) projectRoutes() {
	handle(a, route{id: "listProjects", pattern: "GET /v1/projects", scope: client.ScopeAdmin, summary: "List projects"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[client.ProjectList], error) {
			list, err := a.node.Projects(c)
			return replied(client.ProjectList{Projects: list}, err)
		})
	handle(a, route{id: "getProject", pattern: "GET /v1/projects/{name}", scope: client.ScopeAdmin, summary: "Get a project"},
		func(_ context.Context, c node.Caller, in *Named) (*layerReply, error) {
			return layerReplied(a.node.Project(c, in.Name))
		})
	handle(a, route{id: "setProject", pattern: "PUT /v1/projects/{name}", scope: client.ScopeAdmin, rules: true, summary: "Make a project, or replace its rules"},
		func(ctx context.Context, c node.Caller, in *put[client.Given]) (*layerReply, error) {
			return layerReplied(a.node.SetProject(ctx, c, in.Name, in.match(), in.Body))
		})
	handle(a, route{id: "mergeProjectRules", pattern: "POST /v1/projects/{name}/network", scope: client.ScopeAdmin, rules: true, summary: "Merge rules into a project's"},
		func(ctx context.Context, c node.Caller, in *put[client.Rules]) (*layerReply, error) {
			return layerReplied(a.node.MergeProject(ctx, c, in.Name, in.match(), in.Body))
		})
	handle(a, route{id: "revokeProjectRules", pattern: "POST /v1/projects/{name}/network/revoke", scope: client.ScopeAdmin, rules: true, summary: "Take rules back from a project"},
		func(ctx context.Context, c node.Caller, in *put[client.Rules]) (*layerReply, error) {
			return layerReplied(a.node.RevokeProject(ctx, c, in.Name, in.match(), in.Body))
		})
	handle(a, route{id: "removeProject", pattern: "DELETE /v1/projects/{name}", scope: client.ScopeAdmin, summary: "Remove a project that has no sandbox or token"},
		func(ctx context.Context, c node.Caller, in *Write) (*struct{}, error) {
			return nil, a.node.RemoveProject(ctx, c, in.Name, in.match())
		})
}

func (a *routes) setRoutes() {
	handle(a, route{id: "listSets", pattern: "GET /v1/sets", scope: client.ScopeAdmin, summary: "List rule sets"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[client.SetList], error) {
			list, err := a.node.Sets(c)
			return replied(client.SetList{Sets: list}, err)
		})
	handle(a, route{id: "getSet", pattern: "GET /v1/sets/{name}", scope: client.ScopeAdmin, summary: "Get a rule set"},
		func(_ context.Context, c node.Caller, in *Named) (*setReply, error) {
			return setReplied(a.node.Set(c, in.Name))
		})
	handle(a, route{id: "putSet", pattern: "PUT /v1/sets/{name}", scope: client.ScopeAdmin, rules: true, summary: "Make or replace a rule set"},
		func(ctx context.Context, c node.Caller, in *put[client.SetRequest]) (*setReply, error) {
			return setReplied(a.node.PutSet(ctx, c, in.Name, in.match(), in.Body.Rules))
		})
	handle(a, route{id: "removeSet", pattern: "DELETE /v1/sets/{name}", scope: client.ScopeAdmin, summary: "Remove a stored set, which restores the one that it replaced"},
		func(ctx context.Context, c node.Caller, in *Write) (*struct{}, error) {
			return nil, a.node.RemoveSet(ctx, c, in.Name, in.match())
		})
}

func (a *routes) credentialRoutes() {
	handle(a, route{id: "listSecrets", pattern: "GET /v1/secrets", scope: client.ScopeAdmin, summary: "List secrets, without their values"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[client.SecretList], error) {
			list, err := a.node.Secrets(c)
			return replied(client.SecretList{Secrets: list}, err)
		})
	handle(a, route{id: "setSecret", pattern: "PUT /v1/secrets/{name}", scope: client.ScopeAdmin, summary: "Store or rotate a secret"},
		func(ctx context.Context, c node.Caller, in *put[client.SecretRequest]) (*tagged[client.Secret], error) {
			secret, err := a.node.SetSecret(ctx, c, in.Name, in.match(), in.Body.Value)
			return &tagged[client.Secret]{ETag: client.ETag(secret.Revision), Body: secret}, err
		})
	handle(a, route{id: "removeSecret", pattern: "DELETE /v1/secrets/{name}", scope: client.ScopeAdmin, summary: "Remove a secret that no rule names"},
		func(ctx context.Context, c node.Caller, in *Write) (*struct{}, error) {
			return nil, a.node.RemoveSecret(ctx, c, in.Name, in.match())
		})
	handle(a, route{id: "listTokens", pattern: "GET /v1/tokens", scope: client.ScopeAdmin, summary: "List tokens, without their credentials"},
		func(_ context.Context, c node.Caller, _ *struct{}) (*reply[client.TokenList], error) {
			list, err := a.node.Tokens(c)
			return replied(client.TokenList{Tokens: list}, err)
		})
	handle(a, route{id: "createToken", pattern: "POST /v1/tokens", scope: client.ScopeAdmin, status: http.StatusCreated, summary: "Make a token"},
		func(ctx context.Context, c node.Caller, in *struct{ Body client.TokenRequest }) (*reply[client.Token], error) {
			return replied(a.node.CreateToken(ctx, c, in.Body))
		})
	handle(a, route{id: "removeToken", pattern: "DELETE /v1/tokens/{name}", scope: client.ScopeAdmin, summary: "Revoke a token, by its ID"},
		func(ctx context.Context, c node.Caller, in *Write) (*struct{}, error) {
			return nil, a.node.RemoveToken(ctx, c, in.Name, in.match())
		})
}
