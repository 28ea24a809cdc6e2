package relay

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pipeSize is the most that a plain user may ask for by default.
	pipeSize = 1 << 20
	// maxPipes keeps a user well under the kernel's 64 MiB for all their pipes, past which every
	// new pipe of theirs would shrink. Stalled streams beyond these are copied instead.
	maxPipes = 24
	// pipeRest is how often unused pipes are closed.
	pipeRest = time.Second
)

// A chunk holds the bytes of one read.
type chunk [64 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

type pipe struct{ out, in int }

func (p *pipe) close() {
	closeFD(p.out)
	closeFD(p.in)
}

// A pipePool lends pipes for as long as bytes sit in them.
type pipePool struct {
	mu      sync.Mutex
	free    []*pipe
	open    int
	resting bool // a drain is scheduled
}

// get returns nil if no pipe is to be had.
func (pool *pipePool) get() *pipe {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if n := len(pool.free); n > 0 {
		p := pool.free[n-1]
		pool.free = pool.free[:n-1]
		return p
	}
	var fds [2]int
	if pool.open == maxPipes || unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller pipe works too
	pool.open++
	return &pipe{out: fds[0], in: fds[1]}
}

// put takes back an empty pipe.
func (pool *pipePool) put(p *pipe) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.free = append(pool.free, p)
	if !pool.resting {
		pool.resting = true
		time.AfterFunc(pipeRest, pool.drain)
	}
}

// discard closes a pipe that still holds bytes, which must never reach another connection.
func (pool *pipePool) discard(p *pipe) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	p.close()
	pool.open--
}

func (pool *pipePool) drain() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, p := range pool.free {
		p.close()
	}
	pool.open -= len(pool.free)
	pool.free, pool.resting = nil, false
}
