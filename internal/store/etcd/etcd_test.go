package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/store/etcd"
	"github.com/postern-sh/postern/internal/store/storetest"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

func TestEtcd(t *testing.T) {
	server := lab.NewEtcd(t, nil)
	open := func(t *testing.T) *etcd.Store {
		s, err := etcd.Open(etcd.Options{Endpoints: server.Endpoints(), Prefix: lab.Unique("/test") + "/"})
		lab.Must(t, err)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	storetest.Run(t, func(t *testing.T) store.Store { return open(t) })
	t.Run("watch", func(t *testing.T) { watch(t, open(t), server) })
	t.Run("lease", func(t *testing.T) { lease(t, open(t)) })
	t.Run("too large", func(t *testing.T) {
		for _, size := range []int{1600 << 10, 3 << 20} { // past the server's limit, and past the client's
			if _, err := open(t).Commit(t.Context(), store.Txn{Put: map[string][]byte{"a": make([]byte, size)}}); !errors.Is(err, etcd.ErrTooLarge) {
				t.Errorf("%d bytes: %v", size, err)
			}
		}
	})
	t.Run("no quorum, and then no member", func(t *testing.T) {
		s := open(t)
		for _, killed := range [][]*lab.EtcdMember{server.Members[1:], server.Members[:1]} {
			for _, m := range killed {
				m.Kill()
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := s.Get(ctx, "a"); !errors.Is(err, etcd.ErrUnavailable) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func commit(t *testing.T, s *etcd.Store, txn store.Txn) int64 {
	t.Helper()
	revision, err := s.Commit(t.Context(), txn)
	lab.Must(t, err)
	return revision
}

func watch(t *testing.T, s *etcd.Store, server *lab.Etcd) {
	before := commit(t, s, store.Txn{Put: map[string][]byte{"p/old": nil}})
	last := commit(t, s, store.Txn{Put: map[string][]byte{"p/new": []byte("1"), "other": nil}, Delete: []string{"p/old"}})
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	var got string
	_ = s.Watch(ctx, "p/", before, func(changes []store.Entry, revision int64) {
		got = fmt.Sprint(changes, revision)
		cancel()
	})
	if want := fmt.Sprint([]store.Entry{{Key: "p/new", Value: []byte("1"), Revision: last}, {Key: "p/old"}}, last); got != want {
		t.Errorf("the watch gave %s, want %s", got, want)
	}
	server.Compact()
	ctx, cancel = context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	_, err := s.Get(ctx, "any")
	for tries := 0; tries < 100 && !errors.Is(err, rpctypes.ErrCompacted); tries++ { // a member may have yet to compact
		once, stop := context.WithCancel(ctx)
		err = s.Watch(once, "p/", before, func([]store.Entry, int64) { stop() })
		stop()
	}
	if !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("a watch from before a compaction ended with %v", err)
	}
}

// lease also shows what a restarted node relies on: the end of an old lease leaves a key that a new one holds.
func lease(t *testing.T, s *etcd.Store) {
	var leases [2]etcd.Lease
	for i := range leases {
		var err error
		leases[i], err = s.Hold(t.Context(), "alive", time.Hour, store.Txn{})
		lab.Must(t, err)
	}
	for i, lease := range leases {
		held, err := s.Renew(t.Context(), lease)
		lab.Must(t, errors.Join(err, s.Release(t.Context(), lease)))
		entry, err := s.Get(t.Context(), "alive")
		if !held || err != nil || (entry.Revision != 0) != (i == 0) {
			t.Errorf("lease %d: held %v; after its end the key is at %d, %v", i, held, entry.Revision, err)
		}
		lab.Eventually(t, "the leader, who renews, to know of the lease's end", func() bool {
			held, err := s.Renew(t.Context(), lease)
			return !held && err == nil
		})
	}
}
