package inspect

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A window is how much of one response may wait here for a slow client. A connection has one size
// for all its streams, so a request that cannot borrow the wide one takes another connection.
const (
	// wideWindow allows about 200 Mbit/s at a round trip of 80 ms, and narrowWindow 13.
	wideWindow, narrowWindow = 2 << 20, 128 << 10
	// originFrameSize sizes a buffer that stays with an idle connection.
	originFrameSize = 64 << 10
)

// newHTTP2Conn starts net/http's client on a connection that is ready for HTTP/2.
func newHTTP2Conn(ctx context.Context, conn net.Conn, narrow bool) (*http.ClientConn, error) {
	window := wideWindow
	if narrow {
		window = narrowWindow
	}
	batched := newBatchConn(conn)
	dialled := func(context.Context, string, string) (net.Conn, error) { return batched, nil }
	transport := &http.Transport{
		DialContext: dialled, Protocols: http2Only(),
		DisableCompression: true, MaxResponseHeaderBytes: maxResponseHead,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReadFrameSize: originFrameSize},
	}
	client, err := transport.NewClientConn(ctx, "http", "origin:0") // the address is never dialled
	if err != nil {
		batched.stop(err)
	}
	return client, err
}

func (c *originConn) roundTripHTTP2(ctx context.Context, x *exchange) (*response, error) {
	// The connection's goroutine delivers 1xx responses, and may do so after RoundTrip has failed.
	var interim sync.Mutex
	ctx, cancel := context.WithCancel(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { x.noteLeft() },
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			if !interim.TryLock() {
				return context.Canceled
			}
			defer interim.Unlock()
			return x.relayInterim(status, http.Header(header))
		},
	}))
	finish := func() {
		cancel()
		if c.pool == nil {
			c.close()
		}
	}
	resp, err := c.http2.RoundTrip(x.http2Request().WithContext(ctx))
	interim.Lock()
	if err == nil && resp.StatusCode < http.StatusOK {
		err = errUnaskedUpgrade
	}
	if err != nil {
		finish()
		return nil, err
	}
	return &response{
		Response: resp, body: &sizedBody{resp.Body, resp.ContentLength},
		// A body this small is no stream, and comes right behind its head.
		ready: resp.ContentLength >= 0 && resp.ContentLength <= readBufferSize,
		finish: func() {
			_ = resp.Body.Close()
			finish()
		},
	}, nil
}

// A sizedBody returns the end of a body with its last bytes, so that both leave in one frame.
type sizedBody struct {
	io.Reader
	left int64 // negative if unknown
}

func (b *sizedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.left -= int64(n); b.left == 0 && err == nil && n < len(p) {
		more, err := b.Reader.Read(p[n:])
		return n + more, err
	}
	return n, err
}

func (x *exchange) http2Request() *http.Request {
	// An opaque URL is sent as it stands.
	u := &url.URL{
		Scheme: "http", Host: x.authority, Opaque: x.path,
		RawQuery: strings.TrimPrefix(x.query, "?"), ForceQuery: x.query != "",
	}
	if x.tls {
		u.Scheme = "https"
	}
	if strings.HasPrefix(x.path, "//") {
		u.Opaque = "//" + x.authority + x.path // else it would be read as a host
	}
	req := &http.Request{
		Method: x.req.Method, URL: u, Host: x.authority, Header: x.header,
		ContentLength: x.req.ContentLength, Trailer: x.req.Trailer,
	}
	if _, ok := x.header["User-Agent"]; !ok {
		req.Header = x.header.Clone()
		req.Header["User-Agent"] = nil // else net/http sends its own
	}
	if body := x.upload.reader(); body != nil {
		x.upload.keepStart(&x.tab)
		req.Body = &lentBody{body: body, client: x.req.Body, sized: x.upload.size > 0}
	}
	return req
}

// A lentBody is an upload in the hands of net/http, which closes it whenever a stream ends. That
// closes the client's body only if a read must be woken, so that the rest can still be read.
type lentBody struct {
	body            io.Reader
	client          io.Closer
	sized           bool
	reading, closed atomic.Bool
}

func (b *lentBody) Read(p []byte) (int, error) {
	b.reading.Store(true)
	defer b.reading.Store(false)
	if b.closed.Load() {
		return 0, net.ErrClosed
	}
	return b.body.Read(p)
}

func (b *lentBody) Close() error {
	switch b.closed.Store(true); {
	case !b.reading.Load():
	case b.sized: // its bytes are on their way, so the read should end by itself
		time.AfterFunc(stopGrace, b.wake)
	default:
		b.wake()
	}
	return nil
}

func (b *lentBody) wake() {
	if b.reading.Load() {
		_ = b.client.Close()
	}
}

// turnedAway reports whether an HTTP/2 origin is known not to have acted on a request (RFC 9113, 8.7).
// net/http exports none of these errors.
func turnedAway(err error) bool {
	const refusedStream = 7
	var reset streamError
	if errors.As(err, &reset) {
		return reset.Code == refusedStream
	}
	return slices.Contains([]string{
		"http2: Transport received Server's graceful shutdown GOAWAY", "http2: client conn not usable",
	}, err.Error())
}

// A streamError has the fields of net/http's, which is all that errors.As asks of it.
type streamError struct {
	StreamID, Code uint32
	Cause          error
}

func (streamError) Error() string { return "the stream was reset" }
