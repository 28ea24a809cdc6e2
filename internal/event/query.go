package event

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// A Cursor is a place in a log. Later events have higher ones, also across restarts.
type Cursor uint64

func (c Cursor) String() string { return strconv.FormatUint(uint64(c), 10) }

// ParseCursor reads what String wrote. The empty text is the start of the log.
func ParseCursor(text string) (Cursor, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil && text != "" {
		return 0, fmt.Errorf("%q is not the cursor of an earlier reply", text)
	}
	return Cursor(n), nil
}

// A Filter selects events. Its zero value selects all.
type Filter struct {
	Sandbox, Project string
	// Since is inclusive, and Until is not.
	Since, Until time.Time
	// Refused leaves out what was allowed.
	Refused bool
}

// A Page holds events, oldest first.
type Page struct {
	Events []Event
	// Cursor is where to go on for newer events.
	Cursor Cursor
	// More tells that the limit cut the page short.
	More bool
}

// Head returns the cursor after which only future events come.
func (l *Log) Head() Cursor {
	head, _, _ := l.position()
	return head
}

func (l *Log) position() (head Cursor, stored uint64, changed <-chan struct{}) {
	l.drain()
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.head, l.stored, l.changed
}

// Page returns the first events after a cursor, up to limit.
func (l *Log) Page(f Filter, after Cursor, limit int) (Page, error) {
	return l.page(l.selection(f, after, l.Head()), limit)
}

func (l *Log) page(sel selection, limit int) (Page, error) {
	page := Page{Events: []Event{}, Cursor: sel.after}
	for sel.after < sel.upTo {
		found, err := l.step(&sel, false)
		if err != nil {
			return Page{}, err
		}
		for _, r := range found {
			if page.More = len(page.Events) >= limit; page.More {
				return page, nil
			}
			page.Events, page.Cursor = append(page.Events, r.decode()), r.cursor()
		}
	}
	page.Cursor = max(page.Cursor, sel.upTo)
	return page, nil
}

// Last returns the newest events, up to limit.
func (l *Log) Last(f Filter, limit int) (Page, error) {
	sel := l.selection(f, 0, l.Head())
	page := Page{Events: []Event{}, Cursor: sel.upTo}
	for sel.after < sel.upTo && len(page.Events) < limit {
		found, err := l.step(&sel, true)
		if err != nil {
			return Page{}, err
		}
		for _, r := range slices.Backward(found[max(len(found)+len(page.Events)-limit, 0):]) {
			page.Events = append(page.Events, r.decode())
		}
	}
	slices.Reverse(page.Events)
	return page, nil
}

// followBatch bounds the memory of a follower that has fallen behind.
const followBatch = 4096

// Follow calls deliver with the events after a cursor, and then with new ones, until ctx ends or
// deliver fails. A slow follower holds up nothing: it misses only what the log no longer holds.
// If the log has closed by the time that ctx ends, it still gets the rest, since it cannot come back.
func (l *Log) Follow(ctx context.Context, f Filter, after Cursor, deliver func([]Event, Cursor) error) error {
	for {
		ended := ctx.Err()
		if ended != nil && !l.isClosed() {
			return ended
		}
		head, _, changed := l.position()
		if err := cmp.Or(l.deliver(l.selection(f, after, head), deliver), ended); err != nil {
			return err
		}
		after = max(after, head)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (l *Log) deliver(sel selection, deliver func([]Event, Cursor) error) error {
	for sel.after < sel.upTo {
		page, err := l.page(sel, followBatch)
		if err == nil && len(page.Events) > 0 {
			err = deliver(page.Events, page.Cursor)
		}
		if err != nil {
			return err
		}
		sel.after = page.Cursor
	}
	return nil
}

// A selection is a filter over the cursors in (after, upTo]. A query narrows these as it goes, and
// so keeps its place while segments are replaced.
type selection struct {
	Filter
	after, upTo  Cursor
	since, until int64
	buf          *[]byte
}

func (l *Log) selection(f Filter, after, upTo Cursor) selection {
	// Sub saturates, where UnixNano is undefined for times far from now.
	nanos := func(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }
	sel := selection{Filter: f, after: after, upTo: upTo, until: math.MaxInt64, buf: new([]byte)}
	sel.since = max(nanos(f.Since), nanos(time.Now().Add(-l.opts.MaxAge)))
	if !f.Until.IsZero() {
		sel.until = nanos(f.Until)
	}
	return sel
}

// step returns the selected records of the first or last segment that may have any, and narrows sel
// to leave that segment out. The records are good until the next step.
func (l *Log) step(sel *selection, backward bool) (found []record, err error) {
	rest, fetch := l.nextSegment(*sel, backward)
	data, err := fetch()
	for r := range records(data) {
		if sel.selects(r) {
			found = append(found, r)
		}
	}
	*sel = rest
	return found, err
}

func (l *Log) nextSegment(sel selection, backward bool) (rest selection, fetch func() ([]byte, error)) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	segments := slices.All(l.segments)
	if backward {
		segments = slices.Backward(l.segments)
	}
	for _, s := range segments {
		if !sel.mayHave(s) {
			continue
		}
		if backward {
			sel.upTo = s.id - 1
		} else {
			sel.after = s.last
		}
		return sel, l.reader(s, sel.buf)
	}
	sel.after = sel.upTo
	return sel, func() ([]byte, error) { return nil, nil }
}

func (sel *selection) mayHave(s *segment) bool {
	if s.last <= sel.after || s.id > sel.upTo || s.newest < sel.since || s.oldest >= sel.until || sel.Refused && !s.refusals {
		return false
	}
	return slices.ContainsFunc(s.shares, func(sh share) bool { return fromSource(&sel.Filter, sh.source.Value()) })
}

func (sel *selection) selects(r record) bool {
	return r.cursor() > sel.after && r.cursor() <= sel.upTo && r.time() >= sel.since && r.time() < sel.until &&
		!r.has(flagMarker) && (!sel.Refused || !r.has(flagAllowed)) && fromSource(&sel.Filter, r.source())
}

func fromSource[T string | []byte](f *Filter, source T) bool {
	project, sandbox := splitSource(source)
	return (f.Sandbox == "" || f.Sandbox == string(sandbox)) && (f.Project == "" || f.Project == string(project))
}
