package inspect

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// maxInterim bounds the 1xx responses to one request. WebDAV servers send one every 20 seconds.
	maxInterim = 1000
	// halfClosedTimeout is how long an origin may stay silent once its client has stopped sending,
	// and so has most likely gone.
	halfClosedTimeout = 2 * time.Minute
)

var (
	errUnaskedUpgrade = errors.New("switched to a protocol that was not asked for")
	errBrokenUpload   = errors.New("the request's body is cut short or malformed")
)

// An originConn is a connection to an origin. In HTTP/1 it has no goroutine of its own: the
// request's goroutine writes to it and reads from it.
type originConn struct {
	key    poolKey
	addr   netip.Addr
	socket *socket
	// conn is socket, or TLS over it.
	conn net.Conn
	// One of in and http2 is set.
	in         *messageReader
	http2      *http.ClientConn
	halfClosed atomic.Bool

	// pool is nil for a connection that serves one request. Its lock guards lastUsed.
	pool     *pool
	lastUsed time.Time
}

func (c *originConn) Read(p []byte) (int, error) {
	if c.halfClosed.Load() {
		_ = c.conn.SetReadDeadline(time.Now().Add(halfClosedTimeout))
	}
	return c.conn.Read(p)
}

func (c *originConn) halfClose() {
	c.halfClosed.Store(true)
	_ = c.conn.SetReadDeadline(time.Now().Add(halfClosedTimeout))
	_ = closeWrite(c.conn)
}

// close skips TLS's closing alert, whose write could wait.
func (c *originConn) close() { _ = c.socket.Close() }

func (c *originConn) roundTrip(ctx context.Context, x *exchange) (*response, error) {
	if c.http2 != nil {
		return c.roundTripHTTP2(ctx, x)
	}
	t := &trip{conn: c, x: x, stopCancel: context.AfterFunc(ctx, c.close)}
	t.send()
	resp, err := t.readHead()
	if err == nil && c.key.parent != nil {
		err = checkParent(resp)
	}
	if err != nil {
		if x.upload.broken.Load() {
			err = errBrokenUpload
		}
		t.finish()
		return nil, err
	}
	t.response = response{Response: resp, body: t, ready: c.in.Buffered() > 0, origin: c, finish: t.finish}
	t.source, t.complete = resp.Body, resp.Body == http.NoBody
	t.ready = t.ready || t.complete
	if resp.StatusCode == http.StatusSwitchingProtocols {
		t.source, t.Close = c.in, true
	}
	return &t.response, nil
}

// A trip is one HTTP/1 request and response on an origin connection.
type trip struct {
	response
	conn       *originConn
	x          *exchange
	stopCancel func() bool
	// uploading is set if the body is sent by another goroutine, and closed when that has ended.
	uploading chan struct{}
	sendErr   error
	source    io.Reader
	// complete says that the response was read to its end.
	complete bool
}

// send writes the request at once if that cannot wait on the client. Otherwise the body streams
// while the response is read, since the origin may answer first.
func (t *trip) send() {
	if t.x.upload.none || t.x.upload.atHand {
		t.write()
		return
	}
	t.uploading = make(chan struct{})
	go func() {
		defer close(t.uploading)
		t.write()
	}()
}

func (t *trip) write() {
	x := t.x
	defer x.noteLeft()
	m := message{
		header: x.header, body: x.upload.reader(), chunked: x.req.ContentLength < 0,
		trailer: &x.req.Trailer, ready: x.upload.atHand, tab: &x.tab,
	}
	switch {
	case x.webSocket:
		m.extra = "Connection: Upgrade\r\n"
	case x.oddBody():
		m.extra = "Connection: close\r\n"
	}
	var origin, credentials string
	if parent := t.conn.key.parent; parent != nil {
		origin, credentials = x.viaParent(parent)
	}
	m.extra += credentials
	x.client.Gate.Reached(Sending)
	t.sendErr = m.write(t.conn.conn, x.req.Method, " ", origin, x.path, x.query, " HTTP/1.1\r\nHost: ", x.authority, "\r\n")
	if t.sendErr == nil {
		x.sent.set(t.conn)
		x.client.Gate.Reached(Sent)
	} else if x.upload.broken.Load() {
		t.conn.close() // else the origin would wait for the rest
	}
}

// oddBody reports a body on a method that needs none. A server that ignores it would take it for
// the next request, so it is told that there will be none.
func (x *exchange) oddBody() bool { return !x.upload.none && safeMethod(x.req.Method) }

func (t *trip) readHead() (*http.Response, error) {
	in := t.conn.in
	for range maxInterim {
		in.beginHead(maxResponseHead, &t.x.tab)
		resp, err := readResponse(in.Reader, t.x.req)
		if err = in.endHead(err); err != nil {
			return nil, err
		}
		switch status := resp.StatusCode; {
		case status < 100:
			return nil, errors.ErrUnsupported
		case status == http.StatusSwitchingProtocols && (!t.x.webSocket || !namesWebSocket(resp.Header)):
			return nil, errUnaskedUpgrade
		case status == http.StatusSwitchingProtocols || status >= http.StatusOK:
			return resp, nil
		}
		if err := t.x.relayInterim(resp.StatusCode, resp.Header); err != nil {
			return nil, err
		}
	}
	return nil, errors.ErrUnsupported
}

// readResponse is http.ReadResponse, but decodes chunks in HTTP/1.0 too, as curl and Python do.
// net/http drops the header there, so the client would get the chunks' framing as data.
func readResponse(in *bufio.Reader, req *http.Request) (*http.Response, error) {
	const old = "HTTP/1.0"
	version, _ := in.Peek(len(old)) // the parser meets any error again
	if string(version) != old {
		return http.ReadResponse(in, req)
	}
	copy(version, "HTTP/1.1")
	resp, err := http.ReadResponse(in, req)
	if err == nil && (resp.TransferEncoding != nil || !httpguts.HeaderValuesContainsToken(resp.Header["Connection"], "keep-alive")) {
		resp.Close = true // RFC 9112, 6.1 and 9.3
	}
	return resp, err
}

// Read reads the response's body.
func (t *trip) Read(p []byte) (int, error) {
	n, err := t.source.Read(p)
	t.complete = err == io.EOF
	return n, err
}

// finish pools the connection only if both messages passed whole, with nothing after them.
func (t *trip) finish() {
	c := t.conn
	t.endUpload()
	t.x.sent.set(nil)
	t.x.client.Gate.Reached(Unsent)
	if t.stopCancel() && t.complete && t.sendErr == nil && !t.Close && !t.x.oddBody() &&
		!c.halfClosed.Load() && c.in.Buffered() == 0 && c.pool != nil {
		c.pool.put(c)
		return
	}
	c.close()
}

// endUpload stops a body that the origin did not wait for. One that said yes may still be reading,
// so that body gets a while longer.
func (t *trip) endUpload() {
	if t.uploading == nil {
		return
	}
	deadline := time.Now()
	if t.complete && t.StatusCode < http.StatusMultipleChoices {
		deadline = deadline.Add(lingerTimeout)
	}
	if !t.x.upload.ended.Load() {
		t.x.reply.stopUpload(deadline)
	}
	_ = t.conn.socket.SetWriteDeadline(deadline)
	<-t.uploading
	_ = t.conn.socket.SetWriteDeadline(time.Time{})
}
