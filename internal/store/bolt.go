package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// bucket holds every key. A value is its revision, 8 bytes big-endian, and then the data.
const (
	bucket       = "records"
	revisionSize = 8
)

// lockWait lets a node that was just told to stop finish before its successor gives up.
const lockWait = 2 * time.Second

// Bolt is a Store in one bbolt file, which only one process can have open.
type Bolt struct{ db *bolt.DB }

// OpenBolt opens the file at path, and makes it if need be.
func OpenBolt(path string) (*Bolt, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another node", path)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists([]byte(bucket))
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &Bolt{db}, nil
}

// Get implements Store.
func (b *Bolt) Get(_ context.Context, key string) (entry Entry, err error) {
	err = b.db.View(func(tx *bolt.Tx) error {
		entry = decode(key, tx.Bucket([]byte(bucket)).Get([]byte(key)))
		return nil
	})
	return entry, err
}

// List implements Store.
func (b *Bolt) List(_ context.Context, prefix string) (entries []Entry, err error) {
	err = b.db.View(func(tx *bolt.Tx) error {
		cursor, start := tx.Bucket([]byte(bucket)).Cursor(), []byte(prefix)
		for k, v := cursor.Seek(start); k != nil && bytes.HasPrefix(k, start); k, v = cursor.Next() {
			entries = append(entries, decode(string(k), v))
		}
		return nil
	})
	return entries, err
}

// Commit implements Store.
func (b *Bolt) Commit(_ context.Context, txn Txn) (revision int64, err error) {
	err = b.db.Update(func(tx *bolt.Tx) error {
		revision, err = apply(tx.Bucket([]byte(bucket)), txn)
		return err
	})
	return revision, err
}

// Close implements Store.
func (b *Bolt) Close() error { return b.db.Close() }

func apply(records *bolt.Bucket, txn Txn) (int64, error) {
	for key, revision := range txn.If {
		if decode(key, records.Get([]byte(key))).Revision != revision {
			return 0, ErrConflict
		}
	}
	revision, err := records.NextSequence()
	if err != nil {
		return 0, err
	}
	for key, value := range txn.Put {
		if err := records.Put([]byte(key), append(binary.BigEndian.AppendUint64(nil, revision), value...)); err != nil {
			return 0, err
		}
	}
	for _, key := range txn.Delete {
		if err := records.Delete([]byte(key)); err != nil {
			return 0, err
		}
	}
	return int64(revision), nil
}

// decode copies, since bbolt's bytes are valid only inside the transaction.
func decode(key string, stored []byte) Entry {
	if len(stored) < revisionSize {
		return Entry{Key: key}
	}
	return Entry{Key: key, Value: bytes.Clone(stored[revisionSize:]), Revision: int64(binary.BigEndian.Uint64(stored))}
}
