package event

import "slices"

// TrafficMinutes is how far back Traffic reaches from its newest minute.
const TrafficMinutes = 60

// Traffic counts events by the minute. It is two plain lists, since a node lists it for thousands of
// sandboxes at once.
type Traffic struct {
	Start   int64   `json:"start" doc:"When the first minute began, in Unix seconds."`
	Allowed []int32 `json:"allowed" doc:"A count for each minute, up to the last that had an event."`
	Refused []int32 `json:"refused" doc:"The same minutes."`
}

// Minutes yields the start of each minute, with its counts of allowed and refused events.
func (t Traffic) Minutes(yield func(start int64, counts [2]int32) bool) {
	for i := range min(len(t.Allowed), len(t.Refused)) {
		if !yield(t.Start+int64(i)*60, [2]int32{t.Allowed[i], t.Refused[i]}) {
			return
		}
	}
}

// Add counts events at a time in Unix seconds, unless that is too long before the newest.
func (t *Traffic) Add(at int64, allowed, refused int32) {
	minute, first := at/60, t.Start/60
	end := first + int64(len(t.Allowed))
	if minute < first || minute >= end || len(t.Refused) != len(t.Allowed) {
		if len(t.Allowed) == 0 || minute >= end+TrafficMinutes-1 {
			first, end = minute, minute
		}
		if end = max(end, minute+1); minute < end-TrafficMinutes {
			return
		}
		first = max(min(first, minute), end-TrafficMinutes)
		t.cover(first, end)
	}
	t.Allowed[minute-first] += allowed
	t.Refused[minute-first] += refused
}

// cover moves the lists to these minutes since 1970, and keeps the counts that fall within them.
func (t *Traffic) cover(first, end int64) {
	moved := Traffic{Start: first * 60, Allowed: make([]int32, end-first), Refused: make([]int32, end-first)}
	for start, counts := range t.Minutes {
		if minute := start / 60; minute >= first && minute < end {
			moved.Allowed[minute-first], moved.Refused[minute-first] = counts[0], counts[1]
		}
	}
	*t = moved
}

func (t Traffic) clone() Traffic {
	return Traffic{t.Start, slices.Clone(t.Allowed), slices.Clone(t.Refused)}
}
