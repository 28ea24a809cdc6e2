package web

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/postern-sh/postern/internal/api"
)

// ServeLoopback serves a dashboard on a free port of 127.0.0.1 until stop is called. It announces a
// link that signs one browser in as the node's owner.
func ServeLoopback(ctx context.Context, opts api.Options, announce func(link string)) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("no port for the dashboard: %w", err)
	}
	release := opts.Node.Engine().Reserve(uint16(listener.Addr().(*net.TCPAddr).Port))
	d := New(opts)
	opts.Dashboard = d
	server := api.NewServer(opts, slog.New(slog.DiscardHandler))
	go func() { _ = server.Serve(listener) }()
	announce("http://" + listener.Addr().String() + d.SignInPath())
	// Close, and not a gentle stop: that would keep a finished run waiting for a browser's spare connections.
	return func() { _ = server.Close(); release() }, nil
}
