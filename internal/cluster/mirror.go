package cluster

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/store/etcd"
)

// A change goes: watch, update the copy, use it, save it, and only then count it as applied. So a
// revoke does not wait for the disk, and a restart never takes back what was reported as applied.

const (
	// rewatchPause, and up to as much again, passes before a broken watch starts anew.
	rewatchPause = 200 * time.Millisecond
	// watchPatience is how long a change that is known to exist may take to come by watch.
	watchPatience = 250 * time.Millisecond
)

// errDiverged keeps a restored or emptied etcd from bringing revoked rules and tokens back unasked.
var errDiverged = errors.New("etcd's records are older than this node's, as after a restore: to take them, restart the node once with --store-reset")

// A mirror is the node's copy of etcd's keys under one prefix.
type mirror struct {
	etcd   *etcd.Store
	local  store.Store
	prefix string
	// anchor, unless empty, is a key whose revision must never fall.
	anchor string
	// use puts the current copy in force.
	use func(context.Context) error
	log *slog.Logger

	mu       sync.Mutex // serialises the writers of current
	current  atomic.Pointer[snapshot]
	diverged atomic.Bool
	wake     chan struct{}

	// Only apply writes these.
	saved   map[string]store.Entry
	applied atomic.Pointer[progress]
}

// A snapshot is the keys as of one revision of etcd. It is immutable.
type snapshot struct {
	revision int64
	entries  map[string]store.Entry
}

// A progress is a revision that has been applied, and a channel that is closed with the next.
type progress struct {
	revision int64
	passed   chan struct{}
}

func newMirror(remote *etcd.Store, local store.Store, prefix, anchor string) *mirror {
	m := &mirror{etcd: remote, local: local, prefix: prefix, anchor: anchor, wake: make(chan struct{}, 1)}
	m.current.Store(&snapshot{})
	m.applied.Store(&progress{passed: make(chan struct{})})
	return m
}

// with returns the snapshot after some changes. One with revision 0 is a deletion.
func (s *snapshot) with(changes []store.Entry, revision int64) *snapshot {
	next := &snapshot{revision: revision, entries: map[string]store.Entry{}}
	maps.Copy(next.entries, s.entries)
	for _, entry := range changes {
		if next.entries[entry.Key] = entry; entry.Revision == 0 {
			delete(next.entries, entry.Key)
		}
	}
	return next
}

func (s *snapshot) list(prefix string) (entries []store.Entry) {
	for _, key := range slices.Sorted(maps.Keys(s.entries)) {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, s.entries[key])
		}
	}
	return entries
}

// sync reads all the keys again. It needs no history, so a compaction makes no difference to it.
func (m *mirror) sync(ctx context.Context) error {
	before := m.current.Load()
	entries, revision, err := m.etcd.Snapshot(ctx, m.prefix)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	next := new(snapshot).with(entries, revision)
	if err := m.checkAnchor(before, next.entries[m.anchor].Revision); err != nil {
		return err
	}
	// A read is never behind one that came before it, unless etcd itself has gone back.
	if revision >= m.current.Load().revision || revision < before.revision {
		m.publish(next)
	}
	return nil
}

// update takes the changes up to a revision. Those that the copy has already do no harm.
func (m *mirror) update(changes []store.Entry, revision int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.current.Load(); revision > old.revision {
		if next := old.with(changes, revision); m.checkAnchor(old, next.entries[m.anchor].Revision) == nil {
			m.publish(next)
		}
	}
}

// checkAnchor compares a revision that the anchor has in etcd with a copy from before it was read.
func (m *mirror) checkAnchor(before *snapshot, revision int64) error {
	if revision < before.entries[m.anchor].Revision {
		m.diverged.Store(true)
	}
	if m.diverged.Load() {
		return errDiverged
	}
	return nil
}

// catchUp reads the anchor from etcd, and brings the copy up to it.
func (m *mirror) catchUp(ctx context.Context) error {
	before := m.current.Load()
	anchor, err := m.etcd.Get(ctx, m.anchor)
	if err != nil {
		return err
	}
	if err := m.checkAnchor(before, anchor.Revision); err != nil || anchor.Revision <= m.current.Load().revision {
		return err
	}
	return m.sync(ctx)
}

func (m *mirror) publish(next *snapshot) {
	m.current.Store(next)
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// follow keeps the copy current until ctx ends.
func (m *mirror) follow(ctx context.Context) {
	var logged string
	for !m.diverged.Load() {
		err := m.sync(ctx)
		if err == nil {
			err = m.etcd.Watch(ctx, m.prefix, m.current.Load().revision, m.update)
		}
		if !pause(ctx, rewatchPause+rand.N(rewatchPause)) {
			return
		}
		if !errors.Is(err, etcd.ErrUnavailable) && !errors.Is(err, errDiverged) && err.Error() != logged { // the heartbeat reports those
			m.log.Warn("reading etcd's records again", "cause", err)
			logged = err.Error()
		}
	}
}

// applyChanges applies each new copy until ctx ends. It skips those that a later one has overtaken.
func (m *mirror) applyChanges(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.wake:
		}
		if err := m.apply(ctx); err != nil {
			m.log.Error("cannot apply the cluster's records", "cause", err)
		}
	}
}

func (m *mirror) apply(ctx context.Context) error {
	s := m.current.Load()
	if err := m.use(ctx); err != nil {
		return err
	}
	if err := m.save(ctx, s); err != nil {
		return err
	}
	close(m.applied.Swap(&progress{revision: s.revision, passed: make(chan struct{})}).passed)
	return nil
}

// await returns once a revision has been applied. etcd sets no bound on a watch's delay, so after
// a moment it reads the keys itself.
func (m *mirror) await(ctx context.Context, revision int64) error {
	if m.diverged.Load() {
		return errDiverged // its revisions are of another history
	}
	late := time.After(watchPatience)
	for p := m.applied.Load(); p.revision < revision; p = m.applied.Load() {
		select {
		case <-p.passed:
		case <-ctx.Done():
			return ctx.Err()
		case <-late:
			if m.current.Load().revision >= revision {
				continue
			}
			if err := m.sync(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
