// Package handover passes a jail's network from postern run to a node in another process.
//
// On a connection to the node's Unix socket:
//
//	run:  POST /v1/sandboxes/NAME/attach
//	node: 101, or an error
//	run:  the inside addresses, with the gateway's sockets and one end of a socket pair
//	node: a line of JSON with the sandbox, and then one for each event
//
// Through the pair the node asks for sockets inside the sandbox. The sandbox ends when the run
// closes its side.
package handover

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/unixsock"
)

// patience is how long the node waits for a run's sockets.
const patience = 10 * time.Second

// A Message is one line from the node. It has one field.
type Message struct {
	Error   *client.Error   `json:"error,omitempty"`
	Sandbox *client.Sandbox `json:"sandbox,omitempty"`
	Event   *event.Event    `json:"event,omitempty"`
	// Missed comes last, and counts the events that the run was too slow for.
	Missed uint64 `json:"missed,omitempty"`
}

// Given is what the node has received.
type Given struct {
	Sockets *link.Sockets
	// Inside works until Close.
	Inside link.Inside

	channel *net.UnixConn
}

// Close lets go of the way inside. It leaves the Sockets alone.
func (g *Given) Close() { _ = g.channel.Close() }

// Accept answers an attach request on its hijacked connection, and receives the sockets.
func Accept(conn *net.UnixConn) (*Given, error) {
	_ = conn.SetDeadline(time.Now().Add(patience))
	defer func() { _ = conn.SetDeadline(time.Time{}) }()
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: postern\r\n\r\n"); err != nil {
		return nil, err
	}
	data, fds, err := receive(conn)
	var addrs []netip.Addr
	if err = errors.Join(err, json.Unmarshal(data, &addrs)); err != nil || len(fds) == 0 {
		closeAll(fds)
		return nil, errors.Join(err, unix.EBADMSG)
	}
	given := new(Given)
	if given.channel, err = connOf(fds[0]); err != nil {
		closeAll(fds[1:])
		return nil, err
	}
	if given.Sockets, err = link.SocketsFrom(fds[1:]); err != nil {
		given.Close()
		closeAll(fds[1:])
		return nil, err
	}
	given.Inside = link.Inside{Addrs: addrs, Sockets: (&asker{conn: given.channel}).sockets}
	return given, nil
}

// A Session is a run's side of an attachment.
type Session struct {
	// Sandbox is the sandbox as it was when it got its gateway.
	Sandbox client.Sandbox

	conn  *net.UnixConn
	lines *json.Decoder
}

// Offer hands copies of a jail's sockets to the node. An error of type *client.Error is the
// node's refusal; after any other, the node may just be down.
func Offer(ctx context.Context, c *client.Client, name string, sockets *link.Sockets, inside link.Inside) (*Session, error) {
	conn, err := unixsock.Dial(ctx, c.Socket())
	if err != nil {
		return nil, &client.UnreachableError{Address: c.Address(), Err: err}
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	s := &Session{conn: conn, lines: json.NewDecoder(conn)}
	if err = upgrade(ctx, c, conn, name); err == nil {
		err = s.give(sockets, inside)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func upgrade(ctx context.Context, c *client.Client, conn net.Conn, name string) error {
	request, err := c.NewRequest(ctx, http.MethodPost, "/v1/sandboxes/"+url.PathEscape(name)+"/attach", nil)
	if err == nil {
		err = request.Write(conn)
	}
	if err != nil {
		return err
	}
	// The node sends nothing more until it has the sockets, so this buffer swallows nothing.
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return client.ReadError(response)
	}
	return nil
}

func (s *Session) give(sockets *link.Sockets, inside link.Inside) error {
	channel, theirs, err := socketPair()
	if err != nil {
		return err
	}
	go answer(channel, inside) // until the node's end is closed
	addrs, _ := json.Marshal(inside.Addrs)
	_, _, err = s.conn.WriteMsgUnix(addrs, unix.UnixRights(append([]int{theirs}, sockets.Descriptors()...)...), nil)
	_ = unix.Close(theirs)
	var first Message
	if err == nil {
		err = s.lines.Decode(&first)
	}
	switch {
	case first.Error != nil:
		return first.Error
	case first.Sandbox == nil:
		return fmt.Errorf("the node did not take the sandbox's sockets: %w", err)
	}
	s.Sandbox = *first.Sandbox
	return nil
}

// Events calls record for each of the sandbox's events, until the node hangs up. It returns how many
// the node left out.
func (s *Session) Events(record func(event.Event)) (missed uint64) {
	for {
		var m Message
		if s.lines.Decode(&m) != nil {
			return missed
		}
		if missed += m.Missed; m.Event != nil {
			record(*m.Event)
		}
	}
}

// End has the node remove the sandbox, send its last events and hang up.
func (s *Session) End() {
	_ = s.conn.CloseWrite()
	_ = s.conn.SetReadDeadline(time.Now().Add(patience))
}

// Close drops the connection.
func (s *Session) Close() { _ = s.conn.Close() }
