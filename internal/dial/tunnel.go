package dial

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

// maxReply bounds the head of a parent proxy's reply to CONNECT.
const maxReply = 16 << 10

// DialParent connects to a proxy that Forwarder returned.
func (d *Dialer) DialParent(ctx context.Context, parent *url.URL) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	conn, err := d.tcp.DialContext(ctx, "tcp", parent.Host)
	if err != nil {
		return nil, fmt.Errorf("parent proxy: %w", err)
	}
	return conn, nil
}

// tunnel returns a connection that the parent has joined to target.
func (d *Dialer) tunnel(ctx context.Context, parent *url.URL, target string) (net.Conn, error) {
	conn, err := d.DialParent(ctx, parent)
	if err != nil {
		return nil, err
	}
	handshake := socksConnect
	if parent.Scheme == "http" {
		handshake = httpConnect
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = handshake(conn, parent.User, target)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("parent proxy %s: %w", parent.Host, err)
	}
	return conn, nil
}

func httpConnect(conn net.Conn, user *url.Userinfo, target string) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	req.Header.Set("User-Agent", "postern")
	if user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	head, err := readHead(conn)
	if err != nil {
		return err
	}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("CONNECT %s got %d %s", target, reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	return nil
}

// readHead reads up to the blank line, a byte at a time: what follows it is the origin's greeting,
// which must stay in the socket for the relay.
func readHead(r io.Reader) ([]byte, error) {
	var head []byte
	for next := make([]byte, 1); len(head) < maxReply; {
		if _, err := io.ReadFull(r, next); err != nil {
			return nil, fmt.Errorf("no reply to CONNECT: %w", err)
		}
		head = append(head, next[0])
		if bytes.HasSuffix(head, []byte("\n\r\n")) || bytes.HasSuffix(head, []byte("\n\n")) {
			return head, nil
		}
	}
	return nil, errors.New("the reply to CONNECT is too long")
}

func socksConnect(conn net.Conn, user *url.Userinfo, target string) error {
	dialer, err := proxy.FromURL(&url.URL{Scheme: "socks5", User: user, Host: conn.RemoteAddr().String()}, connected{conn})
	if err != nil {
		return err
	}
	_, err = dialer.Dial("tcp", target)
	return err
}

// connected hands the SOCKS client a connection that is already open.
type connected struct{ conn net.Conn }

func (c connected) Dial(string, string) (net.Conn, error) { return c.conn, nil }
