package event

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
)

// Copy writes every future event to w, from a goroutine of its own. A write that fails, as on a full
// disk, loses its events, and later ones are tried again. stop waits until those recorded so far are
// written, and returns how many were not, because w was too slow or failed, and the first failure.
func (l *Log) Copy(w io.Writer, format Format) (stop func() (missed uint64, err error)) {
	after, before, _ := l.position()
	c := &copier{w: w, format: format, after: after}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- l.Follow(ctx, Filter{}, after, c.write) }()
	return func() (uint64, error) {
		cancel()
		err := <-ended
		head, stored, _ := l.position()
		if errors.Is(err, context.Canceled) {
			err = cmp.Or(l.deliver(l.selection(Filter{}, c.after, head), c.write), c.write(nil, head))
		}
		return stored - before - c.written, cmp.Or(c.failure, err)
	}
}

type copier struct {
	w      io.Writer
	format Format

	after   Cursor
	written uint64
	failure error
	// buf holds the end of a line that a failure cut short. It goes first, so that lines stay whole.
	buf     []byte
	midLine bool
}

func (c *copier) write(events []Event, cursor Cursor) error {
	c.after = cursor
	for _, e := range events {
		c.buf = c.format(c.buf, e)
	}
	if len(c.buf) == 0 {
		return nil
	}
	n, err := c.w.Write(c.buf)
	c.written += uint64(bytes.Count(c.buf[:n], []byte{'\n'}))
	c.failure = cmp.Or(c.failure, err)
	if n > 0 {
		c.midLine = c.buf[n-1] != '\n'
	}
	rest := c.buf[n:]
	if c.buf = c.buf[:0]; c.midLine {
		c.buf = append(c.buf, rest[:bytes.IndexByte(rest, '\n')+1]...)
	}
	return nil
}
