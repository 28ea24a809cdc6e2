package relay

import (
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// acceptsPerTurn keeps one sandbox's flood of connections from starving its neighbours.
	acceptsPerTurn = 64
	// acceptPause is how long connections wait in the kernel's queue when descriptors run out.
	acceptPause = 50 * time.Millisecond
)

// A Socket is a listening or datagram socket that any goroutine may use or close. The descriptor
// is closed when its last use ends, so that nothing is ever sent to a successor of the same number.
type Socket struct {
	fd      int
	loop    *loop
	onReady func()
	uses    atomic.Int32 // the socket's own being open counts as one
	closed  atomic.Bool
}

// NewSocket takes over fd.
func NewSocket(fd int) *Socket {
	s := &Socket{fd: fd}
	s.uses.Store(1)
	return s
}

// Accept calls take with each new connection. When the node has no descriptor for one, it calls
// stalled, and tries again shortly.
func (r *Relay) Accept(s *Socket, take func(fd int), stalled func(error)) error {
	return s.watch(r.next(), func() {
		for range acceptsPerTurn {
			fd, err := accept(s.fd)
			switch {
			case err == nil:
				take(fd)
			case Exhausted(err):
				stalled(err)
				s.pause()
				return
			case errors.Is(err, unix.EINVAL): // root in a sandbox can destroy a listener there
				s.Close()
				return
			default:
				return
			}
		}
	})
}

// Exhausted reports whether err says that the node is out of descriptors or memory.
func Exhausted(err error) bool {
	var errno unix.Errno
	return errors.As(err, &errno) && (errno == unix.EMFILE || errno == unix.ENFILE || errno == unix.ENOBUFS || errno == unix.ENOMEM)
}

// Receive calls take with each batch of datagrams, or with the error that an earlier send drew.
// The batch is valid during the call.
func (r *Relay) Receive(s *Socket, take func(*Batch, error)) error {
	l := r.next()
	return s.watch(l, func() {
		if l.batch == nil {
			l.batch = newBatch()
		}
		if err := l.batch.receive(s.fd); !errors.Is(err, unix.EAGAIN) {
			take(l.batch, err)
			l.batch.Out.Flush()
		}
	})
}

func (s *Socket) watch(l *loop, onReady func()) error {
	s.loop, s.onReady = l, onReady
	err := l.add(s.fd, unix.EPOLLIN, s)
	if err != nil {
		s.loop = nil
	}
	return err
}

func (s *Socket) ready(int, uint32) {
	if s.acquire() {
		s.onReady()
		s.release()
	}
}

// Busy reports whether anything has arrived whose callback has yet to return.
func (s *Socket) Busy() bool {
	if !s.acquire() {
		return false
	}
	defer s.release()
	const idleUses = 2 // its being open, and this call
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}, 0)
	return ready != 0 || s.uses.Load() > idleUses
}

func (s *Socket) pause() {
	s.loop.modify(s.fd, 0)
	time.AfterFunc(acceptPause, func() {
		if s.acquire() {
			s.loop.modify(s.fd, unix.EPOLLIN)
			s.release()
		}
	})
}

// Close stops the callbacks, and closes the descriptor as soon as none is running.
func (s *Socket) Close() {
	if !s.closed.Swap(true) {
		s.release()
	}
}

func (s *Socket) acquire() bool {
	for !s.closed.Load() {
		if n := s.uses.Load(); n > 0 && s.uses.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (s *Socket) release() {
	if s.uses.Add(-1) > 0 {
		return
	}
	if s.loop != nil {
		s.loop.remove(s.fd) // another process may hold the socket too
	}
	closeFD(s.fd)
}
