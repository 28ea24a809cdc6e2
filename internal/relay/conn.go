package relay

import (
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Conn passes through these stages, in any order that its Handler asks for:
//
//	Peek  the client's bytes go to the handler and no further
//	Join  an origin is attached, and its bytes flow to the client
//	Open  the client's bytes flow to the origin
//
// It ends when both sides have, with Reset or Finish, or with Detach.
//
// Its sockets are set to reset when they are closed, until a clean end is known. Else the kernel would
// close them cleanly if the process died, and both sides could take part of a stream for the whole.

// ErrClosed is returned for a Conn or Relay that has ended.
var ErrClosed = net.ErrClosed

// A Handler steers one Conn. Its methods are called with no lock held, and must not block.
type Handler interface {
	// Peeked gets all that the client has sent since Peek, valid during the call, and reports
	// whether it needs more. An error (io.EOF, os.ErrDeadlineExceeded) means that none will come.
	Peeked(data []byte, err error) (more bool)
	// DialFailed says that the joined origin never connected. Another may be joined.
	DialFailed(err error)
	// Ended is called once, unless the Conn is detached, with the bytes read from each side.
	Ended(sent, received int64)
}

type valve uint8

const (
	shut valve = iota
	peeking
	open
)

// A Conn is a client's TCP connection and, once joined, its origin's.
type Conn struct {
	relay   *Relay
	loop    *loop
	handler Handler

	mu             sync.Mutex
	client, origin side
	valve          valve // for the client's bytes
	peeked         []byte
	peekBy         time.Time
	peekLate       bool
	dialing        bool
	ended          bool
	severed        bool // ended, but its sockets are yet to be closed
	peekTimer      *time.Timer
	dialTimer      *time.Timer
}

// Init prepares c to take over the client's socket. Nothing is read before Peek or Open.
func (c *Conn) Init(r *Relay, client int, h Handler) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.relay, c.loop, c.handler = r, r.next(), h
	c.client, c.origin = side{fd: client}, side{fd: -1}
	resetOnClose(client, true)
	err := c.loop.add(client, readEvents, c)
	if err != nil {
		c.ended = true
		Abort(client)
	}
	return err
}

// Peek shows the client's bytes to the handler, after those in first, for d or, if that is 0, with
// no deadline. Peeked is always called on the Conn's loop.
func (c *Conn) Peek(first []byte, d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.valve, c.peeked = peeking, append([]byte(nil), first...)
		c.setPeekDeadline(d)
		c.nudge(&c.client, len(first) > 0)
	}
}

// PeekFor sets a new deadline. It is called from Peeked.
func (c *Conn) PeekFor(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.setPeekDeadline(d)
	}
}

func (c *Conn) setPeekDeadline(d time.Duration) {
	stop(&c.peekTimer)
	if c.peekLate = false; d > 0 {
		c.peekBy, c.peekTimer = time.Now().Add(d), time.AfterFunc(d, c.peekExpired)
	}
}

func (c *Conn) peekExpired() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended && c.peekTimer != nil && !time.Now().Before(c.peekBy) { // else it was replaced as it fired
		c.peekLate = true
		c.nudge(&c.client, true)
	}
}

// Reply sends the client a short message of Postern's own. Nothing else may be on its way there.
func (c *Conn) Reply(message []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		_, _ = send(c.client.fd, message, 0) // an empty send buffer takes it; a dead client shows on the next read
	}
}

// Join takes over a socket that is connected or connecting, and makes it the origin.
func (c *Conn) Join(origin int) {
	c.mu.Lock()
	if c.ended {
		c.mu.Unlock()
		Abort(origin)
		return
	}
	c.origin = side{fd: origin, wantsRoom: true}
	resetOnClose(origin, true)
	err := c.loop.add(origin, c.origin.events(), c)
	if c.dialing = err == nil; err != nil {
		c.origin.fd = -1
	}
	c.mu.Unlock()
	if err != nil {
		Abort(origin)
		c.handler.DialFailed(err)
	}
}

