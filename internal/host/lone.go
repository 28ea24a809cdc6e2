package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/portal"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/unixsock"
	"github.com/postern-sh/postern/internal/web"
	"github.com/postern-sh/postern/policy"
)

// A LoneHost is a node of one sandbox, with its records in memory and its API on a private socket.
type LoneHost struct {
	opts       Options
	sandbox    client.Sandbox
	events     *event.Log
	node       *node.Node
	listener   net.Listener
	server     *http.Server
	stopUI     func()
	attachment *node.Attachment
}

// Lone starts a node for one sandbox. It takes the values of secrets from the environment.
func Lone(opts Options) (*LoneHost, error) {
	if opts.Project != "" || opts.Group != "" {
		return nil, &client.Error{
			Code: client.CodeInvalid, Message: "a run that stands alone has no project or group",
			Hint: "start postern serve, and give its socket to --node",
		}
	}
	name, err := node.CheckName("sandbox", cmp.Or(opts.Name, node.NewName("run")))
	if err != nil {
		return nil, err
	}
	h := &LoneHost{opts: opts}
	if err = h.open(name); err == nil {
		h.listener, err = listen(name)
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func (h *LoneHost) open(name string) (err error) {
	if h.events, err = event.Open(event.Options{}); err != nil {
		return err
	}
	records, ctx := new(store.Memory), context.Background()
	opts := node.Options{Config: h.opts.Config, Local: records, Shared: records, Events: h.events, Getenv: os.Getenv, Lone: true, Learn: h.opts.Learn}
	opts.Portal = portal.New
	opts.Name, _ = os.Hostname() // only events show it
	_, _ = rand.Read(opts.Key[:])
	if h.node, err = node.Open(ctx, opts); err != nil {
		return err
	}
	h.sandbox, err = h.node.CreateRun(ctx, h.opts.request(name), h.opts.Spec)
	return err
}

// listen takes the socket, and with it the name, among this user's runs.
func listen(name string) (net.Listener, error) {
	path := client.RunSocket(name)
	if err := cmp.Or(unixsock.OwnDir(client.RuntimeDir()), unixsock.OwnDir(filepath.Dir(path))); err != nil {
		return nil, fmt.Errorf("no place for the sandbox's socket: %w", err)
	}
	listener, err := unixsock.Listen(path)
	if errors.Is(err, unixsock.ErrInUse) {
		return nil, &client.Error{Code: client.CodeConflict, Message: "a run named " + name + " exists already", Hint: "choose another --name"}
	}
	return listener, err
}

// Sandbox implements Host.
func (h *LoneHost) Sandbox() client.Sandbox { return h.sandbox }

// Layers implements Host.
func (h *LoneHost) Layers() policy.Layers {
	if layers, err := h.node.Layers(node.Owner(), h.sandbox.Name); err == nil {
		return layers
	}
	return h.opts.layers()
}

// CA implements Host.
func (h *LoneHost) CA() []byte { return nil }

// Hidden implements Host.
func (h *LoneHost) Hidden() []string { return nil }

// Attach implements Host. Callers of the API wait until it is done.
func (h *LoneHost) Attach(sockets *link.Sockets, inside link.Inside) (err error) {
	if h.attachment, err = h.node.Attach(node.Owner(), h.sandbox.Name, sockets, inside, h.opts.record); err != nil {
		return err
	}
	for _, port := range h.opts.Publish {
		if port, err = h.node.Publish(context.Background(), node.Owner(), h.sandbox.Name, nil, port); err != nil {
			return err
		}
		h.sandbox.Ports = append(h.sandbox.Ports, port)
	}
	h.server = api.NewServer(api.Options{Node: h.node}, slog.New(slog.DiscardHandler))
	go func() { _ = h.server.Serve(h.listener) }() // until Close
	if h.opts.UI != nil {
		h.stopUI, err = web.ServeLoopback(context.Background(), api.Options{Node: h.node}, h.opts.UI)
	}
	return err
}

// Removed implements Host.
func (h *LoneHost) Removed() <-chan struct{} {
	if h.attachment == nil {
		return nil
	}
	return h.attachment.Ended
}

// Drain implements Host.
func (h *LoneHost) Drain(ctx context.Context, limit time.Duration) (client.Drained, error) {
	return h.node.Drain(ctx, node.Owner(), h.sandbox.Name, limit)
}

// Close implements Host.
func (h *LoneHost) Close() {
	if h.stopUI != nil {
		h.stopUI()
	}
	if h.listener != nil {
		_ = h.listener.Close()
	}
	if h.node != nil {
		h.node.Close()
	}
	if h.events != nil {
		_ = h.events.Close() // it is in memory
	}
	if h.server != nil {
		api.Stop(h.server)
	}
}

// Missed implements Host.
func (h *LoneHost) Missed() uint64 { return 0 }
