package api

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
)

type (
	sandboxReply = tagged[client.Sandbox]

	listReply struct {
		Unanswered string `header:"Postern-Unanswered" doc:"The nodes of a cluster whose part is missing."`
		Body       client.SandboxList
	}
	createInput struct {
		Body    client.CreateRequest
		RawBody []byte
	}
	forkInput struct {
		Write
		Body    client.ForkRequest
		RawBody []byte
	}
	drainInput struct {
		Named
		Seconds int `query:"seconds" minimum:"1" maximum:"120" default:"10" doc:"The longest to wait."`
	}
	drainReply  struct{ Body client.Drained }
	updateInput struct {
		Write
		Body    client.UpdateRequest
		RawBody []byte
	}
)

func sandboxReplied(s client.Sandbox, err error) (*sandboxReply, error) {
	return &sandboxReply{ETag: client.ETag(s.Revision), Body: s}, err
}

func (a *routes) sandboxRoutes() {
	handle(a, route{id: "listSandboxes", pattern: "GET /v1/sandboxes", scope: client.ScopeRead, summary: "List sandboxes"},
		func(ctx context.Context, c node.Caller, in *client.Filter) (*listReply, error) {
			list, err := a.cluster.Sandboxes(ctx, c, *in)
			return &listReply{Unanswered: NodeList(list.Unanswered), Body: list}, err
		})
	handle(a, route{id: "getSandbox", pattern: "GET /v1/sandboxes/{name}", scope: client.ScopeRead, summary: "Get a sandbox, with its rules as given and as in effect"},
		func(_ context.Context, c node.Caller, in *Named) (*sandboxReply, error) {
			return sandboxReplied(a.node.Sandbox(c, in.Name))
		})
	handle(a, route{id: "removeSandbox", pattern: "DELETE /v1/sandboxes/{name}", scope: client.ScopeOperate, summary: "Remove a sandbox"},
		func(ctx context.Context, c node.Caller, in *Write) (*struct{}, error) {
			return nil, a.node.Remove(ctx, c, in.Name, in.match())
		})
	handle(a, route{id: "drainSandbox", pattern: "POST /v1/sandboxes/{name}/drain", scope: client.ScopeOperate, summary: "Wait until what a sandbox has sent is on its way"},
		func(ctx context.Context, c node.Caller, in *drainInput) (*drainReply, error) {
			drained, err := a.node.Drain(ctx, c, in.Name, time.Duration(in.Seconds)*time.Second)
			return &drainReply{drained}, err
		})
	handle(a, route{id: "mergeRules", pattern: "POST /v1/sandboxes/{name}/network", scope: client.ScopeOperate, rules: true, summary: "Merge rules into a sandbox's own"},
		func(ctx context.Context, c node.Caller, in *put[client.Rules]) (*sandboxReply, error) {
			return sandboxReplied(a.node.Merge(ctx, c, in.Name, in.match(), in.Body))
		})
	handle(a, route{id: "revokeRules", pattern: "POST /v1/sandboxes/{name}/network/revoke", scope: client.ScopeOperate, rules: true, summary: "Take rules back from a sandbox"},
		func(ctx context.Context, c node.Caller, in *put[client.Rules]) (*sandboxReply, error) {
			return sandboxReplied(a.node.Revoke(ctx, c, in.Name, in.match(), in.Body))
		})
	a.givenRoutes()
}

// givenRoutes are those that take another platform's request body as it is.
func (a *routes) givenRoutes() {
	handle(a, route{id: "createSandbox", pattern: "POST /v1/sandboxes", scope: client.ScopeOperate, status: http.StatusCreated, rules: true, summary: "Create a sandbox"},
		func(ctx context.Context, c node.Caller, in *createInput) (*sandboxReply, error) {
			if err := a.checkKeys(in.Body, in.Body.Given, in.RawBody); err != nil {
				return nil, err
			}
			return sandboxReplied(a.node.Create(ctx, c, in.Body))
		})
	handle(a, route{id: "forkSandbox", pattern: "POST /v1/sandboxes/{name}/fork", scope: client.ScopeOperate, status: http.StatusCreated, rules: true, summary: "Create a sandbox like another"},
		func(ctx context.Context, c node.Caller, in *forkInput) (*sandboxReply, error) {
			if err := a.checkKeys(in.Body, in.Body.Given, in.RawBody); err != nil {
				return nil, err
			}
			return sandboxReplied(a.node.Fork(ctx, c, in.Name, in.match(), in.Body))
		})
	handle(a, route{id: "updateSandbox", pattern: "PATCH /v1/sandboxes/{name}", scope: client.ScopeOperate, rules: true, summary: "Replace a sandbox's own rules"},
		func(ctx context.Context, c node.Caller, in *updateInput) (*sandboxReply, error) {
			if err := a.checkKeys(in.Body, in.Body.Given, in.RawBody); err != nil {
				return nil, err
			}
			return sandboxReplied(a.node.Update(ctx, c, in.Name, in.match(), in.Body))
		})
	paths := a.huma.OpenAPI().Paths
	for _, op := range []*huma.Operation{paths["/v1/sandboxes"].Post, paths["/v1/sandboxes/{name}/fork"].Post, paths["/v1/sandboxes/{name}"].Patch} {
		delete(op.RequestBody.Content, "application/octet-stream") // huma's reading of RawBody
	}
	for _, request := range []any{client.CreateRequest{}, client.ForkRequest{}, client.UpdateRequest{}} {
		a.schemaOf(request).AdditionalProperties = nil // checkKeys decides
	}
}

func (a *routes) schemaOf(value any) *huma.Schema {
	return a.huma.OpenAPI().Components.Schemas.Map()[reflect.TypeOf(value).Name()]
}

// checkKeys refuses a key that the request does not have, since a misspelt one would be lost
// silently. Beside another platform's rules, such keys are that platform's, and are ignored.
func (a *routes) checkKeys(request any, given client.Given, body []byte) error {
	var keys map[string]json.RawMessage
	if err := json.Unmarshal(body, &keys); err != nil {
		return err
	}
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool { return a.schemaOf(request).Properties[key] != nil })
	if len(keys) == 0 || node.Foreign(given) {
		return nil
	}
	return &client.Error{
		Code:    client.CodeInvalid,
		Message: fmt.Sprintf("%.80q is not a key of this request", slices.Min(slices.Collect(maps.Keys(keys)))),
		Hint:    `rules go under network, as in {"network": {"allow": ["pypi"]}}`,
	}
}
