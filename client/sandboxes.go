package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/coder/websocket"
)

// Sandboxes lists sandboxes, without their effective rules.
func (c *Client) Sandboxes(ctx context.Context, filter Filter) ([]Sandbox, error) {
	query := url.Values{"project": {filter.Project}, "group": {filter.Group}, "node": {filter.Node}}
	list, err := call[SandboxList](ctx, c, http.MethodGet, "/v1/sandboxes?"+query.Encode(), nil)
	return list.Sandboxes, err
}

// Sandbox returns one sandbox, with its rules as given and as in effect.
func (c *Client) Sandbox(ctx context.Context, name string) (Sandbox, error) {
	return call[Sandbox](ctx, c, http.MethodGet, path("sandboxes", name), nil)
}

// Create makes a sandbox.
func (c *Client) Create(ctx context.Context, request CreateRequest) (Sandbox, error) {
	return call[Sandbox](ctx, c, http.MethodPost, "/v1/sandboxes", request)
}

// Fork makes a sandbox like source.
func (c *Client) Fork(ctx context.Context, source string, request ForkRequest, opts ...Option) (Sandbox, error) {
	return call[Sandbox](ctx, c, http.MethodPost, path("sandboxes", source, "fork"), request, opts...)
}

const (
	// MaxDrain is the longest that a drain may take. The buffers on the way hold several megabytes.
	MaxDrain = 2 * time.Minute
	// ContainerDrain fits within the time that container engines give a hook.
	ContainerDrain = 10 * time.Second
)

// Drain waits until what a sandbox has sent is on its way, for up to limit, in whole seconds. Call it
// between the end of the sandbox's programs and Remove.
func (c *Client) Drain(ctx context.Context, name string, limit time.Duration) (Drained, error) {
	return call[Drained](ctx, c, http.MethodPost, path("sandboxes", name, "drain")+"?seconds="+strconv.Itoa(int(limit/time.Second)), nil)
}

// Remove removes a sandbox and cuts its connections. Its events stay.
func (c *Client) Remove(ctx context.Context, name string, opts ...Option) error {
	return c.remove(ctx, path("sandboxes", name), opts)
}

// Update replaces a sandbox's own rules. Like Merge and Revoke, it returns once the change is
// stored and the connections that it no longer allows are cut.
func (c *Client) Update(ctx context.Context, name string, request UpdateRequest, opts ...Option) (Sandbox, error) {
	return call[Sandbox](ctx, c, http.MethodPatch, path("sandboxes", name), request, opts...)
}

// Merge adds rules to a sandbox's own. An allow drops an own deny of the same spelling.
func (c *Client) Merge(ctx context.Context, name string, rules Rules, opts ...Option) (Sandbox, error) {
	return call[Sandbox](ctx, c, http.MethodPost, path("sandboxes", name, "network"), rules, opts...)
}

// Revoke takes rules back: it removes the sandbox's own entry, or else records a without.
func (c *Client) Revoke(ctx context.Context, name string, rules Rules, opts ...Option) (Sandbox, error) {
	return call[Sandbox](ctx, c, http.MethodPost, path("sandboxes", name, "network", "revoke"), rules, opts...)
}

// Blocked returns the hosts that a sandbox was refused, and its pending questions.
func (c *Client) Blocked(ctx context.Context, name string) (Blocked, error) {
	return call[Blocked](ctx, c, http.MethodGet, path("sandboxes", name, "blocked"), nil)
}

// Destinations returns where a sandbox has connected.
func (c *Client) Destinations(ctx context.Context, name string) ([]Destination, error) {
	list, err := call[DestinationList](ctx, c, http.MethodGet, path("sandboxes", name, "destinations"), nil)
	return list.Destinations, err
}

// Check says whether a target would pass a sandbox's policy. It sends nothing there.
func (c *Client) Check(ctx context.Context, name, target string) (Answer, error) {
	return call[Answer](ctx, c, http.MethodPost, path("sandboxes", name, "check"), CheckRequest{Target: target})
}

// Publish makes a sandbox's TCP port reachable on the node's 127.0.0.1.
func (c *Client) Publish(ctx context.Context, name string, port Port, opts ...Option) (Port, error) {
	return call[Port](ctx, c, http.MethodPost, path("sandboxes", name, "ports"), port, opts...)
}

// Unpublish closes every port of the node that leads to this port of the sandbox.
func (c *Client) Unpublish(ctx context.Context, name string, port uint16, opts ...Option) error {
	return c.remove(ctx, path("sandboxes", name, "ports", strconv.Itoa(int(port))), opts)
}

// Connect opens a byte stream to a TCP port inside a sandbox, whatever its egress rules say.
// The context covers only the dial. A read gives io.EOF only if the server finished.
func (c *Client) Connect(ctx context.Context, name string, port uint16) (net.Conn, error) {
	request, err := c.NewRequest(ctx, http.MethodGet, path("sandboxes", name, "ports", strconv.Itoa(int(port)), "connect"), nil)
	if err != nil {
		return nil, err
	}
	//nolint:bodyclose // the library owns the body
	conn, response, err := websocket.Dial(ctx, request.URL.String(), &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: request.Header})
	switch {
	case err == nil:
		return stream{websocket.NetConn(context.WithoutCancel(ctx), conn, websocket.MessageBinary)}, nil
	case response != nil && response.Body != nil:
		return nil, ReadError(response)
	}
	return nil, &UnreachableError{Address: c.address, Err: err}
}

// A stream keeps a cut from reading as its end. The library's error for one wraps io.EOF.
type stream struct{ net.Conn }

func (s stream) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != io.EOF && errors.Is(err, io.EOF) { //nolint:errorlint // only the bare one is an end
		err = fmt.Errorf("the stream was cut: %w", io.ErrUnexpectedEOF)
	}
	return n, err
}