// DialFor gives up on the origin if it has not connected after d.
func (c *Conn) DialFor(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialing && !c.ended {
		c.dialTimer = time.AfterFunc(d, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.dialing && !c.ended {
				c.dropOrigin(unix.ETIMEDOUT)
			}
		})
	}
}

// Open lets the client's bytes flow, starting with first: those that the handler has peeked at.
func (c *Conn) Open(first []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.valve = open
	c.client.total += int64(len(first))
	stop(&c.peekTimer)
	if len(first) > 0 && c.origin.fd >= 0 {
		// A near origin has connected by now, and trying saves waiting to be told so.
		n, err := send(c.origin.fd, first, 0)
		if first = first[n:]; err == nil {
			c.connected()
		} else if !errors.Is(err, unix.EAGAIN) {
			c.origin.failure = err // the kernel reports it only once
		}
	}
	if len(first) > 0 {
		c.client.backlog = append([]byte(nil), first...)
	}
	c.nudge(&c.client, len(first) > 0 && c.origin.fd >= 0)
}

// Reset ends both sides with a reset. No byte is relayed after it returns.
func (c *Conn) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(closeFD)
}

// Finish is Reset, except that a side which has been handed all of the other's bytes, and their end,
// is closed cleanly. The kernel then still delivers them.
func (c *Conn) Finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ended:
	case c.client.finished:
		c.closeSide(&c.origin, closeCleanly)
	case c.origin.finished:
		c.closeSide(&c.client, closeCleanly)
	}
	c.end(closeFD)
}

// Progress reports whether Finish would lose none of the client's bytes, or of the origin's, and if
// it would, whether they wait for the other side to read.
func (c *Conn) Progress(ofOrigin bool) (passed, blocked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ofOrigin {
		return c.origin.finished, c.client.full
	}
	return c.client.finished, c.origin.full
}

// Sever is the urgent part of Reset, and a quarter of its work: the client gets its reset, and no
// byte is relayed after it returns. It reports whether that could be done. Either way, Reset must follow.
func (c *Conn) Sever() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended || c.dialing || c.origin.fd < 0 {
		return false
	}
	c.ended, c.severed = true, true
	c.loop.remove(c.client.fd) // or the reset wakes the loop, which costs more than the reset
	return disconnect(c.client.fd)
}

// Close ends both sides cleanly, after a Reply.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(closeCleanly)
}

// Detach drops the origin, if there is one, and hands the client's socket to the caller.
func (c *Conn) Detach() (fd int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return -1, ErrClosed
	}
	fd, c.client.fd = c.client.fd, -1
	c.loop.remove(fd)
	resetOnClose(fd, false)
	c.release(closeCleanly)
	return fd, nil
}

func (c *Conn) connected() {
	c.dialing = false
	stop(&c.dialTimer)
}

// dropOrigin, like end and show, gives up the lock while the handler runs.
func (c *Conn) dropOrigin(err error) {
	c.connected()
	c.closeSide(&c.origin, closeFD)
	c.mu.Unlock()
	defer c.mu.Lock()
	c.handler.DialFailed(err)
}

func (c *Conn) end(closer func(int)) {
	if c.ended && !c.severed {
		return
	}
	c.severed = false
	c.release(closer)
	sent, received := c.client.total, c.origin.total
	c.mu.Unlock()
	defer c.mu.Lock()
	c.handler.Ended(sent, received)
}

func (c *Conn) release(closer func(int)) {
	c.ended, c.peeked = true, nil
	stop(&c.peekTimer)
	stop(&c.dialTimer)
	c.closeSide(&c.client, closer)
	c.closeSide(&c.origin, closer)
}

func (c *Conn) closeSide(s *side, closer func(int)) {
	if s.fd >= 0 {
		c.loop.forget(s.fd)
		closer(s.fd)
	}
	if s.pipe != nil {
		c.relay.pipes.discard(s.pipe)
	}
	*s = side{fd: -1, total: s.total}
}

func stop(timer **time.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}
