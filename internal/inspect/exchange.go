package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/policy"
)

var errCancelled = errors.New("the request was cancelled before its answer came")

// A replier is the client's side of an exchange, in HTTP/1 or HTTP/2.
type replier interface {
	// interim sends a 1xx response.
	interim(status int, header http.Header) error
	// respond sends the final response, streaming its body.
	respond(*response) error
	// upgrade sends a 101, and returns the two directions of the client's connection.
	upgrade(*response) (io.Reader, net.Conn, error)
	// stopUpload makes reads of the request's body fail, by the deadline or soon after.
	stopUpload(deadline time.Time)
	// skipUpload drops the rest of a small body, before an answer of Postern's own.
	skipUpload()
	// abort ends the exchange in a way that the client sees as a failure.
	abort()
}

// A response is on its way to the client.
type response struct {
	*http.Response
	// body is read in place of Body.
	body io.Reader
	// ready says that the body's first bytes have arrived.
	ready bool
	// origin is the connection that it came on, if that speaks HTTP/1.
	origin *originConn
	// finish lets go of the origin's connection.
	finish func()
	// tab lends a larger buffer for the body.
	tab *tab
}

func (r *response) hasBody(req *http.Request) bool {
	return req.Method != http.MethodHead && r.StatusCode != http.StatusNoContent && r.StatusCode != http.StatusNotModified
}

// reason returns the origin's words after the status code, if they are safe to repeat. Some
// registries explain an error nowhere else.
func (r *response) reason() string {
	if _, words, _ := strings.Cut(r.Status, " "); words != "" && httpguts.ValidHeaderFieldValue(words) {
		return words
	}
	return http.StatusText(r.StatusCode)
}

// An exchange is one request and its response.
type exchange struct {
	target
	client *client
	reply  replier
	req    *http.Request
	upload upload
	// header is what the origin gets. It starts as the request's own map.
	header    http.Header
	webSocket bool
	tab       tab
	// narrow says that the response gets the small HTTP/2 window.
	narrow bool

	// left, if set, hears when the request has been written, or has failed to be.
	left chan struct{}

	admission Admission
	// guard is set where the response could hold a secret.
	guard    *guard
	sent     sentRequest
	download download
	event    event.Event
}

func newExchange(c *client, req *http.Request, reply replier) *exchange {
	x := &exchange{client: c, req: req, reply: reply, header: req.Header, tab: tab{budget: c.Budget}}
	x.target = target{host: c.host(), port: c.Port, tls: c.TLS}
	x.webSocket = asksForWebSocket(req)
	x.upload.init(req)
	return x
}

// run judges the request, and forwards or refuses it. The caller settles the tab.
func (x *exchange) run(ctx context.Context) {
	p := x.aim()
	if !x.reserve() {
		x.overBudget()
		return
	}
	if p != nil {
		x.reject(p)
		return
	}
	x.cleanHeader()
	var err error
	x.admission, err = x.client.Gate.Admit(ctx, x.host, x.port)
	switch a := &x.admission; {
	case err != nil:
		x.note(policy.Verdict{Allowed: true, Reason: policy.ReasonAllowed, Rule: a.Verdict.Rule})
		x.fail(fmt.Errorf("cannot reach %s: %w", x.host, err))
	case !a.Verdict.Allowed:
		x.refuse(a.Verdict)
	case a.Local != nil:
		x.serveLocal(ctx, a.Local)
	default:
		x.judge(ctx)
	}
}

// cleanHeader runs before the request is judged, so that Connection cannot take away a header that
// the verdict relied on.
func (x *exchange) cleanHeader() {
	h := x.header
	trailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	stripHopHeaders(h)
	if trailers {
		h["Te"] = []string{"trailers"} // gRPC servers insist on it
	}
	if x.req.Method == http.MethodTrace {
		delete(h, "Max-Forwards") // else a parent proxy would echo the request, with its password
	}
	delete(h, "Host") // HTTP/2 may carry one beside :authority
	if _, ok := h["Content-Length"]; ok || x.req.ContentLength > 0 {
		setLength(h, x.req.ContentLength)
	}
	if x.req.ContentLength < 0 {
		delete(h, "Content-Length")
	}
}

