package relay

import (
	"cmp"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	readEvents = unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET
	// movesPerTurn is how many reads a stream gets before the other connections have their turn.
	movesPerTurn = 8
	// bulkRead is the read size from which splice's two calls beat two copies.
	bulkRead = 16 << 10
)

// A side is one socket of a Conn, and the bytes read from it that the other has not taken yet.
type side struct {
	fd      int
	total   int64
	failure error

	backlog []byte
	chunk   *chunk // behind backlog, if that was borrowed
	pipe    *pipe
	piped   int

	readable  bool // since the last edge, no read has drained it
	hungUp    bool // its FIN has arrived, perhaps behind unread bytes
	careful   bool // a short read proves nothing: there is an error or urgent data
	eof       bool
	finished  bool // its end has been passed on
	bulk      bool
	full      bool // its send buffer
	wantsRoom bool // it is registered for EPOLLOUT
}

func (s *side) events() uint32 {
	if s.wantsRoom {
		return readEvents | unix.EPOLLOUT
	}
	return readEvents
}

func (s *side) note(events uint32) {
	s.readable = s.readable || events&^unix.EPOLLOUT != 0
	s.hungUp = s.hungUp || events&unix.EPOLLRDHUP != 0
	s.careful = s.careful || events&(unix.EPOLLERR|unix.EPOLLPRI) != 0
	s.full = s.full && events&(unix.EPOLLOUT|unix.EPOLLERR|unix.EPOLLHUP) == 0
}

// nudge has the loop look at s again, if there is work that no new edge would announce.
func (c *Conn) nudge(s *side, force bool) {
	if force || s.eof {
		s.wantsRoom = true // room is there, so the event comes at once
	}
	if force || s.eof || s.readable {
		c.loop.modify(s.fd, s.events())
	}
}

func (c *Conn) ready(fd int, events uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch failed := events&unix.EPOLLERR != 0; {
	case c.ended:
		return
	case fd == c.client.fd:
		c.client.note(events)
		if failed {
			c.client.failure = unix.ECONNRESET
		}
	case fd == c.origin.fd:
		c.origin.note(events)
		if c.dialing {
			c.settleDial(events)
		}
	}
	if !c.ended && c.valve == peeking && c.client.failure == nil {
		c.peek()
	}
	if !c.ended {
		c.relayBoth()
	}
}

func (c *Conn) settleDial(events uint32) {
	if events&unix.EPOLLERR == 0 && c.origin.failure == nil {
		c.connected()
		return
	}
	// An origin that connected, spoke and reset must be heard. Else this gives the dial's error.
	n, err := read(c.origin.fd, c.loop.scratch[:1], unix.MSG_PEEK)
	if n > 0 {
		c.connected()
		return
	}
	c.dropOrigin(cmp.Or[error](c.origin.failure, err, unix.ECONNRESET))
}

func (c *Conn) peek() {
	if len(c.peeked) > 0 && !c.client.readable {
		c.show(c.peeked, nil)
	}
	for !c.ended && c.valve == peeking && (c.client.readable || c.client.eof) {
		data, err := c.client.read(c.loop.scratch)
		if err != nil {
			c.client.failure = err
			return
		}
		if len(c.peeked) > 0 {
			data = append(c.peeked, data...)
		}
		if c.client.eof {
			err = io.EOF
		}
		c.show(data, err)
		if err != nil {
			return
		}
	}
	if !c.ended && c.valve == peeking && c.peekLate {
		c.peekLate = false
		c.show(c.peeked, os.ErrDeadlineExceeded)
	}
}

func (c *Conn) show(data []byte, err error) {
	own := len(c.peeked) > 0 // else data is in the loop's scratch space
	c.valve, c.peeked = shut, nil
	c.mu.Unlock()
	more := c.handler.Peeked(data, err)
	c.mu.Lock()
	if more && !c.ended {
		if c.valve, c.peeked = peeking, data; !own {
			c.peeked = append([]byte(nil), data...)
		}
	}
}

