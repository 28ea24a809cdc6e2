package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern-sh/postern/internal/serve"
	"github.com/postern-sh/postern/internal/store"
)

// The cluster's keys in the node's own store, whose format the node stamps.
const (
	// savedPrefix goes before each key of etcd that the node has a copy of.
	savedPrefix = serve.CopyPrefix
	instanceKey = "cluster/instance"
)

type savedEntry struct {
	Revision int64  `json:"revision"`
	Value    []byte `json:"value"`
}

// load reads the copy that the node's last run saved.
func (m *mirror) load(ctx context.Context) error {
	listing, err := m.local.List(ctx, savedPrefix+m.prefix)
	m.saved = map[string]store.Entry{}
	for _, entry := range listing {
		var saved savedEntry
		if err := json.Unmarshal(entry.Value, &saved); err != nil {
			return fmt.Errorf("the record %s: %w", entry.Key, err)
		}
		key := strings.TrimPrefix(entry.Key, savedPrefix)
		m.saved[key] = store.Entry{Key: key, Value: saved.Value, Revision: saved.Revision}
	}
	return err
}

// fallBack takes the saved copy, unless etcd has given one.
func (m *mirror) fallBack() {
	if m.current.Load().revision != 0 {
		return
	}
	var newest int64
	for _, entry := range m.saved {
		newest = max(newest, entry.Revision)
	}
	m.publish(new(snapshot).with(slices.Collect(maps.Values(m.saved)), newest))
}

// save writes what differs from the saved copy, in one transaction.
func (m *mirror) save(ctx context.Context, s *snapshot) error {
	txn := store.Txn{Put: map[string][]byte{}}
	for key, entry := range s.entries {
		if old := m.saved[key]; old.Revision != entry.Revision || !bytes.Equal(old.Value, entry.Value) {
			txn.Put[savedPrefix+key], _ = json.Marshal(savedEntry{entry.Revision, entry.Value}) // a number and bytes
		}
	}
	for key := range m.saved {
		if s.entries[key].Revision == 0 {
			txn.Delete = append(txn.Delete, savedPrefix+key)
		}
	}
	if len(txn.Put)+len(txn.Delete) == 0 {
		return nil
	}
	_, err := m.local.Commit(ctx, txn)
	if err == nil {
		m.saved = s.entries
	}
	return err
}

// loadInstance returns what tells this node, started again, from another that has its name.
func loadInstance(ctx context.Context, local store.Store) (string, error) {
	entry, err := local.Get(ctx, instanceKey)
	if err == nil && entry.Revision == 0 {
		entry.Value = []byte(rand.Text())
		_, err = local.Commit(ctx, store.Txn{Put: map[string][]byte{instanceKey: entry.Value}})
	}
	return string(entry.Value), err
}
