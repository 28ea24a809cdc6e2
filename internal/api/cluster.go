package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
)

// maxNodeList keeps a header that lists nodes within what HTTP clients take.
const maxNodeList = 2 << 10

// A Cluster answers for all its nodes.
type Cluster interface {
	Nodes(context.Context, node.Caller) ([]client.Member, error)
	RemoveNode(ctx context.Context, c node.Caller, name string) error
	Sandboxes(context.Context, node.Caller, client.Filter) (client.SandboxList, error)
	Events(context.Context, node.Caller, client.EventQuery) (client.EventPage, error)
	Follow(ctx context.Context, c node.Caller, q client.EventQuery, deliver func(client.EventPage) error) error
	// Wrap stands between authentication and the routes. See CallerFrom.
	Wrap(routes http.Handler) http.Handler
}

// alone is the Cluster of a single node.
type alone struct{ node *node.Node }

func (a alone) Wrap(routes http.Handler) http.Handler { return routes }

func (a alone) Nodes(_ context.Context, c node.Caller) ([]client.Member, error) {
	info, err := a.node.Info(c)
	return []client.Member{{Name: info.Name, State: client.MemberUp, Sandboxes: info.Sandboxes, Revision: a.node.SharedRevision()}}, err
}

func (a alone) RemoveNode(context.Context, node.Caller, string) error {
	return &client.Error{Code: client.CodeNotFound, Message: "this node is in no cluster"}
}

func (a alone) Sandboxes(_ context.Context, c node.Caller, filter client.Filter) (client.SandboxList, error) {
	if err := a.check(filter.Node); err != nil {
		return client.SandboxList{}, err
	}
	list, err := a.node.Sandboxes(c, filter)
	return client.SandboxList{Sandboxes: list}, err
}

func (a alone) Events(_ context.Context, c node.Caller, q client.EventQuery) (client.EventPage, error) {
	if err := a.check(q.Node); err != nil {
		return client.EventPage{}, err
	}
	return a.node.Events(c, q)
}

func (a alone) Follow(ctx context.Context, c node.Caller, q client.EventQuery, deliver func(client.EventPage) error) error {
	if err := a.check(q.Node); err != nil {
		return err
	}
	return a.node.Follow(ctx, c, q, deliver)
}

func (a alone) check(name string) error {
	if name != "" && !strings.EqualFold(name, a.node.Name()) {
		return NoSuchNode(name)
	}
	return nil
}

// NoSuchNode returns the error for a name that no node has.
func NoSuchNode(name string) error {
	return &client.Error{Code: client.CodeNotFound, Message: fmt.Sprintf("there is no node named %.140q", name), Hint: "postern nodes lists them"}
}

// NodeList returns the value of a header that lists nodes.
func NodeList(names []string) string {
	size := 0
	for i, name := range names {
		if size += len(name + ", "); size > maxNodeList {
			return fmt.Sprintf("%s, +%d", strings.Join(names[:i], ", "), len(names)-i)
		}
	}
	return strings.Join(names, ", ")
}

// SetUnanswered lists in a reply's header the nodes that did not answer, if there are any.
func SetUnanswered(h http.Header, names []string) {
	if len(names) > 0 {
		h.Set(client.HeaderUnanswered, NodeList(names))
	}
}

func (a *routes) clusterRoutes() {
	handle(a, route{id: "listNodes", pattern: "GET /v1/nodes", scope: client.ScopeAdmin, summary: "List the nodes of the cluster"},
		func(ctx context.Context, c node.Caller, _ *struct{}) (*reply[client.MemberList], error) {
			list, err := a.cluster.Nodes(ctx, c)
			return replied(client.MemberList{Nodes: list}, err)
		})
	handle(a, route{id: "removeNode", pattern: "DELETE /v1/nodes/{name}", scope: client.ScopeAdmin, summary: "Forget a node that is gone for good"},
		func(ctx context.Context, c node.Caller, in *Named) (*struct{}, error) {
			return nil, a.cluster.RemoveNode(ctx, c, in.Name)
		})
	handle(a, route{id: "exportRecords", pattern: "GET /v1/export", scope: client.ScopeAdmin, summary: "Export the shared records, with secrets and the CA encrypted"},
		func(ctx context.Context, c node.Caller, _ *struct{}) (*reply[client.Export], error) {
			return replied(a.node.Export(ctx, c))
		})
	handle(a, route{id: "importRecords", pattern: "POST /v1/import", scope: client.ScopeAdmin, limit: client.MaxExport + maxBody, summary: "Add an export's records"},
		func(ctx context.Context, c node.Caller, in *struct{ Body client.ImportRequest }) (*reply[client.Imported], error) {
			return replied(a.node.Import(ctx, c, in.Body))
		})
}
