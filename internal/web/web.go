// Package web is the dashboard. It renders pages on the server and keeps them live through
// server-sent events. It reads and changes a node as whoever signed in, and through the API but for
// one list, so it can show and do no more than their token can.
package web

import (
	"embed"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
)

//go:embed pages static
var files embed.FS

// contentPolicy lets a page load only the dashboard's own files, and keeps it out of frames, where
// another site could have a person press Allow unawares.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// A Dashboard is an http.Handler for every path that is not the API's.
type Dashboard struct {
	api      func() http.Handler
	routes   func() http.Handler
	changed  func() <-chan struct{}
	sessions *sessions
	lone     bool
	// single is the node, unless it is one of a cluster.
	single *node.Node
}

// New returns the dashboard of the API that opts describe. It does no work until its first request.
func New(opts api.Options) *Dashboard {
	opts.Dashboard = nil
	d := &Dashboard{changed: opts.Node.Changed, sessions: newSessions()}
	info, _ := opts.Node.Info(node.Owner()) // the owner may ask
	d.lone = info.Lone
	if opts.Cluster == nil {
		d.single = opts.Node
	}
	d.api = sync.OnceValue(func() http.Handler { return api.NewHandler(opts) })
	d.routes = sync.OnceValue(d.newRoutes)
	return d
}

func (d *Dashboard) newRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /signin", d.signIn)
	mux.HandleFunc("POST /signin", d.signIn)
	mux.HandleFunc("POST /signout", d.signOut)

	mux.Handle("GET /{$}", d.page(d.overviewPage))
	mux.Handle("GET /sandboxes/{name}", d.page(activityPage))
	mux.Handle("GET /sandboxes/{name}/rules", d.page(rulesPage))
	mux.Handle("GET /events", d.page(eventsPage))
	mux.Handle("GET /settings", d.page(settingsPage))
	mux.Handle("GET /settings/set", d.page(setPage))
	mux.Handle("GET /settings/project", d.page(projectPage))
	mux.Handle("GET /", d.page(func(*visit) (view, error) {
		return view{}, &client.Error{Code: client.CodeNotFound, Message: "there is no such page"}
	}))

	mux.Handle("POST /sandboxes/{name}/answer", d.action(answer))
	mux.Handle("POST /sandboxes/{name}/rules", d.action(saveRules))
	mux.Handle("POST /sandboxes/{name}/check", d.action(check))
	mux.Handle("POST /settings/defaults", d.action(saveDefaults))
	mux.Handle("POST /settings/sets/{name}", d.action(saveSet))
	mux.Handle("POST /settings/sets/{name}/remove", d.action(removeSet))
	mux.Handle("POST /settings/projects/{name}", d.action(saveProject))
	return http.NewCrossOriginProtection().Handler(mux)
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	if !isOwnHost(r) {
		http.Error(w, "the dashboard answers only as localhost, or over TLS under its certificate's name", http.StatusMisdirectedRequest)
		return
	}
	d.routes().ServeHTTP(w, r)
}

// isOwnHost stops a site whose name has been pointed at this address (DNS rebinding). Any port will
// do, for the sake of ssh -L.
func isOwnHost(r *http.Request) bool {
	host, _ := splitHost(r)
	addr, err := netip.ParseAddr(host)
	switch {
	case r.TLS == nil:
		return strings.EqualFold(host, "localhost") || addr.IsLoopback()
	case r.TLS.ServerName == "":
		return err == nil
	}
	return strings.EqualFold(host, r.TLS.ServerName)
}

func splitHost(r *http.Request) (host, port string) {
	host, port, err := net.SplitHostPort(r.Host)
	if err != nil {
		return strings.Trim(r.Host, "[]"), ""
	}
	return host, port
}
