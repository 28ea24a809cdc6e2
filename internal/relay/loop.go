// Package relay moves bytes between sockets. It knows nothing of policy.
//
// A few event loops serve every socket of a node, so an idle connection holds two descriptors and
// one small struct: no goroutine, buffer or pipe. Callbacks run on a loop and must not block.
package relay

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// maxLoops is past what one network card needs; more would only hold threads.
	maxLoops = 8
	// eventsPerTurn bounds how long a ready socket waits for the others.
	eventsPerTurn = 128
)

// A Relay is the event loops of one node.
type Relay struct {
	loops []*loop
	turn  atomic.Uint32
	pipes pipePool
}

// cores returns how many processors the process has, and gives Go's scheduler one more. Busy loops
// would otherwise hold them all, and its monitor would wake every 20 µs to take one back.
var cores = sync.OnceValue(func() int { return runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1) })

// New starts a loop for each processor: a new connection is mostly kernel time, spent on its loop's thread.
func New() (*Relay, error) {
	r := &Relay{}
	for range min(cores(), maxLoops) {
		l, err := newLoop()
		if err != nil {
			r.Close()
			return nil, fmt.Errorf("starting an event loop: %w", err)
		}
		r.loops = append(r.loops, l)
		go l.run()
	}
	return r, nil
}

// Close stops the loops. Close every Conn and Socket first.
func (r *Relay) Close() {
	for _, l := range r.loops {
		l.stop()
	}
	r.pipes.drain()
}

func (r *Relay) next() *loop {
	return r.loops[int(r.turn.Add(1))%len(r.loops)]
}

// A waiter is told when one of its descriptors is ready.
type waiter interface {
	ready(fd int, events uint32)
}

// A slot's serial tells events for a closed descriptor from those for its successor.
type slot struct {
	waiter waiter
	serial int32
}

type loop struct {
	epoll, wake int

	// Only the loop's own goroutine uses these.
	scratch *chunk
	batch   *Batch

	mu      sync.Mutex
	slots   []slot // by descriptor
	serial  int32
	stopped bool
}

func newLoop() (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err == nil {
		err = epollCtl(epoll, unix.EPOLL_CTL_ADD, wake, unix.EPOLLIN, 0)
	}
	if err != nil {
		closeFD(epoll)
		return nil, err
	}
	return &loop{epoll: epoll, wake: wake, scratch: new(chunk)}, nil
}

func (l *loop) run() {
	events := make([]unix.EpollEvent, eventsPerTurn)
	for {
		n, _ := unix.EpollWait(l.epoll, events, -1) // on a valid set, only a signal fails it
		for _, e := range events[:max(n, 0)] {
			if int(e.Fd) == l.wake {
				l.release()
				return
			}
			if w := l.waiterOf(e); w != nil {
				w.ready(int(e.Fd), e.Events)
			}
		}
	}
}

func (l *loop) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stopped {
		l.stopped = true
		_, _ = write(l.wake, []byte{1, 0, 0, 0, 0, 0, 0, 1}) // an empty eventfd takes any count
	}
}

func (l *loop) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	closeFD(l.wake)
	closeFD(l.epoll)
}

func (l *loop) waiterOf(e unix.EpollEvent) waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.slots[e.Fd]; s.serial == e.Pad {
		return s.waiter
	}
	return nil
}

func (l *loop) add(fd int, events uint32, w waiter) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return ErrClosed
	}
	if fd >= len(l.slots) {
		l.slots = append(l.slots, make([]slot, fd+1-len(l.slots))...)
	}
	l.serial++
	if err := epollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, events, l.serial); err != nil {
		return err
	}
	l.slots[fd] = slot{w, l.serial}
	return nil
}

// modify changes what fd waits for. The kernel then reports it again if it is ready.
func (l *loop) modify(fd int, events uint32) {
	l.control(unix.EPOLL_CTL_MOD, fd, events)
}

// remove is for a socket that outlives its descriptor. For any other, forget and close suffice.
func (l *loop) remove(fd int) {
	l.control(unix.EPOLL_CTL_DEL, fd, 0)
	l.forget(fd)
}

func (l *loop) control(op, fd int, events uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stopped {
		_ = epollCtl(l.epoll, op, fd, events, l.slots[fd].serial) // cannot fail once fd was added
	}
}

func (l *loop) forget(fd int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slots[fd] = slot{}
}
