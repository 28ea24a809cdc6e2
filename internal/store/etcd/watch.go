package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/postern-sh/postern/internal/store"
)

// maxWatchReply replaces gRPC's 4 MiB, which a few large records in one reply would pass.
const maxWatchReply = 1 << 30

// Watch calls deliver with the changes under prefix after a revision: in order, with none left out,
// and whole transactions at a time. An entry with Revision 0 is a deletion.
//
// It returns at the first break, and the caller goes on from a new Snapshot. The client's own watch
// would resume unseen, and so skip changes if etcd had been restored to an earlier revision.
func (s *Store) Watch(ctx context.Context, prefix string, after int64, deliver func(changes []store.Entry, revision int64)) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	stream, err := pb.NewWatchClient(s.client.ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(maxWatchReply))
	if err != nil {
		return explain(err)
	}
	create := &pb.WatchCreateRequest{Key: []byte(s.prefix + prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.prefix + prefix)), StartRevision: after + 1}
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}) // Recv gives the cause
	for {
		reply, err := stream.Recv()
		switch {
		case err != nil:
			return explain(err)
		case reply.CompactRevision != 0:
			return explain(rpctypes.ErrCompacted)
		case reply.Canceled:
			return fmt.Errorf("etcd ended the watch: %s", reply.CancelReason)
		case len(reply.Events) > 0:
			deliver(s.changes(reply.Events), reply.Events[len(reply.Events)-1].Kv.ModRevision)
		}
	}
}

func (s *Store) changes(events []*clientv3.Event) []store.Entry {
	changes := make([]store.Entry, len(events))
	for i, e := range events {
		if changes[i] = s.entry(e.Kv); e.Type == clientv3.EventTypeDelete {
			changes[i].Revision = 0
		}
	}
	return changes
}

// A Lease keeps a key for as long as it is renewed.
type Lease clientv3.LeaseID

// Hold commits txn together with an empty key that goes when ttl passes with no Renew.
func (s *Store) Hold(ctx context.Context, key string, ttl time.Duration, txn store.Txn) (Lease, error) {
	lease, err := call(ctx, s, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return s.client.Grant(ctx, int64(ttl.Seconds()))
	})
	if err != nil {
		return 0, err
	}
	if _, err := s.commit(ctx, txn, clientv3.OpPut(s.prefix+key, "", clientv3.WithLease(lease.ID))); err != nil {
		return 0, err
	}
	return Lease(lease.ID), nil
}

// Renew starts a lease's time again, and reports whether it was still held.
func (s *Store) Renew(ctx context.Context, lease Lease) (held bool, err error) {
	_, err = call(ctx, s, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return s.client.KeepAliveOnce(ctx, clientv3.LeaseID(lease))
	})
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Release ends a lease now.
func (s *Store) Release(ctx context.Context, lease Lease) error {
	_, err := call(ctx, s, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return s.client.Revoke(ctx, clientv3.LeaseID(lease))
	})
	return err
}
