// Package storetest is the one test suite that every store.Store must pass.
package storetest

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/postern-sh/postern/internal/store"
)

// Run tests the stores that open returns. Each must be empty; Run closes it.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(*testing.T, store.Store){
		"put, get and delete":             putGetDelete,
		"list by prefix":                  listByPrefix,
		"a conflict writes nothing":       conflictWritesNothing,
		"a key made again is new":         keyMadeAgainIsNew,
		"concurrent swaps lose no update": concurrentSwaps,
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			test(t, s)
			if err := s.Close(); err != nil {
				t.Error(err)
			}
		})
	}
}

func commit(t *testing.T, s store.Store, txn store.Txn) int64 {
	t.Helper()
	revision, err := s.Commit(t.Context(), txn)
	if err != nil {
		t.Fatal(err)
	}
	return revision
}

func put(key, value string) map[string][]byte { return map[string][]byte{key: []byte(value)} }

func expect(t *testing.T, s store.Store, key, value string, revision int64) {
	t.Helper()
	got, err := s.Get(t.Context(), key)
	if err != nil || got.Key != key || string(got.Value) != value || got.Revision != revision {
		t.Fatalf("Get(%q) = %q at %d, %v; want %q at %d", key, got.Value, got.Revision, err, value, revision)
	}
}

func putGetDelete(t *testing.T, s store.Store) {
	expect(t, s, "a", "", 0)
	first := commit(t, s, store.Txn{Put: map[string][]byte{"a": []byte("1"), "empty": nil}})
	expect(t, s, "a", "1", first)
	second := commit(t, s, store.Txn{Put: put("b", "2"), Delete: []string{"a", "never"}})
	if first <= 0 || second <= first {
		t.Fatalf("revisions %d, %d do not grow from 1", first, second)
	}
	expect(t, s, "a", "", 0)
	expect(t, s, "b", "2", second)
	expect(t, s, "empty", "", first)
}

func listByPrefix(t *testing.T, s store.Store) {
	revisions := map[string]int64{}
	for _, key := range []string{"p/b", "q/a", "p/a", "p", "o/z"} {
		revisions[key] = commit(t, s, store.Txn{Put: put(key, "of "+key)})
	}
	for prefix, want := range map[string][]string{"p/": {"p/a", "p/b"}, "z": nil, "": {"o/z", "p", "p/a", "p/b", "q/a"}} {
		got, err := s.List(t.Context(), prefix)
		same := slices.EqualFunc(got, want, func(e store.Entry, key string) bool {
			return e.Key == key && string(e.Value) == "of "+key && e.Revision == revisions[key]
		})
		if err != nil || !same {
			t.Errorf("List(%q) = %v, %v; want %q", prefix, got, err, want)
		}
	}
}

func conflictWritesNothing(t *testing.T, s store.Store) {
	revision := commit(t, s, store.Txn{If: map[string]int64{"a": 0}, Put: put("a", "1")})
	for _, condition := range []map[string]int64{{"a": 0}, {"a": revision + 1}, {"a": revision, "b": revision}} {
		_, err := s.Commit(t.Context(), store.Txn{If: condition, Put: put("b", "2"), Delete: []string{"a"}})
		if !errors.Is(err, store.ErrConflict) {
			t.Fatalf("Commit if %v: %v, want a conflict", condition, err)
		}
		expect(t, s, "a", "1", revision)
		expect(t, s, "b", "", 0)
	}
}

func keyMadeAgainIsNew(t *testing.T, s store.Store) {
	old := commit(t, s, store.Txn{Put: put("a", "1")})
	commit(t, s, store.Txn{Delete: []string{"a"}})
	commit(t, s, store.Txn{If: map[string]int64{"a": 0}, Put: put("a", "1")})
	if _, err := s.Commit(t.Context(), store.Txn{If: map[string]int64{"a": old}, Put: put("a", "2")}); !errors.Is(err, store.ErrConflict) {
		t.Fatalf("a revision from before the delete gave %v, want a conflict", err)
	}
}

func concurrentSwaps(t *testing.T, s store.Store) {
	const writers, each = 4, 5
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for done := 0; done < each; {
				switch err := increment(t, s); {
				case err == nil:
					done++
				case !errors.Is(err, store.ErrConflict):
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if got, err := s.Get(t.Context(), "count"); err != nil || len(got.Value) != writers*each {
		t.Fatalf("count is %d, %v; want %d", len(got.Value), err, writers*each)
	}
}

// increment counts in the length of a value.
func increment(t *testing.T, s store.Store) error {
	entry, err := s.Get(t.Context(), "count")
	if err != nil {
		return err
	}
	_, err = s.Commit(t.Context(), store.Txn{If: map[string]int64{"count": entry.Revision}, Put: put("count", string(entry.Value)+"x")})
	return err
}
