package gateway

import (
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
)

// stockLife is how long sockets are kept for a burst of connections that may go on.
const stockLife = time.Second

// An opener is link.NewSockets in some namespace.
type opener func(family, kind, most int) ([]int, error)

func (open opener) one(family, kind int) (int, error) {
	fds, err := open(family, kind, 1)
	if err != nil {
		return -1, err
	}
	return fds[0], nil
}

// A stock holds IPv4 TCP sockets for connections into the sandbox. Each batch is twice the last, so
// a burst leaves fewer sockets over than it used, and a lone connection leaves none.
type stock struct {
	open    opener
	refills singleflight.Group

	mu     sync.Mutex
	spare  []int
	batch  int
	expiry *time.Timer
}

// take returns a socket in the sandbox, and may wait for it.
func (s *stock) take(family, kind int) (int, error) {
	if family != unix.AF_INET || kind != unix.SOCK_STREAM {
		return s.open.one(family, kind)
	}
	for {
		if fd, ok := s.atHand(); ok {
			return fd, nil
		}
		if _, err, _ := s.refills.Do("", s.refill); err != nil {
			return -1, err
		}
	}
}

func (s *stock) atHand() (fd int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.spare) - 1
	if last < 0 {
		return -1, false
	}
	fd, s.spare = s.spare[last], s.spare[:last]
	return fd, true
}

func (s *stock) refill() (any, error) {
	s.mu.Lock()
	s.batch = min(max(2*s.batch, 1), link.MaxBatch)
	batch := s.batch
	s.mu.Unlock()
	fds, err := s.open(unix.AF_INET, unix.SOCK_STREAM, batch)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spare = append(s.spare, fds...); s.expiry != nil {
		s.expiry.Stop()
	}
	s.expiry = time.AfterFunc(stockLife, s.drop)
	return nil, err
}

// drop closes the spare sockets, which would keep the sandbox's namespace alive.
func (s *stock) drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, fd := range s.spare {
		_ = unix.Close(fd)
	}
	s.spare, s.batch = nil, 0
}
