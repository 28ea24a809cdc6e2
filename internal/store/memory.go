package store

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
)

// Memory is a Store that lasts as long as the process. The zero value is empty and ready.
type Memory struct {
	mu       sync.Mutex
	entries  map[string]Entry
	revision int64
}

// Get implements Store.
func (m *Memory) Get(_ context.Context, key string) (Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.entries[key]
	entry.Key = key
	return entry, nil
}

// List implements Store.
func (m *Memory) List(_ context.Context, prefix string) ([]Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var entries []Entry
	for key, entry := range m.entries {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, nil
}

// Commit implements Store.
func (m *Memory) Commit(_ context.Context, txn Txn) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, revision := range txn.If {
		if m.entries[key].Revision != revision {
			return 0, ErrConflict
		}
	}
	if m.entries == nil {
		m.entries = map[string]Entry{}
	}
	m.revision++
	for key, value := range txn.Put {
		m.entries[key] = Entry{Key: key, Value: bytes.Clone(value), Revision: m.revision}
	}
	for _, key := range txn.Delete {
		delete(m.entries, key)
	}
	return m.revision, nil
}

// Close implements Store.
func (m *Memory) Close() error { return nil }
