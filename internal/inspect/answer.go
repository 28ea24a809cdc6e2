package inspect

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/postern-sh/postern/policy"
)

// A problem is an answer of Postern's own, given in place of the origin's.
type problem struct {
	status  int
	message string
}

func badRequest(message string) *problem { return &problem{http.StatusBadRequest, message} }

func (x *exchange) answer(p *problem) {
	w := &bufferedResponse{header: http.Header{}}
	p.render(w, x.req)
	x.send(w)
}

// render words the problem in the one form that the client will show to its user.
func (p *problem) render(w http.ResponseWriter, req *http.Request) {
	if isGRPC(req) {
		p.renderGRPC(w)
		return
	}
	contentType, body := policy.ErrorFor(req.UserAgent(), p.message)
	if body == nil {
		body = p.json()
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(p.status)
	_, _ = w.Write(body) // into memory
}

func isGRPC(req *http.Request) bool {
	return req.ProtoMajor == 2 && strings.HasPrefix(req.Header.Get("Content-Type"), "application/grpc")
}

func (p *problem) json() []byte {
	code := "invalid"
	switch p.status {
	case http.StatusForbidden:
		return policy.RefusalJSON(p.message)
	case http.StatusBadGateway:
		code = "bad_gateway"
	}
	body, _ := json.Marshal(map[string]any{"error": map[string]string{"code": code, "message": p.message}}) // strings always encode
	return append(body, '\n')
}

func (p *problem) renderGRPC(w http.ResponseWriter) {
	const permissionDenied, unavailable = "7", "14"
	code := permissionDenied
	if p.status == http.StatusBadGateway {
		code = unavailable
	}
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Grpc-Status", code)
	w.Header().Set("Grpc-Message", url.PathEscape(p.message))
}

// serveLocal answers with one of the gateway's own handlers.
func (x *exchange) serveLocal(ctx context.Context, handler http.Handler) {
	if err := x.inviteBody(); err != nil {
		x.reply.abort()
		return
	}
	req := x.req.WithContext(ctx)
	req.Body = io.NopCloser(&x.upload)
	w := &bufferedResponse{header: http.Header{}}
	handler.ServeHTTP(w, req)
	x.send(w)
}

func (x *exchange) send(w *bufferedResponse) {
	x.reply.skipUpload()
	length := int64(w.body.Len())
	r := &response{
		Response: &http.Response{StatusCode: cmp.Or(w.status, http.StatusOK), Header: w.header, ContentLength: length},
		body:     &w.body, ready: true, tab: &x.tab,
	}
	if r.StatusCode != http.StatusNoContent {
		setLength(r.Header, length)
	}
	if err := x.reply.respond(r); err != nil {
		x.reply.abort()
	}
}

// A bufferedResponse collects a response that is made here.
type bufferedResponse struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func (w *bufferedResponse) Header() http.Header { return w.header }

func (w *bufferedResponse) WriteHeader(status int) { w.status = cmp.Or(w.status, status) }

func (w *bufferedResponse) Write(p []byte) (int, error) { return w.body.Write(p) }
