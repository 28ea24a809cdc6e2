package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
)

const (
	// refreshInterval is how often an open page is rendered again, to be sent if it differs. Asking
	// the API, and not the event log, is what lets a page follow the sandboxes of other nodes too.
	refreshInterval = 500 * time.Millisecond
	// restFactor keeps an open page to a twentieth of one core, however much changes.
	restFactor = 20
	// maxRest is for a page that was slow because it waited, as for a node that is down.
	maxRest = 3 * time.Second
	// heartbeat keeps proxies from closing a quiet stream, and finds browsers that have gone.
	heartbeat = 25 * time.Second
)

// A visit is one request from someone who has signed in.
type visit struct {
	*http.Request
	ctx  context.Context
	who  identity
	api  *client.Client
	node client.NodeInfo
	// unanswered names the nodes of a cluster that the last call which lacked any did not reach.
	unanswered string
}

// A view is a page, ready to render.
type view struct {
	template string
	redirect string

	Title      string
	Section    string // the entry of the navigation that it belongs to
	Node       client.NodeInfo
	Unanswered string
	Data       any
}

// Admin reports whether the viewer may change what all sandboxes share.
func (v view) Admin() bool { return v.Node.Scope == client.ScopeAdmin }

// newVisit asks the API who the caller is each time, so that a revoked token ends its sessions.
func (d *Dashboard) newVisit(r *http.Request) (*visit, error) {
	s, err := d.sessions.find(r)
	if err != nil {
		return nil, err
	}
	v := &visit{Request: r, ctx: r.Context(), who: s.who}
	v.api = d.newClient(s.who, func(r client.Report) { v.unanswered = strings.Join(r.Unanswered, ", ") })
	v.node, err = v.api.Node(v.ctx)
	return v, err
}

func (v *visit) mayOperate() bool { return v.node.Scope != client.ScopeRead }

type loader func(*visit) (view, error)

// page serves a page, or to an EventSource every later state of it.
func (d *Dashboard) page(load loader) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept") == "text/event-stream" {
			d.stream(w, r, load)
			return
		}
		page, status := d.load(r, load)
		if page.redirect != "" {
			http.Redirect(w, r, page.redirect, http.StatusSeeOther)
			return
		}
		render(w, status, page.template, page)
	})
}

func (d *Dashboard) load(r *http.Request, load loader) (page view, status int) {
	v, err := d.newVisit(r)
	if err == nil {
		page, err = load(v)
	}
	if client.IsCode(err, client.CodeUnauthenticated) {
		return view{redirect: "/signin"}, http.StatusUnauthorized
	}
	if status = statusOf(err); err != nil {
		page = view{template: "problem", Title: sentence(strings.ToLower(http.StatusText(status))), Data: problemOf(err)}
	}
	if v != nil {
		page.Node, page.Unanswered = v.node, v.unanswered
	}
	return page, status
}

func (d *Dashboard) stream(w http.ResponseWriter, r *http.Request, load loader) {
	w.Header().Set("Content-Type", "text/event-stream")
	var sent []byte
	for sentAt := time.Now(); ; {
		changed, began := d.changed(), time.Now()
		message, last := d.message(r, load)
		if !bytes.Equal(message, sent) || time.Since(sentAt) > heartbeat {
			if sent, sentAt = message, time.Now(); send(w, message) != nil || last {
				return
			}
		}
		rest := min(time.Since(began)*restFactor, maxRest)
		if !wait(r.Context(), rest, nil) || !wait(r.Context(), refreshInterval-rest, changed) {
			return
		}
	}
}

// message returns a page as one server-sent event, or the event that has the browser load it anew.
func (d *Dashboard) message(r *http.Request, load loader) (message []byte, last bool) {
	page, _ := d.load(r, load)
	if page.redirect != "" {
		return []byte("event: reload\ndata:\n\n"), true
	}
	message = []byte("retry: 1000\n")
	for _, line := range bytes.FieldsFunc(execute(page.template, page), func(r rune) bool { return r == '\n' || r == '\r' }) {
		message = fmt.Appendf(message, "data: %s\n", line)
	}
	return append(message, '\n'), false
}

func send(w http.ResponseWriter, message []byte) error {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(2 * heartbeat)) // without one, a stalled browser only lasts longer
	_, err := w.Write(message)
	return errors.Join(err, control.Flush())
}

// wait returns after a time or when woken, and reports whether ctx is still live.
func wait(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func statusOf(err error) int {
	if err == nil {
		return http.StatusOK
	}
	return api.StatusOf(err)
}
