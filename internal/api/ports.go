package api

import (
	"context"
	"io"
	"net"
	"net/http"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/node"
)

// An Inner is a request about a TCP port inside a sandbox.
type Inner struct {
	Named
	Port uint16 `path:"port" minimum:"1" maximum:"65535"`
}

type (
	unpublishInput struct {
		Inner
		Conditional
	}
	connectInput struct {
		Inner
		Upgrade string `header:"Upgrade" hidden:"true"`
	}
)

func (a *routes) portRoutes() {
	handle(a, route{id: "publishPort", pattern: "POST /v1/sandboxes/{name}/ports", scope: client.ScopeOperate, summary: "Publish a sandbox's TCP port on the node's 127.0.0.1"},
		func(ctx context.Context, c node.Caller, in *put[client.Port]) (*reply[client.Port], error) {
			return replied(a.node.Publish(ctx, c, in.Name, in.match(), in.Body))
		})
	handle(a, route{id: "unpublishPort", pattern: "DELETE /v1/sandboxes/{name}/ports/{port}", scope: client.ScopeOperate, summary: "Stop publishing a sandbox's port"},
		func(ctx context.Context, c node.Caller, in *unpublishInput) (*struct{}, error) {
			return nil, a.node.Unpublish(ctx, c, in.Name, in.match(), in.Port)
		})
	handle(a, route{
		id: "connect", pattern: "GET /v1/sandboxes/{name}/ports/{port}/connect", scope: client.ScopeOperate, status: http.StatusSwitchingProtocols,
		summary: "Open a WebSocket whose binary messages are a byte stream to a port inside a sandbox",
	}, a.connect)
}

// connect dials before it upgrades, so that a failure is an ordinary error.
func (a *routes) connect(ctx context.Context, c node.Caller, in *connectInput) (*huma.StreamResponse, error) {
	if _, err := a.node.Policy(c, in.Name); err != nil {
		return nil, err
	}
	if in.Upgrade == "" {
		return nil, &client.Error{Code: client.CodeInvalid, Message: "this route needs a WebSocket handshake"}
	}
	inside, ended, err := a.node.Connect(ctx, c, in.Name, in.Port)
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(stream huma.Context) {
		defer inside.Close()
		r, w := humago.Unwrap(stream)
		socket, err := websocket.Accept(w, r, nil)
		if err != nil {
			return // Accept has answered
		}
		ctx, cancel := WhileAuthorized(ctx, c)
		defer cancel()
		splice(ctx, socket, inside, ended)
	}}, nil
}

// splice copies both ways until a side ends. Only the sandbox's end of file closes the WebSocket
// normally, so that the client can tell it from a cut.
func splice(ctx context.Context, socket *websocket.Conn, inside *gateway.Stream, ended <-chan struct{}) {
	defer func() { _ = socket.CloseNow() }()
	outside := websocket.NetConn(ctx, socket, websocket.MessageBinary)
	received, sent := make(chan error, 1), make(chan error, 1)
	pump := func(to, from net.Conn, done chan<- error) {
		_, err := io.Copy(to, from)
		done <- err
	}
	go pump(inside, outside, received)
	go pump(outside, inside, sent)
	select {
	case err := <-sent:
		if err == nil {
			_ = inside.Close() // so that a drain does not wait for the client to answer the close frame
			// Closing outside would cancel its read, which can drop the connection before the close frame.
			_ = socket.Close(websocket.StatusNormalClosure, "")
		}
	case <-received:
	case <-ended:
		inside.Reset()
	case <-ctx.Done():
	}
	if ctx.Err() != nil { // which also ends the read from outside
		inside.Reset()
	}
}
