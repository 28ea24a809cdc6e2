package event

import (
	"cmp"
	"slices"
	"time"
)

// An Overview gives one sandbox's totals.
type Overview struct {
	Project string `json:"project,omitempty"`
	// BlockedHosts counts the distinct hosts in its Summary's Blocked.
	BlockedHosts int       `json:"blocked_hosts"`
	Allowed      int       `json:"allowed"`
	Refused      int       `json:"refused"`
	Sent         int64     `json:"bytes_sent"`
	Received     int64     `json:"bytes_received"`
	Last         time.Time `json:"last,omitzero"`
	Traffic      Traffic   `json:"traffic,omitzero"`
}

// A Summary sums up one sandbox's events since it was created.
type Summary struct {
	Overview
	// Blocked has the most often refused first. It leaves out tries of search domains.
	Blocked []BlockedHost `json:"blocked"`
	// Destinations has the one with the most bytes first.
	Destinations []Destination `json:"destinations"`
	// Unlisted counts the refusals whose entries had to make way for newer ones.
	Unlisted int `json:"unlisted,omitempty"`
}

// A BlockedHost sums up the refusals of one host and port for one reason. A lookup has no port.
type BlockedHost struct {
	Host     string    `json:"host"`
	Port     uint16    `json:"port,omitempty"`
	Protocol string    `json:"protocol,omitempty"`
	Reason   string    `json:"reason"`
	Count    int       `json:"count"`
	Last     time.Time `json:"last"`
	// Rule, Method and Path are those of the last refusal.
	Rule   string `json:"rule,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
}

// A Destination sums up the allowed connections and requests to one host and port.
type Destination struct {
	Host     string    `json:"host"`
	Port     uint16    `json:"port,omitempty"`
	Protocol string    `json:"protocol,omitempty"`
	Count    int       `json:"count"`
	Failed   int       `json:"failed,omitempty" doc:"How many of them ended in an error."`
	Sent     int64     `json:"bytes_sent"`
	Received int64     `json:"bytes_received"`
	Last     time.Time `json:"last"`
	Rule     string    `json:"rule,omitempty"`
	Audited  bool      `json:"audited,omitempty" doc:"The last one passed only because of audit mode."`
}

// Markers pass through the log like events, so that a replay after a crash sees them in order.
const (
	beginMarker Stage = "begin"
	endMarker   Stage = "end"
)

func (e *Event) isMarker() bool { return e.Stage == beginMarker || e.Stage == endMarker }

// Begin tells that a sandbox was created, so that it does not inherit the summary of a namesake.
func (l *Log) Begin(sandbox string) { l.Record(Event{Sandbox: sandbox, Stage: beginMarker}) }

// End tells that a sandbox was removed. Its summary stays as long as its events may.
func (l *Log) End(sandbox string) { l.Record(Event{Sandbox: sandbox, Stage: endMarker}) }

// Overview returns a sandbox's totals.
func (l *Log) Overview(sandbox string) (o Overview) {
	l.withTally(sandbox, func(t *tally) { o = t.overview() })
	return o
}

// Summary returns all that is summed up of a sandbox. That of an unknown one is empty.
func (l *Log) Summary(sandbox string) (s Summary) {
	l.withTally(sandbox, func(t *tally) { s = t.clone().Summary })
	slices.SortFunc(s.Blocked, func(a, b BlockedHost) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Reason, b.Reason))
	})
	slices.SortFunc(s.Destinations, func(a, b Destination) int {
		return cmp.Or(cmp.Compare(b.Sent+b.Received, a.Sent+a.Received), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
	})
	return s
}

func (l *Log) withTally(sandbox string, read func(*tally)) {
	l.drain()
	l.mu.RLock()
	defer l.mu.RUnlock()
	if t := l.summaries[sandbox]; t != nil {
		read(t)
	}
}
