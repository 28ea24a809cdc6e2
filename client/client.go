// Package client is the Go client of a Postern node's API, and holds the API's types.
//
//	c, err := client.New("/run/postern/node.sock", client.Options{})
//	box, err := c.Create(ctx, client.CreateRequest{Name: "job"})
//	box, err = c.Merge(ctx, "job", client.Rules(`{"allow": ["pypi"]}`))
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/postern-sh/postern/internal/unixsock"
)

// Options are what a node may ask of a client.
type Options struct {
	// Token is the bearer token. TCP needs one; on the Unix socket it narrows the owner's rights.
	Token string
	// TLS is for https addresses. Nil trusts the system's roots.
	TLS *tls.Config
	// Transport, unless nil, carries the requests in place of the client's own.
	Transport http.RoundTripper
	// Report, unless nil, is told which nodes of a cluster applied a change, or did not answer.
	Report func(Report)
}

// A Client calls one node. It is safe for concurrent use.
type Client struct {
	address string
	base    string
	socket  string
	token   string
	report  func(Report)
	http    *http.Client
}

// New returns a client for the node at address: the path of its Unix socket, or an http or https
// URL. It does not connect yet.
func New(address string, opts Options) (*Client, error) {
	// No proxy from the environment: it would see the token.
	transport := &http.Transport{TLSClientConfig: opts.TLS, MaxIdleConnsPerHost: 16, DisableCompression: true}
	c := &Client{address: address, token: strings.TrimSpace(opts.Token), report: opts.Report, http: &http.Client{Transport: cmp.Or[http.RoundTripper](opts.Transport, transport)}}
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	if socket := strings.TrimPrefix(address, "unix://"); !strings.Contains(socket, "://") && socket != "" {
		c.base, c.socket = "http://postern", socket
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsock.Dial(ctx, socket) }
		return c, nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%q is neither a socket's path nor an http or https URL", address)
	}
	if u.Scheme == "http" && !isLoopback(u.Hostname()) {
		return nil, fmt.Errorf("%s would carry the token in the clear: use https", address)
	}
	c.base = strings.TrimSuffix(address, "/")
	return c, nil
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

// Address returns the address that the client was made with.
func (c *Client) Address() string { return c.address }

// Socket returns the path of the node's Unix socket, or "" if the client uses TCP.
func (c *Client) Socket() string { return c.socket }

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// An Option adjusts one call.
type Option func(*http.Request)

// IfMatch makes a write fail with CodePreconditionFailed unless the record has this revision.
func IfMatch(revision int64) Option {
	return func(r *http.Request) { r.Header.Set("If-Match", ETag(revision)) }
}

// ETag returns a revision as an entity tag.
func ETag(revision int64) string { return `"` + strconv.FormatInt(revision, 10) + `"` }

// NewRequest returns a request to the node, with the token and with body, unless nil, as JSON.
func (c *Client) NewRequest(ctx context.Context, method, path string, body any) (*http.Request, error) {
	var content io.Reader
	if body != nil {
		data, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(data)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, content)
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	return request, nil
}

// send returns a successful response, whose body the caller closes.
func (c *Client) send(ctx context.Context, method, path string, body any, opts ...Option) (*http.Response, error) {
	request, err := c.NewRequest(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	for _, opt := range opts {
		opt(request)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, &UnreachableError{Address: c.address, Err: errors.Unwrap(err)}
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		return nil, ReadError(response)
	}
	c.reportOn(response.Header.Values(HeaderApplied), response.Header.Get(HeaderUnanswered))
	return response, nil
}

func call[T any](ctx context.Context, c *Client, method, path string, body any, opts ...Option) (reply T, err error) {
	response, err := c.send(ctx, method, path, body, opts...)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return reply, &UnreachableError{Address: c.address, Err: err}
	}
	err = json.Unmarshal(data, &reply)
	return reply, err
}

func (c *Client) remove(ctx context.Context, path string, opts []Option) error {
	response, err := c.send(ctx, http.MethodDelete, path, nil, opts...)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func path(segments ...string) string {
	p := "/v1"
	for _, segment := range segments {
		p += "/" + url.PathEscape(segment)
	}
	return p
}
