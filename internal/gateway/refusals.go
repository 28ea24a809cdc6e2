package gateway

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/policy"
)

const (
	// oneLookup is the time within which a client's queries belong to one attempt to resolve a name.
	oneLookup = time.Second
	// maxRecent covers the lookups that a sandbox has going at once.
	maxRecent = 64
)

// A refusalLog makes one event of one refused lookup. A client asks for A, AAAA and HTTPS records
// together, and tries the name under each search domain before or after it tries it bare.
type refusalLog struct {
	record func(event.Event)
	search func() []policy.Name // read once, like the sandbox's resolv.conf

	mu      sync.Mutex
	refused []recentName
	bare    []recentName  // names asked for lately
	held    []event.Event // under a search domain, until it is clear whether the bare name follows
	timer   *time.Timer
}

type recentName struct {
	name  policy.Name
	at    time.Time
	types uint8 // a bit for each of the types that are asked for together
}

func find(names []recentName, name policy.Name, now time.Time) *recentName {
	for i := range slices.Backward(names) {
		if names[i].name == name && now.Sub(names[i].at) < oneLookup {
			return &names[i]
		}
	}
	return nil
}

func remember(names []recentName, n recentName) []recentName {
	if len(names) == maxRecent {
		names = slices.Delete(names, 0, maxRecent/2)
	}
	return append(names, n)
}

// searchedFor returns name less the search domain that it ends in, or "".
func searchedFor(name policy.Name, search []policy.Name) (bare policy.Name) {
	for _, domain := range search {
		rest, ok := strings.CutSuffix(string(name), string(domain))
		if rest, dotted := strings.CutSuffix(rest, "."); ok && dotted && (bare == "" || len(rest) < len(bare)) {
			bare = policy.Name(rest)
		}
	}
	return bare
}

// asked notes any query, and marks the refusals before it that were tries of its name.
func (l *refusalLog) asked(name policy.Name, now time.Time) {
	search := l.search()
	if len(search) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := find(l.bare, name, now); n != nil {
		n.at = now
	} else {
		l.bare = remember(l.bare, recentName{name: name, at: now})
	}
	for i, e := range l.held {
		if searchedFor(policy.Name(e.Host), search) == name {
			l.held[i].Search = true
		}
	}
}

// add records a refusal. One that is aside is no blocked host.
func (l *refusalLog) add(d decision, qtype uint16, aside bool) {
	e := d.event(query{port: link.DNSPort, proto: d.conn.Proto})
	e.Stage = event.DNS
	e.Search = aside
	if l.admit(&e, qtype, searchedFor(d.conn.Name, l.search())) {
		l.record(e)
	}
}

// admit reports whether e is to be recorded now.
func (l *refusalLog) admit(e *event.Event, qtype uint16, bare policy.Name) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if i := slices.Index([]uint16{dns.TypeA, dns.TypeAAAA, dns.TypeHTTPS}, qtype); i >= 0 {
		if n := find(l.refused, policy.Name(e.Host), now); n != nil && n.types&(1<<i) == 0 {
			n.types |= 1 << i
			return false
		}
		l.refused = remember(l.refused, recentName{policy.Name(e.Host), now, 1 << i})
	}
	if bare == "" || len(l.held) == maxRecent {
		return true
	}
	if e.Search = e.Search || find(l.bare, bare, now) != nil; e.Search {
		return true
	}
	l.held = append(l.held, *e)
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer = time.AfterFunc(oneLookup/4, l.flush)
	return false
}

// flush records under the lock, so that Close's flush waits for the timer's.
func (l *refusalLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.held {
		l.record(e)
	}
	l.held = nil
}
