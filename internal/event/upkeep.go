package event

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// retryDelay is how soon a failing disk is tried again.
	retryDelay = 2 * time.Second
	// checkpointInterval bounds how many events Open replays to bring the summaries up to date.
	checkpointInterval = time.Minute
	// expiryInterval is how long expired events may stay on disk. Queries never return them.
	expiryInterval = time.Hour
)

// upkeep is the state of tend, which alone replaces or removes segments.
type upkeep struct {
	timer      *time.Timer
	finished   bool
	failedAt   time.Time // zero while the disk works
	expiredAt  time.Time
	savedAt    time.Time
	savedUntil Cursor
}

func (l *Log) tendSoon() {
	if l.tendDue.CompareAndSwap(false, true) {
		go l.tend()
	}
}

func (l *Log) tend() {
	l.tendMu.Lock()
	defer l.tendMu.Unlock()
	l.tendDue.Store(false)
	if l.finished {
		return
	}
	if time.Since(l.expiredAt) >= expiryInterval {
		l.expire()
	}
	if l.opts.Dir != "" {
		l.tendDisk()
	}
	l.trim((*segment).unsaved, l.memoryLimit())
}

func (l *Log) memoryLimit() int {
	if l.opts.Dir == "" {
		return l.opts.MaxBytes
	}
	return memoryBytes
}

func (l *Log) tendDisk() {
	if time.Since(l.failedAt) < retryDelay {
		return
	}
	err := l.saveSegments()
	if err == nil {
		l.trim(func(*segment) bool { return true }, l.opts.MaxBytes)
	}
	if err == nil && time.Since(l.savedAt) >= checkpointInterval {
		err = l.checkpoint()
	}
	next := checkpointInterval
	if err == nil {
		l.failedAt = time.Time{}
	} else {
		if l.failedAt.IsZero() {
			l.opts.Warn(fmt.Errorf("cannot write the event log, so recent events are kept in memory until it can be: %w", err))
		}
		l.failedAt, next = time.Now(), retryDelay
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(next, l.tend)
	}
	l.timer.Reset(next)
}

func (l *Log) finish() error {
	l.tendMu.Lock()
	defer l.tendMu.Unlock()
	done := l.finished || l.opts.Dir == ""
	l.finished = true
	if l.timer != nil {
		l.timer.Stop()
	}
	if done {
		return nil
	}
	if err := l.saveSegments(); err != nil {
		return err
	}
	return l.checkpoint()
}

func (l *Log) expire() {
	l.expiredAt = time.Now()
	cutoff := l.expiredAt.Add(-l.opts.MaxAge)
	l.mu.Lock()
	maps.DeleteFunc(l.summaries, func(_ string, t *tally) bool { return !t.Ended.IsZero() && t.Ended.Before(cutoff) })
	l.mu.Unlock()
	l.sweep(func(s *segment) bool { return s.oldest < cutoff.UnixNano() }, func(r record) bool { return r.time() < cutoff.UnixNano() })
}

// sizeOf adds up the chosen segments. The caller holds mu.
func (l *Log) sizeOf(chosen func(*segment) bool) (size int) {
	for _, s := range l.segments {
		if chosen(s) {
			size += s.size
		}
	}
	return size
}

// trim brings the chosen segments a tenth under limit, if they are over it.
func (l *Log) trim(chosen func(*segment) bool, limit int) {
	excess := l.excess(chosen, limit)
	if excess == nil {
		return
	}
	holdsExcess := func(s *segment) bool {
		return chosen(s) && slices.ContainsFunc(s.shares, func(sh share) bool { return *excess.of(sh.source.Value()) > 0 })
	}
	l.sweep(holdsExcess, func(r record) bool {
		left := excess[string(r.source())]
		if left == nil || *left <= 0 {
			return false
		}
		*left -= len(r)
		return true
	})
}

// usage counts bytes by source.
type usage map[string]*int

func (u usage) of(source string) *int {
	if u[source] == nil {
		u[source] = new(int)
	}
	return u[source]
}

// excess returns how much each sandbox holds above its fair share, or nil if all fits in limit. The
// share is the same for all, and what the quiet ones leave unused goes to the rest.
func (l *Log) excess(chosen func(*segment) bool, limit int) usage {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.sizeOf(chosen) <= limit {
		return nil
	}
	used := usage{}
	for _, s := range l.segments {
		if chosen(s) {
			for _, sh := range s.shares {
				*used.of(sh.source.Value()) += sh.size
			}
		}
	}
	room := limit - limit/10
	for i, size := range slices.SortedFunc(maps.Values(used), func(a, b *int) int { return *a - *b }) {
		kept := min(*size, room/(len(used)-i))
		*size, room = *size-kept, room-kept
	}
	return used
}

// sweep takes the records that drop picks out of the affected segments, oldest first. It joins
// neighbours that have become small, so that the number of files stays bounded.
func (l *Log) sweep(affected func(*segment) bool, drop func(record) bool) {
	var joined *segment
	var olds []*segment
	for _, s := range l.snapshot() {
		rewrite, small := l.claim(s, affected)
		if rewrite || small && joined != nil {
			if data, err := l.read(s); err == nil {
				if joined == nil {
					joined = newSegment(s.id)
				}
				joined.appendExcept(data, func(r record) bool { return rewrite && drop(r) })
				if olds = append(olds, s); joined.size < l.segmentSize/2 {
					continue
				}
			}
		}
		l.replace(olds, joined)
		joined, olds = nil, nil
	}
	l.replace(olds, joined)
}

// claim reports whether s is affected, and then closes it, or else whether it is closed and small.
func (l *Log) claim(s *segment, affected func(*segment) bool) (rewrite, small bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if affected(s) {
		s.close()
		return true, false
	}
	return false, s.open == nil && s.size < l.segmentSize/2
}

func (l *Log) snapshot() []*segment {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Clone(l.segments)
}
