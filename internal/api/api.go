// Package api serves a node over HTTP. It authenticates and translates; what a caller may do is
// the node's to decide.
package api

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
)

// Limits on a request's body. The larger holds a policy file of 8 MiB, quoted.
const (
	maxBody      = 64 << 10
	maxRulesBody = 10 << 20
)

// Options say what to serve.
type Options struct {
	Node *node.Node
	// Dashboard, unless nil, gets every path that is not the API's, and does its own sign-in.
	Dashboard http.Handler
	// Cluster is nil for a single node.
	Cluster Cluster
}

// routes is the API while it is being put together.
type routes struct {
	node    *node.Node
	cluster Cluster
	mux     *http.ServeMux
	huma    huma.API
}

// NewHandler returns the whole HTTP face of a node.
func NewHandler(opts Options) http.Handler {
	if opts.Cluster == nil {
		opts.Cluster = alone{opts.Node}
	}
	api := authenticated(opts.Node, opts.Cluster.Wrap(newRoutes(opts.Node, opts.Cluster).mux))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path == "/healthz":
			_, _ = w.Write([]byte("ok\n"))
		case path == "/metrics" || strings.HasPrefix(path, "/v1/") || opts.Dashboard == nil:
			api.ServeHTTP(w, r)
		default:
			opts.Dashboard.ServeHTTP(w, r)
		}
	})
}

// OpenAPI returns the document that describes the API.
func OpenAPI() *huma.OpenAPI { return newRoutes(nil, nil).huma.OpenAPI() }

func newRoutes(n *node.Node, cluster Cluster) *routes {
	configureHuma()
	config := huma.DefaultConfig("Postern", "1")
	config.Info.Description = "The API of a Postern node. On the node's Unix socket, its owner needs no token."
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	// No docs page, which would load a CDN, and no $schema links in replies.
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", "", nil
	a := &routes{node: n, cluster: cluster, mux: http.NewServeMux()}
	a.huma = humago.New(a.mux, config)
	a.sandboxRoutes()
	a.portRoutes()
	a.eventRoutes()
	a.nodeRoutes()
	a.projectRoutes()
	a.setRoutes()
	a.credentialRoutes()
	a.clusterRoutes()
	a.mux.HandleFunc("POST /v1/sandboxes/{name}/attach", a.attach)
	a.mux.Handle("GET /metrics", a.metrics())
	a.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		WriteError(w, &client.Error{Code: client.CodeNotFound, Message: "the API has no such route for " + r.Method})
	})
	return a
}

// A route is one operation of the API.
type route struct {
	id, pattern, summary string
	scope                client.Scope
	status               int
	// rules marks a body that may hold a policy.
	rules bool
	// limit, unless 0, is that of a body which may hold more.
	limit int64
}

// handle registers a route. A caller without its scope is turned away before the body is read.
func handle[In, Out any](a *routes, r route, do func(context.Context, node.Caller, *In) (*Out, error)) {
	method, path, _ := strings.Cut(r.pattern, " ")
	op := huma.Operation{
		OperationID: r.id, Method: method, Path: path, Summary: r.summary, DefaultStatus: r.status,
		Security: []map[string][]string{{"token": {string(r.scope)}}}, MaxBodyBytes: max(maxBody, r.limit), BodyReadTimeout: bodyTimeout,
		Middlewares: huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) {
			request, w := humago.Unwrap(ctx)
			if err := CallerFrom(ctx.Context()).Need(r.scope); err != nil {
				WriteError(w, err)
				return
			}
			request.Header.Set("Content-Type", "application/json")                                             // whatever curl -d calls it
			request.Body = io.NopCloser(transform.NewReader(request.Body, unicode.BOMOverride(transform.Nop))) // and however the file was saved
			next(ctx)
		}},
	}
	if r.rules {
		op.MaxBodyBytes = maxRulesBody
	}
	huma.Register(a.huma, op, func(ctx context.Context, in *In) (*Out, error) {
		out, err := do(ctx, CallerFrom(ctx), in)
		if err != nil {
			return nil, failureOf(err)
		}
		return out, nil
	})
}

// A reply is a response with a body.
type reply[T any] struct{ Body T }

func replied[T any](body T, err error) (*reply[T], error) { return &reply[T]{body}, err }

// A tagged is a response with a record.
type tagged[T any] struct {
	ETag string `header:"ETag" doc:"The record's revision, for If-Match."`
	Body T
}

// A Named is a request about one record. It is exported, like the others that requests embed,
// for huma's reflection.
type Named struct {
	Name string `path:"name"`
}

// A Conditional is a write that honours If-Match.
type Conditional struct {
	IfMatch string `header:"If-Match" doc:"Write only if the record has this ETag. The ETag \"0\" means that there is no record."`
}

// A Write is a change to one record.
type Write struct {
	Named
	Conditional
}

func (c Conditional) match() node.Match {
	if c.IfMatch == "" {
		return nil
	}
	return func(revision int64) bool {
		for tag := range strings.SplitSeq(c.IfMatch, ",") {
			// A shell eats the quotes, so they may be left out.
			if tag = strings.Trim(tag, ` "`); tag == "*" && revision != 0 || `"`+tag+`"` == client.ETag(revision) {
				return true
			}
		}
		return false
	}
}
