package inspect

import (
	"net"
	"runtime"
	"sync"
	"time"
)

// batchCost is a batch that is filling and one that is leaving.
const batchCost = 2 * copyBufferSize

// A batchConn joins the writes of an HTTP/2 connection. net/http flushes after nearly every frame,
// which would cost a TLS record and a system call each. Nothing waits for a timer: a batch leaves as
// soon as the goroutines that are ready have had their turn.
type batchConn struct {
	net.Conn
	sent chan struct{} // closed when the sender has ended

	mu      sync.Mutex
	changed sync.Cond
	batch   *[copyBufferSize]byte // nil while there is nothing to send
	size    int
	err     error
}

func newBatchConn(conn net.Conn) *batchConn {
	c := &batchConn{Conn: conn, sent: make(chan struct{})}
	c.changed.L = &c.mu
	go c.send()
	return c
}

// Write waits only while the batch is full. A failure to send shows in a later call, and in Read.
func (c *batchConn) Write(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for n < len(p) && c.err == nil {
		if c.size == copyBufferSize {
			c.changed.Wait()
			continue
		}
		if c.batch == nil {
			c.batch = copyBuffers.Get().(*[copyBufferSize]byte)
			c.changed.Broadcast()
		}
		copied := copy(c.batch[c.size:], p[n:])
		n, c.size = n+copied, c.size+copied
	}
	return n, c.err
}

func (c *batchConn) send() {
	defer close(c.sent)
	for batch, size := c.next(); batch != nil; batch, size = c.next() {
		_, err := c.Conn.Write(batch[:size])
		copyBuffers.Put(batch)
		if err != nil {
			c.stop(err)
			_ = c.Conn.Close()
			return
		}
	}
}

// next waits for a batch. It returns nil once the connection is closed and all has been sent.
func (c *batchConn) next() (batch *[copyBufferSize]byte, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.batch == nil && c.err == nil {
		c.changed.Wait()
	}
	if c.size < copyBufferSize {
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	batch, size, c.batch, c.size = c.batch, c.size, nil, 0
	c.changed.Broadcast()
	return batch, size
}

func (c *batchConn) stop(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	c.changed.Broadcast()
}

// Close first sends what was written, unless the peer has stopped reading.
func (c *batchConn) Close() error {
	c.stop(net.ErrClosed)
	_ = c.SetWriteDeadline(time.Now().Add(lingerTimeout))
	<-c.sent
	return c.Conn.Close()
}
