package etcd

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/credentials"
)

// A login holds the token of etcd's authentication. The client can do that itself, but it then
// cannot be made while etcd is down, and has etcd hash the password again for every stream.
type login struct {
	user, password string
	token          atomic.Pointer[string] // nil before the first sign-in; "" if etcd asks for none
}

// around calls do with a token, and once more with a new one if etcd has turned that down. A
// request that was turned down has had no effect.
func (l *login) around(ctx context.Context, c *clientv3.Client, do func() error) error {
	if l.user == "" || l.token.Load() != nil {
		if err := do(); l.user == "" || !needsToken(err) {
			return err
		}
	}
	reply, err := c.Authenticate(ctx, l.user, l.password)
	switch {
	case errors.Is(err, rpctypes.ErrAuthNotEnabled):
		l.token.Store(new(""))
	case err != nil:
		return err
	default:
		l.token.Store(&reply.Token)
	}
	return do()
}

func needsToken(err error) bool {
	return errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthOldRevision) || errors.Is(err, rpctypes.ErrUserEmpty)
}

// GetRequestMetadata implements gRPC's credentials. A sign-in goes without the old token, for which
// etcd 3.4 would refuse it.
func (l *login) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	request, _ := credentials.RequestInfoFromContext(ctx)
	token := l.token.Load()
	if token == nil || *token == "" || strings.HasSuffix(request.Method, "/Authenticate") {
		return nil, nil
	}
	return map[string]string{rpctypes.TokenFieldNameGRPC: *token}, nil
}

// RequireTransportSecurity implements gRPC's credentials.
func (l *login) RequireTransportSecurity() bool { return false }
