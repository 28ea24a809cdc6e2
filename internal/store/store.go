// Package store keeps a node's records: a small key-value interface with revisions, in memory for
// a lone run and in bbolt for a node that serves.
package store

import (
	"context"
	"errors"
)

// ErrConflict means that a transaction's condition did not hold, so nothing was written.
var ErrConflict = errors.New("a record changed in the meantime")

// An Entry is one stored value. The caller must not change Value.
type Entry struct {
	Key   string
	Value []byte
	// Revision is that of the transaction which last wrote the key, and 0 if the key is absent.
	Revision int64
}

// A Txn is a set of writes that happen together or not at all. A key is in Put or Delete, not both.
type Txn struct {
	// If gives the revision that each key must still have; 0 means that it must be absent.
	If     map[string]int64
	Put    map[string][]byte
	Delete []string
}

// A Store is safe for concurrent use. Package storetest holds every implementation to this contract.
type Store interface {
	// Get returns the entry of a key. An absent key is no error: its Revision is 0.
	Get(ctx context.Context, key string) (Entry, error)
	// List returns the entries whose keys start with prefix, in key order, as of one moment.
	List(ctx context.Context, prefix string) ([]Entry, error)
	// Commit applies txn durably. It returns the revision of the keys put, which is greater than
	// any before it, or ErrConflict.
	Commit(ctx context.Context, txn Txn) (int64, error)
	Close() error
}
