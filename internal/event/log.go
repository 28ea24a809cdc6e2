package event

// An event passes three stages, each of which can be slow without holding up the one before:
//
//	Record  copies it into a bounded queue;
//	drain   sums it up and appends it to the last segment, in memory, and wakes followers;
//	tend    writes segments to disk, and keeps them within their limits.
//
// The last two run on timers, so an idle log has no goroutine and no descriptor.

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultMaxBytes holds about two million events.
	DefaultMaxBytes = 256 << 20
	// DefaultMaxAge is how long events are kept.
	DefaultMaxAge = 7 * 24 * time.Hour

	// memoryBytes caps a log that has no disk, or whose disk fails.
	memoryBytes = 8 << 20
	// maxSegment bounds what one step of a query reads.
	maxSegment = 2 << 20
	// batchDelay lets a thousand events share one wake-up at full rate, and looks instant to people.
	batchDelay = 20 * time.Millisecond
	// queueSize is over half a second at full rate. Past half of it, a sandbox may add only
	// queueShare events, so that it is the noisy one whose events are dropped.
	queueSize  = 1 << 16
	queueShare = 64
)

// Options configure a Log.
type Options struct {
	// Dir holds the log, and is made if need be. If empty, the log is kept in memory.
	Dir string
	// MaxBytes caps the stored events. At the cap, the sandboxes with the most lose their oldest.
	MaxBytes int
	// MaxAge is how long events, and the summaries of removed sandboxes, are kept.
	MaxAge time.Duration
	// Warn is called once when the disk starts to fail, and not again until it has recovered.
	Warn func(error)
}

// A Log holds a node's events and their summaries. It is safe for concurrent use, and every read
// sees all that was recorded before it.
type Log struct {
	opts        Options
	segmentSize int
	dropped     atomic.Uint64

	queueMu sync.Mutex
	queue   []Event
	crowd   map[string]int // events queued for each sandbox since the queue was half full
	closed  bool

	drainMu sync.Mutex
	spare   []Event

	mu        sync.RWMutex
	segments  []*segment
	head      Cursor
	stored    uint64 // events appended since Open
	summaries map[string]*tally
	endings   int
	changed   chan struct{} // closed and replaced when head moves

	tendDue atomic.Bool
	tendMu  sync.Mutex
	upkeep
}

// Open returns the log in o.Dir, with what an earlier process left there.
func Open(o Options) (*Log, error) {
	if o.Dir == "" {
		o.MaxBytes = cmp.Or(o.MaxBytes, memoryBytes)
	}
	o.MaxBytes, o.MaxAge = cmp.Or(o.MaxBytes, DefaultMaxBytes), cmp.Or(o.MaxAge, DefaultMaxAge)
	if o.Warn == nil {
		o.Warn = func(error) {}
	}
	l := &Log{opts: o, segmentSize: min(o.MaxBytes/32, maxSegment), summaries: map[string]*tally{}, changed: make(chan struct{})}
	if o.Dir != "" {
		if err := l.load(); err != nil {
			return nil, err
		}
		l.tendSoon()
	}
	// Starting from the clock puts new cursors above any that a crash lost, but a client has seen.
	l.head = max(l.head, Cursor(time.Now().UnixMicro()))
	return l, nil
}

// Record adds an event. It never waits: if the log cannot keep up, the event is dropped and counted.
func (l *Log) Record(e Event) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	if l.closed || len(l.queue) >= queueSize/2 && !e.isMarker() && !l.squeezeIn(e.Sandbox) {
		l.dropped.Add(1)
		return
	}
	if l.queue = append(l.queue, e); len(l.queue) == 1 {
		time.AfterFunc(batchDelay, l.drain)
	}
}

func (l *Log) squeezeIn(sandbox string) bool {
	if len(l.queue) >= queueSize || l.crowd[sandbox] >= queueShare {
		return false
	}
	if l.crowd == nil {
		l.crowd = map[string]int{}
	}
	l.crowd[sandbox]++
	return true
}

// Dropped returns how many events the log could not take since Open.
func (l *Log) Dropped() uint64 { return l.dropped.Load() }

func (l *Log) drain() {
	l.drainMu.Lock()
	defer l.drainMu.Unlock()
	l.queueMu.Lock()
	batch := l.queue
	l.queue, l.spare, l.crowd = l.spare, nil, nil
	l.queueMu.Unlock()
	if len(batch) == 0 {
		return
	}
	l.store(batch)
	l.tendSoon()
	if cap(batch) <= queueSize/16 { // the room that a burst took is given back
		clear(batch)
		l.spare = batch[:0]
	}
}

func (l *Log) store(batch []Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A disk that hangs holds up tend, and then nothing else bounds memory.
	stuck := l.sizeOf((*segment).unsaved) > 4*l.memoryLimit()+maxSegment
	var r record
	for i := range batch {
		e := &batch[i]
		e.clip()
		l.sumUp(e)
		if stuck && !e.isMarker() {
			l.dropped.Add(1)
			continue
		}
		l.head++
		r = encode(r, l.head, e)
		l.openSegment().append(r)
		if !e.isMarker() {
			l.stored++
		}
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

// openSegment returns the segment that takes the record at head.
func (l *Log) openSegment() *segment {
	if n := len(l.segments); n > 0 {
		last := l.segments[n-1]
		if last.open != nil && last.size < l.segmentSize {
			return last
		}
		last.close()
	}
	s := newSegment(l.head)
	l.segments = append(l.segments, s)
	return s
}

// Flush returns once all that was recorded has been handed to the kernel, as far as the disk allows.
func (l *Log) Flush() {
	l.drain()
	l.tend()
}

func (l *Log) isClosed() bool {
	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	return l.closed
}

// Close flushes the log and saves the summaries. Later events are dropped; reads still work.
func (l *Log) Close() error {
	l.queueMu.Lock()
	l.closed = true
	l.queueMu.Unlock()
	l.drain()
	return l.finish()
}
