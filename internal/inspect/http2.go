package inspect

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A client is on this machine, so small windows and frames do not slow it.
const (
	// uploadWindow is how much of a connection's request bodies may wait here. One may fill half of it.
	uploadWindow = 256 << 10
	frameSize    = 32 << 10
	// stopGrace is for a client to see an early answer and end its upload. Go's only falls silent,
	// and waits this long for the answer's end.
	stopGrace = time.Second
)

// serveHTTP2 hands the connection to net/http's server, and returns once it has ended and its
// requests are recorded.
func (c *client) serveHTTP2(ctx context.Context, conn net.Conn) {
	if !c.afford(http2Cost) {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	watched := &hangUpConn{Conn: conn}
	listener := &oneConn{conn: newBatchConn(watched), addr: conn.LocalAddr(), ended: make(chan struct{})}
	var running sync.RWMutex // read-locked by each handler
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if running.TryRLock() {
				defer running.RUnlock()
				c.serveStream(ctx, w, req, &watched.hungUp)
			}
		}),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(listener.ended)
			}
		},
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerConnection: uploadWindow, MaxReceiveBufferPerStream: uploadWindow / 2, MaxReadFrameSize: frameSize,
		},
		Protocols:                    http2Only(),
		MaxHeaderBytes:               maxRequestHead,
		ReadHeaderTimeout:            headTimeout,
		IdleTimeout:                  clientIdleTimeout,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	_ = server.Serve(listener) // always fails, with the listener's end
	running.Lock()
}

// http2Only makes net/http assume HTTP/2. It sees no TLS, which is below the batchConn.
func http2Only() *http.Protocols {
	var p http.Protocols
	p.SetUnencryptedHTTP2(true)
	return &p
}

func (c *client) serveStream(ctx context.Context, w http.ResponseWriter, req *http.Request, hungUp *atomic.Bool) {
	growStack()
	s := &http2Stream{w: w, req: req}
	x := newExchange(c, req, s)
	s.upload = &x.upload
	defer x.tab.settle()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	x.left = make(chan struct{}, 1)
	defer context.AfterFunc(req.Context(), func() {
		// A client that sends and hangs up has not taken its request back, as one that resets the stream has.
		if hungUp.Load() {
			select {
			case <-x.left:
			case <-ctx.Done():
			case <-time.After(lingerTimeout):
			}
		}
		cancel()
	})()
	x.run(ctx)
	if s.aborted {
		panic(http.ErrAbortHandler) // net/http's way to reset a stream
	}
	if !x.upload.ended.Load() {
		s.stopUpload(time.Now())
		_, _ = io.Copy(io.Discard, req.Body)
	}
}

// A hangUpConn notes that its client has gone.
type hangUpConn struct {
	net.Conn
	hungUp atomic.Bool
}

func (c *hangUpConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.hungUp.Store(true)
	}
	return n, err
}

// growStack makes a new goroutine's stack as large as a request needs, while it is cheap to move.
// Growing it step by step took a tenth of a request's time.
//
//go:noinline
func growStack() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}

// An http2Stream answers one HTTP/2 request.
type http2Stream struct {
	w       http.ResponseWriter
	req     *http.Request
	aborted bool
	upload  *upload
	// mayFlush says that a response has begun which the client may see before its upload ends.
	mayFlush bool
}

func (s *http2Stream) interim(status int, header http.Header) error {
	if status == http.StatusContinue {
		return nil // net/http sends it when the body is first read
	}
	maps.Copy(s.w.Header(), header)
	s.w.WriteHeader(status)
	clear(s.w.Header())
	return nil
}

func (s *http2Stream) respond(r *response) error {
	header := s.w.Header()
	header["Content-Type"], header["Date"] = nil, nil // else net/http makes them up
	maps.Copy(header, r.Header)
	// Once a response looks whole, curl 7.88 reads no more, not even the window that its upload waits for.
	earlyYes := r.StatusCode < http.StatusMultipleChoices && s.upload.count.Load() < s.upload.size
	// On a 204 HTTP/1 clients ignore a length, and nghttp2 fails the stream.
	if earlyYes || r.StatusCode == http.StatusNoContent {
		delete(header, "Content-Length")
	}
	s.w.WriteHeader(r.StatusCode)
	s.mayFlush = !earlyYes || r.hasBody(s.req)
	if !r.hasBody(s.req) {
		return nil
	}
	flush := http.NewResponseController(s.w).Flush
	// An empty response is ready, and so stays one frame: that is how gRPC tells a bare error.
	if !r.ready {
		if err := flush(); err != nil {
			return err
		}
	}
	if err := stream(s.w, r.body, flush, r.tab); err != nil {
		return err
	}
	for name, values := range r.Trailer {
		header[http.TrailerPrefix+name] = values
	}
	return nil
}

func (s *http2Stream) upgrade(*response) (io.Reader, net.Conn, error) {
	return nil, nil, errors.ErrUnsupported
}

// stopUpload gives the client time to end its body. net/http resets a stream that is answered before
// that, and curl 7.88 then shows a framing error in place of the answer. But the response cannot end
// meanwhile, and a stream of unknown length or in gRPC may be waiting for just that.
func (s *http2Stream) stopUpload(deadline time.Time) {
	if s.aborted || s.req.ContentLength < 0 || isGRPC(s.req) {
		_ = s.req.Body.Close()
		return
	}
	control := http.NewResponseController(s.w)
	if s.mayFlush {
		_ = control.Flush()
	}
	_ = control.SetReadDeadline(time.Now().Add(max(time.Until(deadline), stopGrace)))
}

// skipUpload waits for a small body that is on its way, so that no client has to break it off.
func (s *http2Stream) skipUpload() {
	if size := s.req.ContentLength; size > 0 && size <= uploadWindow/2 {
		_ = http.NewResponseController(s.w).SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, s.req.Body)
	}
}

func (s *http2Stream) abort() { s.aborted = true }

// oneConn is a listener that yields one connection, and fails once that has ended.
type oneConn struct {
	conn  net.Conn
	addr  net.Addr
	ended chan struct{}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	<-l.ended
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error { return nil }

func (l *oneConn) Addr() net.Addr { return l.addr }
