package inspect

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// watchDelay spares quick requests the cost of a second goroutine.
const watchDelay = 500 * time.Millisecond

// A watcher notices an HTTP/1 client that leaves while its request waits on the origin, so that
// the origin hears of it and stops work.
type watcher struct {
	timer *time.Timer

	mu      sync.Mutex
	h       *http1        // nil between requests
	reading chan struct{} // closed when the watcher's read has returned
}

func (w *watcher) start(h *http1) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.h = h
	if w.timer == nil {
		w.timer = time.AfterFunc(watchDelay, w.look)
	} else {
		w.timer.Reset(watchDelay)
	}
}

// stop hands the client's connection back to the caller. It may be called twice.
func (w *watcher) stop() {
	w.mu.Lock()
	h, reading := w.h, w.reading
	w.h, w.reading = nil, nil
	w.timer.Stop()
	w.mu.Unlock()
	if reading != nil {
		_ = h.conn.SetReadDeadline(time.Now())
		<-reading
		_ = h.conn.SetReadDeadline(time.Time{})
	}
}

func (w *watcher) look() {
	h, reading := w.claim()
	if h == nil {
		return
	}
	defer close(reading)
	switch _, err := h.in.Peek(1); {
	case errors.Is(err, io.EOF):
		// The client may have closed only its sending side. The origin is told just that, and
		// decides as it would with no proxy between them.
		h.x.sent.halfClose()
	case err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
		h.cancel()
	}
}

// claim takes over reading from the client, once the whole request is with the origin.
func (w *watcher) claim() (*http1, chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.h == nil || w.reading != nil {
		return nil, nil
	}
	if !w.h.x.sent.waiting() {
		w.timer.Reset(watchDelay)
		return nil, nil
	}
	w.reading = make(chan struct{})
	return w.h, w.reading
}

// A sentRequest links an exchange to the origin connection that has its whole request, for as
// long as the response is outstanding.
type sentRequest struct {
	mu     sync.Mutex
	origin *originConn
}

func (s *sentRequest) set(o *originConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.origin = o
}

func (s *sentRequest) waiting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.origin != nil
}

func (s *sentRequest) halfClose() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.origin != nil {
		s.origin.halfClose()
	}
}
