package cluster

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
)

// Wrap implements api.Cluster. It sends a request about a sandbox to the node that has it, and
// holds back the reply to a shared change until the nodes have applied it.
func (c *Cluster) Wrap(routes http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", routes)
	mux.Handle("/v1/sandboxes/{name}", c.forwarding(routes))
	mux.Handle("/v1/sandboxes/{name}/", c.forwarding(routes))
	mux.Handle("/v1/sandboxes/{name}/attach", routes) // descriptors cannot be forwarded
	for _, path := range []string{"defaults", "import", "projects/{name}", "projects/{name}/", "sets/{name}", "secrets/{name}", "tokens", "tokens/{name}"} {
		mux.Handle("/v1/"+path, c.reporting(routes))
	}
	return mux
}

func (c *Cluster) forwarding(routes http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch owner, elsewhere, err := c.locate(r.Context(), r.PathValue("name")); {
		case err != nil:
			api.WriteError(w, err)
		case elsewhere:
			c.forward(w, r, owner)
		default:
			routes.ServeHTTP(w, r)
		}
	}
}

// locate finds the other node that has a sandbox, if one does.
func (c *Cluster) locate(ctx context.Context, name string) (owner member, elsewhere bool, err error) {
	name, malformed := node.CheckName("sandbox", name)
	if here, _ := c.has(ctx, node.Owner(), name); here || malformed != nil {
		return owner, false, nil
	}
	ownerName, err := c.owner(ctx, name)
	if err != nil || ownerName == "" || ownerName == c.name {
		return owner, false, err
	}
	if owner, err = c.member(ownerName); err != nil {
		return owner, false, unavailable("the sandbox %s is on the node %s, which this one does not know yet", name, ownerName)
	}
	return owner, true, nil
}

// forward also carries WebSockets.
func (c *Cluster) forward(w http.ResponseWriter, r *http.Request, owner member) {
	caller := api.CallerFrom(r.Context())
	ctx, cancel := api.WhileAuthorized(r.Context(), caller)
	defer cancel()
	proxy := &httputil.ReverseProxy{
		Transport: c.peers, ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) { address(p.Out, owner, caller) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refusal := unavailable("the sandbox is on the node %s, which did not answer: %v", owner.name, err)
			refusal.Hint = "see postern nodes; if it is gone for good, postern nodes rm " + owner.name
			api.WriteError(w, refusal)
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

func (c *Cluster) reporting(routes http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w = &reporter{ResponseWriter: w, report: func(h http.Header) {
				applied, pending := c.confirm(r.Context(), c.shared, c.node.SharedRevision())
				h.Set(client.HeaderApplied, api.NodeList(applied))
				api.SetUnanswered(h, pending)
			}}
		}
		routes.ServeHTTP(w, r)
	}
}

// A reporter adds to the header of a reply that is a success. The routes always write a status.
type reporter struct {
	http.ResponseWriter
	report func(http.Header)
}

func (r *reporter) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *reporter) WriteHeader(status int) {
	if status < http.StatusMultipleChoices {
		r.report(r.Header())
	}
	r.ResponseWriter.WriteHeader(status)
}

// An awaited is a revision of one of the mirrors.
type awaited struct {
	Prefix   string `json:"prefix"`
	Revision int64  `json:"revision"`
}

// confirm waits for every node to apply a revision. It asks them directly: acknowledgements through
// etcd would cost a write for each node and change.
func (c *Cluster) confirm(ctx context.Context, m *mirror, revision int64) (applied, pending []string) {
	answers := awaitCall.onEach(ctx, c, c.roster.Load().members, node.Owner(), awaited{m.prefix, revision})
	for _, a := range answers {
		if a.err == nil {
			applied = append(applied, a.from.name)
		}
	}
	return applied, unanswered(answers)
}

func (c *Cluster) await(ctx context.Context, _ node.Caller, a awaited) (struct{}, error) {
	if a.Prefix == c.nodes.prefix {
		return struct{}{}, c.nodes.await(ctx, a.Revision)
	}
	return struct{}{}, c.shared.await(ctx, a.Revision)
}

// SandboxNeeding implements node.Cluster. A node that does not answer cannot hold up a removal:
// its sandboxes fail closed instead.
func (c *Cluster) SandboxNeeding(ctx context.Context, key string) string {
	for _, a := range needingCall.onEach(ctx, c, c.roster.Load().members, node.Owner(), key) {
		if a.value != "" {
			return a.value + " on the node " + a.from.name
		}
	}
	return ""
}

func (c *Cluster) needing(_ context.Context, _ node.Caller, key string) (string, error) {
	return c.node.SandboxNeeding(key), nil
}

// Sandboxes implements api.Cluster.
func (c *Cluster) Sandboxes(ctx context.Context, caller node.Caller, filter client.Filter) (client.SandboxList, error) {
	members, err := c.members(filter.Node)
	if err != nil {
		return client.SandboxList{}, err
	}
	answers := sandboxesCall.onEach(ctx, c, members, caller, filter)
	list := client.SandboxList{Sandboxes: []client.Sandbox{}, Unanswered: unanswered(answers)}
	for _, a := range answers {
		list.Sandboxes = append(list.Sandboxes, a.value...)
	}
	slices.SortStableFunc(list.Sandboxes, func(a, b client.Sandbox) int { return cmp.Compare(a.Name, b.Name) })
	return list, refusal(answers)
}

func (c *Cluster) ownSandboxes(_ context.Context, caller node.Caller, filter client.Filter) ([]client.Sandbox, error) {
	return c.node.Sandboxes(caller, filter)
}