// relayBoth moves what it can. After a failure, what has already arrived is still passed on
// (an origin's answer to an upload that it cut short), and then both sides are reset.
func (c *Conn) relayBoth() {
	client, origin := &c.client, &c.origin
	if origin.fd >= 0 && !c.dialing {
		if c.valve == open {
			c.pump(client, origin)
		}
		c.pump(origin, client)
	}
	if client.failure != nil || origin.failure != nil && !c.dialing {
		c.end(closeFD)
	} else if client.finished && origin.finished {
		c.end(closeCleanly)
	}
}

func (c *Conn) pump(from, to *side) {
	for range movesPerTurn {
		if to.failure != nil || !c.flush(from, to) {
			return
		}
		if from.eof {
			from.finish(to)
			return
		}
		if !from.readable || to.full {
			return
		}
		if err := c.move(from, to); err != nil {
			from.failure = err
			return
		}
	}
	if to.failure == nil && c.flush(from, to) {
		if from.eof {
			from.finish(to)
		} else if from.readable {
			c.nudge(from, true)
		}
	}
}

// finish passes on a half-close. After a failed write a reset reads as an end of file, which must
// not reach the other side as a clean one.
func (s *side) finish(to *side) {
	if !s.finished && s.failure == nil {
		if s.finished = true; !to.finished {
			closeWrite(to.fd)
		}
	}
}

// move reads once, into a pipe or the loop's scratch space, and passes on what it can.
func (c *Conn) move(from, to *side) error {
	if from.bulk && !from.careful {
		// Reading only what can be written keeps a slow reader from holding a pipe.
		room := sendRoom(to.fd)
		if room == 0 {
			to.full, to.wantsRoom = true, true
			c.loop.modify(to.fd, to.events()) // which has the kernel say when there is room
			return nil
		}
		if p := c.relay.pipes.get(); p != nil {
			return c.spliceIn(from, p, min(room, pipeSize))
		}
	}
	data, err := from.read(c.loop.scratch)
	from.total += int64(len(data))
	from.bulk = len(data) >= bulkRead
	from.backlog = data
	if !c.flush(from, to) {
		from.chunk, c.loop.scratch = c.loop.scratch, chunks.Get().(*chunk)
	}
	return err
}

func (c *Conn) spliceIn(from *side, p *pipe, most int) error {
	n, err := splice(from.fd, p.in, most)
	if n > 0 {
		from.pipe, from.piped = p, n
		from.total += int64(n)
		return nil
	}
	c.relay.pipes.put(p)
	if errors.Is(err, unix.EAGAIN) {
		from.readable = false
		return nil
	}
	from.bulk = false // splice also returns 0 at urgent data, so let read confirm the end
	return err
}

func (s *side) read(space *chunk) ([]byte, error) {
	if s.eof {
		return nil, nil
	}
	n, err := read(s.fd, space[:], 0)
	switch {
	case errors.Is(err, unix.EAGAIN):
		s.readable, err = false, nil
	case err != nil:
	case n == 0:
		s.readable, s.eof = false, true
	case n < len(space) && !s.careful:
		// The queue is empty, and asking again would only cost a call.
		s.readable, s.eof = false, s.hungUp
	}
	return space[:n], err
}

// flush writes what was read from one side to the other, and reports whether that was all.
func (c *Conn) flush(from, to *side) bool {
	for len(from.backlog) > 0 || from.piped > 0 {
		if to.full {
			return false
		}
		if err := from.writeTo(to); errors.Is(err, unix.EAGAIN) {
			c.awaitRoom(to)
		} else if err != nil {
			to.failure, to.readable, to.careful = err, true, true
			return false
		}
	}
	if from.pipe != nil {
		c.relay.pipes.put(from.pipe)
	}
	if from.chunk != nil {
		chunks.Put(from.chunk)
	}
	from.backlog, from.chunk, from.pipe = nil, nil, nil
	return true
}

func (s *side) writeTo(to *side) error {
	if s.piped > 0 {
		n, err := splice(s.pipe.out, to.fd, s.piped)
		s.piped -= n
		return err
	}
	var flags uintptr
	if s.eof && !s.careful {
		flags = unix.MSG_MORE // the FIN follows at once, and can share the segment
	}
	n, err := send(to.fd, s.backlog, flags)
	s.backlog = s.backlog[n:]
	return err
}

func (c *Conn) awaitRoom(s *side) {
	s.full = true
	if !s.wantsRoom {
		s.wantsRoom = true
		c.loop.modify(s.fd, s.events())
	}
}
