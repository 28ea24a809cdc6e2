package cluster

import (
	"context"
	"errors"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/store/etcd"
)

// sharedStore is the node's shared store. It reads the mirror, and writes to etcd.
type sharedStore struct{ *mirror }

func (s sharedStore) Get(_ context.Context, key string) (store.Entry, error) {
	entry := s.current.Load().entries[key]
	entry.Key = key
	return entry, nil
}

func (s sharedStore) List(_ context.Context, prefix string) ([]store.Entry, error) {
	return s.current.Load().list(prefix), nil
}

// Commit reads before it writes, since only then can it say of a failure that nothing has changed.
func (s sharedStore) Commit(ctx context.Context, txn store.Txn) (int64, error) {
	if err := s.catchUp(ctx); err != nil {
		refusal := unavailable("nothing was changed: %v", err)
		refusal.Hint = "every node goes on with the last policy that it saw, and a sandbox's own rules can still be changed"
		return 0, refusal
	}
	revision, err := s.etcd.Commit(ctx, txn)
	switch {
	case errors.Is(err, store.ErrConflict):
		_ = s.catchUp(ctx) // if it fails, so does the next try
	case errors.Is(err, etcd.ErrUnavailable):
		err = unavailable("the change may or may not have been made: %v", err)
	case errors.Is(err, etcd.ErrTooLarge):
		err = &client.Error{Code: client.CodeTooLarge, Message: err.Error(), Hint: "move some of the rules into sets"}
	case err == nil:
		// Every change is on condition of the anchor, so none lies between the copy and this one.
		s.update(changesOf(txn, revision), revision)
	}
	return revision, err
}

func (s sharedStore) Close() error { return nil }

func changesOf(txn store.Txn, revision int64) (changes []store.Entry) {
	for key, value := range txn.Put {
		changes = append(changes, store.Entry{Key: key, Value: value, Revision: revision})
	}
	for _, key := range txn.Delete {
		changes = append(changes, store.Entry{Key: key})
	}
	return changes
}
