package lab

import (
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
)

// A host keeps this much of what it saw, so that bulk tests and long runs stay small.
const (
	maxBytes = 1 << 20
	maxItems = 10_000
)

// A Request is an HTTP request as it reached a host.
type Request struct {
	Method, Host, URI, Proto string
	// ServerName is the name in the ClientHello, if there was one.
	ServerName string
	Header     http.Header
	// Body is the start of what the handler has read.
	Body []byte
}

type seen struct {
	mu        sync.Mutex
	accepted  int
	open      map[*Conn]bool
	received  []byte
	requests  []*Request
	datagrams [][]byte
}

// Conns returns the number of connections that the host has accepted.
func (h *Host) Conns() int { return read(&h.seen, func() int { return h.seen.accepted }) }

// Open returns the number of connections that the host has not yet closed.
func (h *Host) Open() int { return read(&h.seen, func() int { return len(h.seen.open) }) }

// Received returns the first bytes that the host read from its connections, as on the wire.
func (h *Host) Received() []byte {
	return read(&h.seen, func() []byte { return slices.Clone(h.seen.received) })
}

// Datagrams returns the datagrams that reached the host.
func (h *Host) Datagrams() [][]byte {
	return read(&h.seen, func() [][]byte { return slices.Clone(h.seen.datagrams) })
}

// Requests returns the HTTP requests that reached the host.
func (h *Host) Requests() []Request {
	return read(&h.seen, func() (all []Request) {
		for _, r := range h.seen.requests {
			all = append(all, *r)
		}
		return all
	})
}

// Untouched fails the test if any connection or datagram has reached the host.
func (h *Host) Untouched(t T) {
	t.Helper()
	if conns, datagrams := h.Conns(), len(h.Datagrams()); conns+datagrams > 0 {
		t.Errorf("%s saw %d connections and %d datagrams, want none", h.Name, conns, datagrams)
	}
}

func read[V any](s *seen, get func() V) V {
	s.mu.Lock()
	defer s.mu.Unlock()
	return get()
}

func (s *seen) keep(to *[]byte, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*to = append(*to, data[:min(len(data), maxBytes-len(*to))]...)
}

func (s *seen) addDatagram(data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.datagrams) < maxItems {
		s.datagrams = append(s.datagrams, slices.Clone(data))
	}
}

func (s *seen) recordRequests(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		record := &Request{Method: r.Method, Host: r.Host, URI: r.RequestURI, Proto: r.Proto, Header: r.Header.Clone()}
		if r.TLS != nil {
			record.ServerName = r.TLS.ServerName
		}
		s.mu.Lock()
		if len(s.requests) < maxItems {
			s.requests = append(s.requests, record)
		}
		s.mu.Unlock()
		// The server looks at its own request's body to handle Expect, so that one stays as it is.
		copied := *r
		copied.Body = &body{ReadCloser: r.Body, seen: s, record: record}
		next.ServeHTTP(w, &copied)
	})
}

type body struct {
	io.ReadCloser
	seen   *seen
	record *Request
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.seen.keep(&b.record.Body, p[:n])
	return n, err
}

func (s *seen) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.open {
		_ = c.Conn.Close()
	}
}

type listener struct {
	net.Listener
	seen *seen
}

func (l *listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: raw, seen: l.seen}
	l.seen.mu.Lock()
	defer l.seen.mu.Unlock()
	if l.seen.open == nil {
		l.seen.open = map[*Conn]bool{}
	}
	l.seen.accepted++
	l.seen.open[c] = true
	return c, nil
}

// A Conn is a host's end of a TCP connection. It records what is read from it.
type Conn struct {
	net.Conn
	seen *seen
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.seen.keep(&c.seen.received, p[:n])
	return n, err
}

// Close ends the connection.
func (c *Conn) Close() error {
	c.seen.mu.Lock()
	delete(c.seen.open, c)
	c.seen.mu.Unlock()
	return c.Conn.Close()
}

// CloseWrite sends the end of the stream, and leaves the other direction open.
func (c *Conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// Reset ends the connection with a reset.
func (c *Conn) Reset() {
	_ = c.Conn.(*net.TCPConn).SetLinger(0)
	_ = c.Close()
}
