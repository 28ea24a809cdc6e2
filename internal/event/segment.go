package event

import (
	"math"
	"unique"
)

// A segment is a run of records in the order of their cursors. Only the last one of a log grows.
// Its slices are only appended to, so a copy of the struct is a snapshot.
type segment struct {
	id   Cursor // names its file; above every cursor of the segments before it
	data []byte // nil once it is closed and wholly on disk
	size int
	// saved is how many bytes of data the file holds. At 0, any file is an outdated one.
	saved int

	last           Cursor
	oldest, newest int64
	refusals       bool
	shares         []share
	open           map[string]int // indexes shares while the segment can grow
}

// A share is how much of a segment one sandbox fills.
type share struct {
	source unique.Handle[string]
	size   int
}

func newSegment(id Cursor) *segment {
	return &segment{id: id, oldest: math.MaxInt64, newest: math.MinInt64, open: map[string]int{}}
}

func (s *segment) append(r record) {
	s.data = append(s.data, r...)
	s.count(r)
}

func (s *segment) count(r record) {
	s.size += len(r)
	s.last = r.cursor()
	s.oldest, s.newest = min(s.oldest, r.time()), max(s.newest, r.time())
	s.refusals = s.refusals || !r.has(flagAllowed|flagMarker)
	i, ok := s.open[string(r.source())]
	if !ok {
		source := unique.Make(string(r.source()))
		i, s.shares = len(s.shares), append(s.shares, share{source: source})
		s.open[source.Value()] = i
	}
	s.shares[i].size += len(r)
}

func (s *segment) close() { s.open = nil }

func (s *segment) unsaved() bool { return s.saved < s.size }

func (s *segment) appendExcept(data []byte, drop func(record) bool) {
	for r := range records(data) {
		if !drop(r) {
			s.append(r)
		}
	}
}