func (x *exchange) judge(ctx context.Context) {
	judged := &policy.Request{
		Conn: x.admission.Conn, TLS: x.tls, Method: x.req.Method, Path: x.path,
		Query: strings.TrimPrefix(x.query, "?"), Header: x.header, Body: x.judgedBody,
	}
	verdict := x.admission.Policy.DecideRequest(*judged)
	x.tab.give(x.upload.parsing)
	if x.tab.refused {
		x.overBudget()
		return
	}
	x.note(verdict)
	if !verdict.Allowed {
		x.record(http.StatusForbidden)
		x.refuse(verdict)
		return
	}
	// After any upgrade but to WebSocket (h2c, TLS) the client could send requests unseen.
	if !x.webSocket {
		delete(x.header, "Upgrade")
	}
	judged.Body = nil
	release, ok := x.client.Gate.Hold(judged)
	if !ok {
		x.reply.abort()
		return
	}
	defer release()
	if err := x.forward(ctx); err != nil && ctx.Err() != nil {
		x.breakOff(errCancelled) // err would blame the origin
	} else if err != nil {
		x.fail(err)
	}
}

// forward returns an error only while the client has had no final response.
func (x *exchange) forward(ctx context.Context) error {
	if err := x.addSecrets(); err != nil {
		return err
	}
	r, err := x.client.origins.roundTrip(ctx, x)
	if err != nil {
		return err
	}
	stripHopHeaders(r.Header)
	delete(r.Header, "Upgrade")
	err = errOverBudget
	if x.tab.take(len(r.Status) + weight(r.Header) + weight(r.Trailer)) {
		err = x.guard.protect(r, x.req)
	}
	if err != nil {
		r.finish()
		return err
	}
	x.download.Reader, r.body, r.tab = r.body, &x.download, &x.tab
	if r.StatusCode == http.StatusSwitchingProtocols {
		err = x.relayWebSocket(r)
	} else {
		err = x.reply.respond(r)
	}
	if err != nil {
		x.reply.abort()
		x.event.Error = x.download.failure()
	}
	r.finish()
	x.record(r.StatusCode)
	return nil
}

func (x *exchange) noteLeft() {
	select {
	case x.left <- struct{}{}:
	default:
	}
}

// relayInterim passes on a 1xx response from the origin.
func (x *exchange) relayInterim(status int, header http.Header) error {
	if err := x.guard.checkHeader(header); err != nil {
		return err
	}
	stripHopHeaders(header)
	return x.reply.interim(status, header)
}

// fail reports an allowed request that got no response. A client that believes it is talking to
// the origin in plain HTTP sees the connection fail, as it would have.
func (x *exchange) fail(err error) {
	if !x.tls && !x.client.Proxy && !errors.As(err, new(*leakError)) {
		x.breakOff(err)
		return
	}
	x.event.Error = err.Error()
	x.record(http.StatusBadGateway)
	x.answer(&problem{http.StatusBadGateway, err.Error()})
}

// breakOff ends the exchange with no answer, and records why.
func (x *exchange) breakOff(why error) {
	x.event.Error = why.Error()
	x.record(0)
	x.reply.abort()
}

func (x *exchange) refuse(v policy.Verdict) {
	x.answer(&problem{http.StatusForbidden, policy.Refusal(x.host, x.port, v)})
}

// overBudget refuses with a reset: an answer would hold memory for as long as the client left it unread.
func (x *exchange) overBudget() {
	x.note(policy.Verdict{Reason: policy.ReasonLimit})
	x.breakOff(errOverBudget)
}

// reject refuses a request that cannot be judged.
func (x *exchange) reject(p *problem) {
	x.note(policy.Verdict{Reason: policy.ReasonBadRequest})
	x.event.Error = p.message
	x.record(p.status)
	x.answer(p)
}

func (x *exchange) note(v policy.Verdict) {
	x.event.Allowed, x.event.Reason, x.event.Rule = v.Allowed, string(v.Reason), v.Rule
}

func (x *exchange) record(status int) {
	e := x.event
	e.Stage, e.Protocol, e.Port, e.Status = event.Request, policy.TCP.String(), x.port, status
	e.Host, e.Method, e.Path, e.Error = x.host.String(), clip(x.req.Method), clip(x.path), clip(e.Error)
	e.Sent, e.Received = x.upload.count.Load(), x.download.count
	x.client.Gate.Record(e)
}

// clip bounds text for an event. It copies, so that the log does not keep alive the request line,
// query and all, that the text was cut from.
func clip(s string) string {
	const limit = 1024
	return strings.Clone(s[:min(len(s), limit)])
}

// A download counts a response's body, and keeps the error that ended it.
type download struct {
	io.Reader
	count int64
	err   error
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.Reader.Read(p)
	d.count, d.err = d.count+int64(n), err
	return n, err
}

// failure says why a response ended early. The origin's errors are not quoted: they can hold what
// it sent, and so a secret.
func (d *download) failure() string {
	if leak := (*leakError)(nil); errors.As(d.err, &leak) {
		return leak.Error()
	}
	return "the connection broke before the response ended"
}
