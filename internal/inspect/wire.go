package inspect

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// Only a small read buffer stays with a connection. The others are borrowed while a message moves.
const (
	readBufferSize = 4 << 10
	copyBufferSize = 32 << 10
	// bulkBufferSize takes over once a read has filled the smaller buffer.
	bulkBufferSize = 256 << 10
	// writeBufferSize holds a copy buffer and a head or chunk framing, so they leave in one write.
	writeBufferSize = copyBufferSize + 8<<10
)

var (
	readers     = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, readBufferSize) }}
	writers     = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBufferSize) }}
	copyBuffers = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}
	bulkBuffers = sync.Pool{New: func() any { return new([bulkBufferSize]byte) }}
)

var errHeadTooLarge = errors.New("the head is too large")

// A messageReader buffers a connection, and bounds what net/http's parsers may read as a head.
type messageReader struct {
	*bufio.Reader
	meter headMeter
}

// A headMeter is the connection, as its buffer reads it.
type headMeter struct {
	conn io.Reader
	// tab is nil between heads. It is charged for what the parser holds while it waits for more.
	tab                  *tab
	limit, read, charged int
	err                  error
}

func (m *headMeter) Read(p []byte) (int, error) {
	switch {
	case m.tab == nil:
		return m.conn.Read(p)
	case m.read >= m.limit:
		m.err = errHeadTooLarge
	case m.read > 0 && !m.tab.take(headFactor*m.read-m.charged):
		m.err = errOverBudget
	}
	if m.err != nil {
		return 0, m.err
	}
	m.charged = headFactor * m.read
	n, err := m.conn.Read(p[:min(len(p), m.limit-m.read)])
	m.read += n
	return n, err
}

func newMessageReader(conn io.Reader) *messageReader {
	r := &messageReader{Reader: readers.Get().(*bufio.Reader), meter: headMeter{conn: conn}}
	r.Reset(&r.meter)
	return r
}

// recycle gives up the buffer. Nothing may be reading from it.
func (r *messageReader) recycle() {
	r.Reset(nil)
	readers.Put(r.Reader)
}

func (r *messageReader) beginHead(limit int, t *tab) {
	r.meter.tab, r.meter.limit, r.meter.read = t, limit, r.Buffered()
}

// endHead lifts the bounds. If one was met, it returns that in place of the parser's error.
func (r *messageReader) endHead(err error) error {
	m := r.meter
	r.meter = headMeter{conn: m.conn}
	if m.charged > 0 {
		m.tab.give(m.charged)
	}
	return cmp.Or(m.err, err)
}

// A message is an HTTP/1.1 request or response, less its first line.
type message struct {
	header http.Header
	// extra holds whole header lines that belong to this hop.
	extra   string
	body    io.Reader // nil if there is none
	chunked bool
	// trailer is read once the body has ended.
	trailer *http.Header
	// ready says that the body's first bytes are at hand, so the head can wait to leave with them.
	ready bool
	// tab lends a larger buffer for the body.
	tab *tab
}

// write sends the message after a first line made of the given parts. Request.Write and
// Response.Write do not serve: they hold a stream's bytes back, and drop undeclared trailers.
func (m *message) write(conn io.Writer, line ...string) error {
	w := writers.Get().(*bufio.Writer)
	w.Reset(conn)
	defer func() {
		w.Reset(nil)
		writers.Put(w)
	}()
	// A bufio.Writer keeps its first error, and Flush returns it.
	for _, part := range line {
		_, _ = w.WriteString(part)
	}
	_ = m.header.Write(w)
	_, _ = w.WriteString(m.extra)
	if m.chunked {
		_, _ = w.WriteString("Transfer-Encoding: chunked\r\n" + announce(*m.trailer))
	}
	_, _ = w.WriteString("\r\n")
	if err := m.writeBody(w); err != nil {
		return err
	}
	return w.Flush()
}

func (m *message) writeBody(w *bufio.Writer) error {
	if m.body == nil {
		return nil
	}
	if !m.ready {
		if err := w.Flush(); err != nil {
			return err
		}
	}
	if !m.chunked {
		return stream(w, m.body, w.Flush, m.tab)
	}
	chunks := httputil.NewChunkedWriter(w)
	if err := stream(chunks, m.body, w.Flush, m.tab); err != nil {
		return err
	}
	_ = chunks.Close()
	_ = m.trailer.WriteSubset(w, forbiddenTrailers(*m.trailer))
	_, err := w.WriteString("\r\n")
	return err
}

// announce returns the Trailer header line for the declared trailers, if there are any.
func announce(trailer http.Header) string {
	var line string
	for name := range trailer {
		if httpguts.ValidHeaderFieldName(name) {
			line += "Trailer: " + name + "\r\n"
		}
	}
	return line
}

// forbiddenTrailers lists those that a recipient could take for framing, routing or credentials.
func forbiddenTrailers(trailer http.Header) map[string]bool {
	if len(trailer) == 0 {
		return nil
	}
	forbidden := map[string]bool{}
	for name := range trailer {
		forbidden[name] = !httpguts.ValidTrailerHeader(name)
	}
	return forbidden
}

// stream copies src to dst, flushing before each read that could wait. The last flush is the caller's.
func stream(dst io.Writer, src io.Reader, flush func() error, t *tab) error {
	small := copyBuffers.Get().(*[copyBufferSize]byte)
	defer copyBuffers.Put(small)
	var bulk *[bulkBufferSize]byte
	defer func() {
		if bulk != nil {
			bulkBuffers.Put(bulk)
		}
	}()
	for buf := small[:]; ; {
		n, readErr := src.Read(buf)
		if _, err := dst.Write(buf[:n]); err != nil {
			return err
		}
		if readErr == io.EOF {
			return nil
		}
		if err := errors.Join(readErr, flush()); err != nil {
			return err
		}
		if n == len(buf) && bulk == nil && t.borrow(bulkBufferSize) {
			bulk = bulkBuffers.Get().(*[bulkBufferSize]byte)
			buf = bulk[:]
		}
	}
}

// stripHopHeaders removes the headers that concern one connection alone (RFC 9110, 7.6.1).
// Upgrade stays for the caller to decide, and Content-Length whatever Connection says: without it
// the recipient would read the body as another message.
func stripHopHeaders(h http.Header) {
	for _, value := range h["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			name = strings.TrimSpace(name)
			if !strings.EqualFold(name, "Upgrade") && !strings.EqualFold(name, "Content-Length") {
				h.Del(name)
			}
		}
	}
	for _, name := range [...]string{
		"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate",
		"Te", "Trailer", "Transfer-Encoding",
	} {
		delete(h, name)
	}
}

func setLength(h http.Header, n int64) { h["Content-Length"] = []string{strconv.FormatInt(n, 10)} }
