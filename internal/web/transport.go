package web

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
)

// An identity is who has signed in: the node's owner, or else the holder of a token.
type identity struct {
	owner bool
	token string
}

// newClient returns a client of the API in this process. report may be nil.
func (d *Dashboard) newClient(who identity, report func(client.Report)) *client.Client {
	opts := client.Options{Token: who.token, Transport: inProcess{d.api(), who.owner}, Report: report}
	c, _ := client.New("http://localhost", opts) // the address is valid
	return c
}

// sandboxes asks a single node directly, which judges the caller as it does for the API. With
// thousands of sandboxes, the way through JSON would be two thirds of the overview's work.
func (d *Dashboard) sandboxes(v *visit) (_ []client.Sandbox, err error) {
	if d.single == nil {
		return v.api.Sandboxes(v.ctx, client.Filter{})
	}
	caller := node.Owner()
	if !v.who.owner {
		if caller, err = d.single.Authenticate(v.who.token); err != nil {
			return nil, err
		}
	}
	return d.single.Sandboxes(caller, client.Filter{})
}

// inProcess carries a request straight to a handler. It cannot carry a stream.
type inProcess struct {
	handler http.Handler
	owner   bool
}

func (t inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	// None of the browser's context is passed on. It names the connection, and on the node's Unix
	// socket that would make anyone the owner.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()
	if t.owner {
		ctx = api.WithCaller(ctx, node.Owner())
	}
	r = r.Clone(ctx)
	if r.Body == nil {
		r.Body = http.NoBody
	}
	w := &recorder{header: http.Header{}, status: http.StatusOK}
	t.handler.ServeHTTP(w, r)
	return &http.Response{StatusCode: w.status, Status: http.StatusText(w.status), Header: w.header, Body: io.NopCloser(&w.Buffer)}, nil
}

type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (w *recorder) Header() http.Header { return w.header }

func (w *recorder) WriteHeader(status int) { w.status = status }
