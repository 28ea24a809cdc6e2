package event

import (
	"slices"
	"strings"
	"time"
)

const (
	// maxEntries bounds each list of a summary. It is more than anyone reads, and under 50 KiB.
	maxEntries = 200
	// maxShownPath is as much of a path as a summary keeps.
	maxShownPath = 200
	// maxEnded bounds the summaries kept of removed sandboxes.
	maxEnded = 2000
)

// A tally is a Summary in the making. Its lists have the most recently seen entry first, so a busy
// host is found at once, and the one to forget is at the end.
type tally struct {
	Summary
	Ended time.Time `json:"ended,omitzero"`
}

// sumUp adds an event to its sandbox's summary. The caller holds mu.
func (l *Log) sumUp(e *Event) {
	t := l.summaries[e.Sandbox]
	switch {
	case e.Stage == beginMarker:
		delete(l.summaries, e.Sandbox)
	case e.Stage == endMarker:
		if t == nil { // connections that the removal cuts are still to be recorded
			t = l.newTally(e.Sandbox)
		}
		t.Ended = e.Time
		l.noteEnded()
	case !e.Search:
		if t == nil {
			t = l.newTally(e.Sandbox)
		}
		t.add(e)
	}
}

func (l *Log) newTally(sandbox string) *tally {
	t := new(tally)
	l.summaries[strings.Clone(sandbox)] = t
	return t
}

// noteEnded forgets the removed sandboxes beyond maxEnded, oldest first, now and then.
func (l *Log) noteEnded() {
	if l.endings++; l.endings%(maxEnded/10) != 1 {
		return
	}
	var ended []string
	for name, t := range l.summaries {
		if !t.Ended.IsZero() {
			ended = append(ended, name)
		}
	}
	slices.SortFunc(ended, func(a, b string) int { return l.summaries[b].Ended.Compare(l.summaries[a].Ended) })
	for _, name := range ended[min(maxEnded, len(ended)):] {
		delete(l.summaries, name)
	}
}

func (t *tally) add(e *Event) {
	keep(&t.Project, e.Project)
	if e.Time.After(t.Last) {
		t.Last = e.Time.UTC()
	}
	if !e.Allowed {
		t.Refused++
		t.Traffic.Add(e.Time.Unix(), 0, 1)
		t.addRefusal(e)
		return
	}
	t.Allowed++
	t.Traffic.Add(e.Time.Unix(), 1, 0)
	t.Sent, t.Received = t.Sent+e.Sent, t.Received+e.Received
	if e.Stage != DNS {
		t.addDestination(e)
	}
}

func (t *tally) addRefusal(e *Event) {
	host, port, protocol := e.host(), e.Port, e.Protocol
	if host == "" {
		return
	}
	if e.Stage == DNS {
		port, protocol = 0, ""
	}
	b, found := toFront(&t.Blocked, func(b *BlockedHost) bool {
		return b.Host == host && b.Port == port && b.Protocol == protocol && b.Reason == e.Reason
	})
	if !found {
		t.Unlisted += b.Count
		if b.Count > 0 && t.listsOnce(b.Host) {
			t.BlockedHosts--
		}
		*b = BlockedHost{Host: strings.Clone(host), Port: port, Protocol: strings.Clone(protocol), Reason: strings.Clone(e.Reason)}
		if t.listsOnce(host) {
			t.BlockedHosts++
		}
	}
	b.Count, b.Last = b.Count+1, e.Time.UTC()
	path := e.Path
	clip(&path, maxShownPath)
	keep(&b.Rule, e.Rule)
	keep(&b.Method, e.Method)
	keep(&b.Path, path)
}

// listsOnce reports whether no blocked entry after the first has this host.
func (t *tally) listsOnce(host string) bool {
	for i := 1; i < len(t.Blocked); i++ {
		if t.Blocked[i].Host == host {
			return false
		}
	}
	return true
}

func (t *tally) addDestination(e *Event) {
	host := e.host()
	d, found := toFront(&t.Destinations, func(d *Destination) bool {
		return d.Host == host && d.Port == e.Port && d.Protocol == e.Protocol
	})
	if !found {
		*d = Destination{Host: strings.Clone(host), Port: e.Port, Protocol: strings.Clone(e.Protocol)}
	}
	d.Count, d.Sent, d.Received, d.Last = d.Count+1, d.Sent+e.Sent, d.Received+e.Received, e.Time.UTC()
	d.Audited = e.audited()
	if e.Error != "" {
		d.Failed++
	}
	keep(&d.Rule, e.Rule)
}

// toFront moves the entry that matches to the front of a list, and returns it. If none does, the
// entry returned is to be overwritten: a new one or, in a full list, the least recently seen.
func toFront[T any](list *[]T, matches func(*T) bool) (entry *T, found bool) {
	i := 0
	for i < len(*list) && !matches(&(*list)[i]) {
		i++
	}
	if found = i < len(*list); !found && i < maxEntries {
		*list = append(*list, *new(T))
	}
	i = min(i, len(*list)-1)
	moved := (*list)[i]
	copy((*list)[1:], (*list)[:i])
	(*list)[0] = moved
	return &(*list)[0], found
}

// keep copies text that may be a small part of a large request, which must not stay in memory.
func keep(field *string, text string) {
	if *field != text {
		*field = strings.Clone(text)
	}
}

func (t *tally) overview() Overview {
	o := t.Overview
	o.Traffic = t.Traffic.clone()
	return o
}

func (t *tally) clone() *tally {
	c := *t
	c.Overview, c.Blocked, c.Destinations = t.overview(), slices.Clone(t.Blocked), slices.Clone(t.Destinations)
	return &c
}
