// Package etcd is the store of a cluster. Beside store.Store it has watches and leases.
//
// It is apart from package store because gRPC is slow to initialise: only postern-cluster links it.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/postern-sh/postern/internal/store"
)

const (
	// callTimeout outlasts an election, which takes one to two seconds by etcd's defaults.
	callTimeout  = 5 * time.Second
	electionPoll = 100 * time.Millisecond
	// pingEvery is the shortest that gRPC allows. With pingTimeout it finds a member gone silent.
	pingEvery   = 10 * time.Second
	pingTimeout = 3 * time.Second
	// maxRedial replaces gRPC's two minutes, for which a revoke would wait after an outage.
	maxRedial = time.Second
	// readTries lets a read move on to other members. The client never repeats a write.
	readTries = 5
)

// The kinds of failure that callers tell apart.
var (
	// ErrUnavailable means that no answer came. A write may have been made all the same.
	ErrUnavailable = errors.New("etcd is unavailable")
	ErrTooLarge    = errors.New("the record is larger than etcd's --max-request-bytes allows")
)

// Options say how to reach etcd.
type Options struct {
	// Endpoints are the members, as HOST:PORT.
	Endpoints []string
	// Prefix goes before every key.
	Prefix string
	// TLS is nil for plain TCP.
	TLS            *tls.Config
	User, Password string
}

// A Store is a store.Store in etcd.
type Store struct {
	client *clientv3.Client
	prefix string
	login  *login
}

// Open does not connect yet, and so works while etcd is down.
func Open(opts Options) (*Store, error) {
	s := &Store{prefix: opts.Prefix, login: &login{user: opts.User, password: opts.Password}}
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = maxRedial/10, maxRedial
	var err error
	s.client, err = clientv3.New(clientv3.Config{
		Endpoints: opts.Endpoints, TLS: opts.TLS, Logger: zap.NewNop(), MaxUnaryRetries: readTries,
		DialKeepAliveTime: pingEvery, DialKeepAliveTimeout: pingTimeout,
		DialOptions: []grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: callTimeout}),
			grpc.WithPerRPCCredentials(s.login), grpc.WithChainUnaryInterceptor(failFast),
			grpc.WithNoProxy(), // HTTPS_PROXY is the sandboxes' way out
		},
	})
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	return s, nil
}

// failFast ends a call, with the cause, once every member has failed. The client would wait on.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(opts, grpc.WaitForReady(false))...)
}

// Close implements store.Store.
func (s *Store) Close() error { return s.client.Close() }

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	reply, err := call(ctx, s, func(ctx context.Context) (*clientv3.GetResponse, error) { return s.client.Get(ctx, s.prefix+key) })
	if err != nil || len(reply.Kvs) == 0 {
		return store.Entry{Key: key}, err
	}
	return s.entry(reply.Kvs[0]), nil
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	entries, _, err := s.Snapshot(ctx, prefix)
	return entries, err
}

// Snapshot is List, with the revision after which a Watch goes on.
func (s *Store) Snapshot(ctx context.Context, prefix string) (entries []store.Entry, revision int64, err error) {
	reply, err := call(ctx, s, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, s.prefix+prefix, clientv3.WithPrefix())
	})
	if err != nil {
		return nil, 0, err
	}
	for _, kv := range reply.Kvs {
		entries = append(entries, s.entry(kv))
	}
	return entries, reply.Header.Revision, nil
}

// Commit implements store.Store.
func (s *Store) Commit(ctx context.Context, txn store.Txn) (int64, error) {
	return s.commit(ctx, txn)
}

func (s *Store) commit(ctx context.Context, txn store.Txn, writes ...clientv3.Op) (int64, error) {
	var conditions []clientv3.Cmp
	for key, revision := range txn.If {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(s.prefix+key), "=", revision))
	}
	for key, value := range txn.Put {
		writes = append(writes, clientv3.OpPut(s.prefix+key, string(value)))
	}
	for _, key := range txn.Delete {
		writes = append(writes, clientv3.OpDelete(s.prefix+key))
	}
	reply, err := call(ctx, s, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return s.client.Txn(ctx).If(conditions...).Then(writes...).Commit()
	})
	switch {
	case err != nil:
		return 0, err
	case !reply.Succeeded:
		return 0, store.ErrConflict
	}
	return reply.Header.Revision, nil
}

func (s *Store) entry(kv *mvccpb.KeyValue) store.Entry {
	return store.Entry{Key: strings.TrimPrefix(string(kv.Key), s.prefix), Value: kv.Value, Revision: kv.ModRevision}
}

// call makes one request, signed in and within callTimeout. A member with no leader turns it down
// untouched, so it is safe to repeat until an election is over.
func call[T any](ctx context.Context, s *Store, do func(context.Context) (T, error)) (reply T, err error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
	defer cancel()
	for {
		err = s.login.around(ctx, s.client, func() (err error) {
			reply, err = do(ctx)
			return err
		})
		if deadline, _ := ctx.Deadline(); !errors.Is(err, rpctypes.ErrNoLeader) || time.Until(deadline) < 2*electionPoll {
			return reply, explain(err)
		}
		time.Sleep(electionPoll)
	}
}

// explain sorts the client's errors, which are etcd's own, gRPC's or the context's.
func explain(err error) error {
	if err == nil {
		return nil
	}
	code, cause := status.Code(err), status.Convert(err).Message()
	if own, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = own.Code()
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) || code == codes.DeadlineExceeded:
		return fmt.Errorf("%w: no answer in time", ErrUnavailable)
	case code == codes.Unavailable || code == codes.Unknown || code == codes.Internal: // etcd 3.4 gives its own time-outs no code
		return fmt.Errorf("%w: %s", ErrUnavailable, strings.TrimPrefix(cause, "connection error: desc = "))
	case errors.Is(err, rpctypes.ErrRequestTooLarge) || strings.Contains(cause, "message larger than max"):
		return ErrTooLarge
	}
	return fmt.Errorf("etcd: %w", err)
}
