package store_test

import (
	"path/filepath"
	"testing"

	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/store/storetest"
)

func TestMemory(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return new(store.Memory) })
}

func TestBolt(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return openBolt(t, filepath.Join(t.TempDir(), "db")) })
}

func TestBoltKeepsRecordsAndRevisionsWhenReopened(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	s := openBolt(t, path)
	first, err := s.Commit(t.Context(), store.Txn{Put: map[string][]byte{"a": []byte("1")}})
	if err != nil || s.Close() != nil {
		t.Fatal(err)
	}
	s = openBolt(t, path)
	defer s.Close()
	second, err := s.Commit(t.Context(), store.Txn{If: map[string]int64{"a": first}, Put: map[string][]byte{"b": nil}})
	if err != nil || second <= first {
		t.Fatalf("revision %d after %d, %v", second, first, err)
	}
}

func openBolt(t *testing.T, path string) store.Store {
	t.Helper()
	s, err := store.OpenBolt(path)
	if err != nil {
		t.Fatal(err)
	}
	return s
}
