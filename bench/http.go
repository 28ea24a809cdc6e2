package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/postern-sh/postern/internal/lab"
)

// Both ends of the HTTP rows: GET /N is answered with N bytes. They speak HTTP/1.1 by hand, since
// with net/http they would take more of the machine than the proxy between them.

// readHead reads a message up to its body. It returns the number that follows marker on the first
// line, and the Content-Length.
func readHead(r *bufio.Reader, marker string) (number, length int, err error) {
	const field = "content-length: "
	line, err := r.ReadSlice('\n')
	_, rest, _ := bytes.Cut(line, []byte(marker))
	rest, _, _ = bytes.Cut(rest, []byte(" "))
	number, _ = strconv.Atoi(string(rest))
	for err == nil && len(line) > len("\r\n") {
		line, err = r.ReadSlice('\n')
		if len(line) > len(field) && bytes.EqualFold(line[:len(field)], []byte(field)) {
			length, _ = strconv.Atoi(string(bytes.TrimSpace(line[len(field):])))
		}
	}
	return number, length, err
}

func writeZeros(w io.Writer, size int) (err error) {
	for ; size > 0 && err == nil; size -= len(zeros) {
		_, err = w.Write(zeros[:min(size, len(zeros))])
	}
	return err
}

func newWeb(b *bench) *lab.Host {
	h := lab.NewHost(b)
	head := "HTTP/1.1 200 OK\r\nDate: " + time.Now().UTC().Format(http.TimeFormat) + "\r\nContent-Type: application/octet-stream\r\nContent-Length: "
	serve := func(conn net.Conn) {
		r, w := bufio.NewReader(conn), bufio.NewWriter(conn)
		for {
			size, _, err := readHead(r, "GET /")
			if err != nil {
				return
			}
			_, _ = w.Write(fmt.Appendf(w.AvailableBuffer(), "%s%d\r\n\r\n", head, size))
			if writeZeros(w, size) != nil || w.Flush() != nil {
				return
			}
		}
	}
	go lab.Accept(lab.Internet.Listen(b, h.AddrPort(80)), serve)
	go lab.Accept(tls.NewListener(lab.Internet.Listen(b, h.AddrPort(443)), lab.CA.ServerConfig("http/1.1")), serve)
	return h
}

func newWeb2(b *bench) *lab.Host {
	h := lab.NewHost(b)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(size))
		w.Header().Set("Content-Type", "application/octet-stream")
		_ = writeZeros(w, size)
	})}
	b.Cleanup(func() { _ = server.Close() })
	l := tls.NewListener(lab.Internet.Listen(b, h.AddrPort(443)), lab.CA.ServerConfig("h2"))
	go func() { _ = server.Serve(l) }()
	return h
}

func (c *client) openHTTP() (step, net.Conn, error) {
	conn, err := c.dial()
	if err != nil {
		return nil, nil, err
	}
	if c.TLS {
		secure := tls.Client(conn, c.tlsConfig())
		conn, err = secure, secure.Handshake()
	}
	text := fmt.Appendf(nil, "GET /%d HTTP/1.1\r\nHost: %s\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n", c.Size, c.Name)
	replies, buf := bufio.NewReader(conn), make([]byte, min(c.Size, len(zeros)))
	return func() error {
		if _, err := conn.Write(text); err != nil {
			return err
		}
		status, length, err := readHead(replies, "HTTP/1.1 ")
		if err != nil {
			return err
		}
		return c.readBody(status, io.LimitReader(replies, int64(length)), buf)
	}, conn, err
}

func (c *client) getOverHTTP2() error {
	response, err := (&http.Client{Transport: c.h2}).Get(fmt.Sprintf("https://%s/%d", c.Name, c.Size))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.ProtoMajor != 2 {
		return errors.New("the answer is in " + response.Proto)
	}
	return c.readBody(response.StatusCode, response.Body, make([]byte, min(c.Size, 32<<10)))
}

func (c *client) readBody(status int, body io.Reader, buf []byte) error {
	n, err := io.CopyBuffer(c, body, buf)
	if err == nil && (status != http.StatusOK || int(n) != c.Size) {
		err = fmt.Errorf("status %d, with %d of %d bytes", status, n, c.Size)
	}
	return err
}
