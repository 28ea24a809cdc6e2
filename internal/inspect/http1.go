package inspect

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"
)

// lingerTimeout is how long a client may go on sending a body that nobody wants. Closing at once
// would reset the connection, and it would never read the answer.
const lingerTimeout = 10 * time.Second

// An http1 serves a client's HTTP/1 requests, one at a time, on the connection's own goroutine.
type http1 struct {
	*client
	conn  net.Conn
	in    *messageReader
	watch watcher

	x *exchange
	// last is set once the connection can carry no further request.
	last bool
}

func (c *client) serveHTTP1(ctx context.Context, conn net.Conn) {
	h := &http1{client: c, conn: conn, in: newMessageReader(conn)}
	defer h.in.recycle()
	for first := true; !h.last && h.awaitRequest(); first = false {
		if first && !c.TLS && !c.Proxy && h.startsHTTP2() {
			c.socket.peeked = append(h.buffered(), c.socket.peeked...)
			c.serveHTTP2(ctx, conn)
			return
		}
		h.serveRequest(ctx)
	}
}

// awaitRequest waits for a request's first byte, past the empty lines that some clients add.
func (h *http1) awaitRequest() bool {
	_ = h.conn.SetReadDeadline(time.Now().Add(clientIdleTimeout))
	for {
		next, err := h.in.Peek(1)
		if err != nil {
			return false
		}
		if next[0] != '\r' && next[0] != '\n' {
			h.boundHead()
			return true
		}
		_, _ = h.in.Discard(1)
	}
}

// boundHead starts the clock on a head, unless it has arrived whole, as most do.
func (h *http1) boundHead() {
	if arrived, _ := h.in.Peek(h.in.Buffered()); !bytes.Contains(arrived, []byte("\r\n\r\n")) {
		_ = h.conn.SetReadDeadline(time.Now().Add(headTimeout))
	}
}

func (h *http1) startsHTTP2() bool {
	const preface = "PRI * "
	next, _ := h.in.Peek(len(preface))
	return string(next) == preface
}

// buffered returns a copy of what was read from the client and not yet parsed.
func (h *http1) buffered() []byte {
	rest, _ := h.in.Peek(h.in.Buffered())
	return bytes.Clone(rest)
}

func (h *http1) serveRequest(ctx context.Context) {
	h.in.beginHead(maxRequestHead, &h.tab)
	req, err := http.ReadRequest(h.in.Reader)
	err = h.in.endHead(err)
	_ = h.conn.SetReadDeadline(time.Time{})
	switch {
	case errors.Is(err, errOverBudget):
		h.last = true
		h.overBudget()
	case err != nil:
		h.rejectHead(err)
	case req.ProtoMajor != 1:
		h.rejectHead(errors.ErrUnsupported)
	case req.Method == http.MethodConnect && h.Proxy:
		h.tunnel(req)
	default:
		h.begin(req)
		defer h.x.tab.settle()
		h.watch.start(h)
		h.x.run(ctx)
		h.watch.stop()
	}
	if h.last && h.x != nil && (err != nil || !h.x.upload.ended.Load() || h.in.Buffered() > 0) {
		h.linger()
	}
	h.x = nil
}

func (h *http1) begin(req *http.Request) {
	h.x = newExchange(h.client, req, h)
	h.x.upload.atHand = req.ContentLength >= 0 && req.ContentLength <= int64(h.in.Buffered())
	h.last = req.Close
}

// rejectHead answers what is not a request. The parser's error is left out: it quotes the input,
// which may hold a query or a header.
func (h *http1) rejectHead(err error) {
	h.last = true
	if broken := (*net.OpError)(nil); errors.As(err, &broken) || errors.Is(err, io.ErrUnexpectedEOF) {
		return
	}
	if errors.Is(err, errHeadTooLarge) {
		h.rejectLast("", &problem{http.StatusRequestHeaderFieldsTooLarge, "the request's head is larger than 64 KiB"})
		return
	}
	h.rejectLast("", badRequest("the request is not valid HTTP/1.1"))
}

// rejectLast keeps nothing of the request, for which the sandbox has not been charged.
func (h *http1) rejectLast(method string, p *problem) {
	h.begin(&http.Request{Method: method, ProtoMajor: 1, ProtoMinor: 1, Close: true, Body: http.NoBody})
	h.x.reject(p)
}

func (h *http1) tunnel(req *http.Request) {
	h.last = true
	host, port, ok := parseAuthority(req.Host)
	if !ok || port == 0 {
		h.rejectLast(http.MethodConnect, badRequest("CONNECT needs a valid host and port"))
		return
	}
	h.Gate.Tunnel(h.socket.Conn, append(h.buffered(), h.socket.peeked...), host, port)
}

func (h *http1) linger() {
	_ = closeWrite(h.conn)
	_ = h.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.Copy(io.Discard, h.conn)
}

func (h *http1) interim(status int, header http.Header) error {
	if !h.x.req.ProtoAtLeast(1, 1) {
		return nil
	}
	return h.write(status, http.StatusText(status), &message{header: header})
}

func (h *http1) respond(r *response) error {
	m := message{header: r.Header, trailer: &r.Trailer, ready: r.ready, tab: r.tab}
	modern := h.x.req.ProtoAtLeast(1, 1)
	if r.hasBody(h.x.req) {
		m.body = r.body
		m.chunked = r.ContentLength < 0 && modern
		h.last = h.last || r.ContentLength < 0 && !modern
	}
	// With the request's body unread, there is no telling where the next request starts.
	h.last = h.last || !h.x.upload.ended.Load()
	if h.last {
		m.extra = "Connection: close\r\n"
	} else if !modern {
		m.extra = "Connection: keep-alive\r\n"
	}
	return h.write(r.StatusCode, r.reason(), &m)
}

func (h *http1) upgrade(r *response) (io.Reader, net.Conn, error) {
	h.watch.stop()
	h.last = true
	return h.in, h.conn, h.write(r.StatusCode, r.reason(), &message{header: r.Header, extra: upgradeLines})
}

func (h *http1) write(status int, reason string, m *message) error {
	return m.write(h.conn, "HTTP/1.1 ", strconv.Itoa(status), " ", reason, "\r\n")
}

func (h *http1) skipUpload() {
	if h.x.upload.atHand {
		_, _ = io.Copy(io.Discard, &h.x.upload) // so that the connection can go on
	}
}

func (h *http1) stopUpload(deadline time.Time) { _ = h.conn.SetReadDeadline(deadline) }

func (h *http1) abort() {
	h.last = true
	h.socket.reset()
}
