package api

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/unixsock"
)

// These bound what a slow or silent client can hold. Streams have no deadline.
const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = time.Minute
	idleTimeout   = 2 * time.Minute
	stopTimeout   = 2 * time.Second
	maxHeader     = 32 << 10
)

type (
	connKey   struct{}
	callerKey struct{}
)

// NewServer returns the server for a node's listeners. It builds its routes on the first request,
// which most runs never get.
func NewServer(opts Options, log *slog.Logger) *http.Server {
	handler := sync.OnceValue(func() http.Handler { return NewHandler(opts) })
	stopping, stop := context.WithCancel(context.Background())
	server := &http.Server{
		BaseContext: func(net.Listener) context.Context { return stopping },
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) }),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeader,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	server.RegisterOnShutdown(stop) // ends the streams
	return server
}

// Stop closes a server, once the calls in progress have their answers or have had their time.
func Stop(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		_ = server.Close()
	}
}

// CallerFrom returns who made the request that ctx belongs to.
func CallerFrom(ctx context.Context) node.Caller {
	caller, _ := ctx.Value(callerKey{}).(node.Caller)
	return caller
}

// WithCaller marks a request made inside this process as coming from a caller who is known already.
func WithCaller(ctx context.Context, caller node.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

func authenticated(n *node.Node, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := Authenticate(n, r)
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			WriteError(w, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(WithCaller(r.Context(), caller)))
	})
}

// Authenticate returns who sent r: the holder of its bearer token, or without one the node's owner
// if r came through the Unix socket.
func Authenticate(n *node.Node, r *http.Request) (node.Caller, error) {
	if caller, known := r.Context().Value(callerKey{}).(node.Caller); known {
		return caller, nil
	}
	conn, local := r.Context().Value(connKey{}).(*net.UnixConn)
	header := r.Header.Get("Authorization")
	caller, err := node.Owner(), error(nil)
	if header != "" || !local {
		scheme, credential, _ := strings.Cut(header, " ")
		if !strings.EqualFold(scheme, "Bearer") {
			credential = ""
		}
		caller, err = n.Authenticate(strings.TrimSpace(credential))
	}
	if err != nil || !local {
		return caller, err
	}
	// The socket's mode says the same, until someone loosens it.
	peer, err := unixsock.Peer(conn)
	if err != nil || peer.Uid != 0 && int(peer.Uid) != os.Geteuid() {
		return node.Caller{}, &client.Error{Code: client.CodeUnauthenticated, Message: "the node's socket is its owner's alone"}
	}
	caller.Local, caller.PID = true, int(peer.Pid)
	return caller, nil
}

// WhileAuthorized returns a context for a stream, which also ends when the caller's token is revoked.
func WhileAuthorized(ctx context.Context, caller node.Caller) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-caller.Revoked:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
