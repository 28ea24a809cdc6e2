package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// A kind is what one step of a load is.
type kind int

const (
	download   kind = iota // a read from an endless stream
	upload                 // a write to one
	connect                // a new connection: a ClientHello, the origin's first byte, a close
	roundTrip              // a small message and its echo
	request                // an HTTP/1.1 request on an open connection
	request2               // an HTTP/2 request; all workers share one connection
	newRequest             // a new connection, a full handshake and one request
	datagram               // a datagram and its echo
	lookup                 // a DNS query and its answer
)

// originMark is the first byte from a raw origin. No TLS record or HTTP response starts with it.
const originMark = '!'

// zeros is every payload, in the size of one write.
var zeros [256 << 10]byte

type client struct {
	load
	hello []byte
	h2    *http.Transport
	moved atomic.Int64 // bytes of payload

	udpPorts atomic.Int32 // how many are taken
}

// Write counts the payload that it is given.
func (c *client) Write(p []byte) (int, error) { return len(p), c.count(len(p), nil) }

func (c *client) count(n int, err error) error {
	c.moved.Add(int64(n))
	return err
}

func newClient(l load) *client {
	c := &client{load: l, hello: clientHello(l.Name)}
	c.h2 = &http.Transport{ForceAttemptHTTP2: true, MaxConnsPerHost: 1, TLSClientConfig: c.tlsConfig(),
		DialContext: func(context.Context, string, string) (net.Conn, error) { return c.dial() }}
	return c
}

// clientHello returns the first record that crypto/tls sends.
func clientHello(name string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name}).Handshake() }()
	buf := make([]byte, 1<<14)
	n, _ := far.Read(buf)
	return buf[:n]
}

// tlsConfig checks no certificate, so that the client's work is the same whoever signed it.
func (c *client) tlsConfig() *tls.Config {
	return &tls.Config{ServerName: c.Name, InsecureSkipVerify: true}
}

func (c *client) worker() (step, error) {
	switch c.Kind {
	case connect:
		return func() error {
			conn, err := c.openRaw()
			if err != nil {
				return err
			}
			return conn.Close()
		}, nil
	case request:
		get, _, err := c.openHTTP()
		return get, err
	case request2:
		return c.getOverHTTP2, c.getOverHTTP2()
	case newRequest:
		return func() error {
			get, conn, err := c.openHTTP()
			if err != nil {
				return err
			}
			defer conn.Close()
			return get()
		}, nil
	case datagram, lookup:
		return c.openUDP()
	default:
		conn, err := c.openRaw()
		return c.stream(conn), err
	}
}

func (c *client) dial() (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	if c.Proxy == "" {
		return dialer.Dial("tcp4", c.Address)
	}
	conn, err := dialer.Dial("tcp4", c.Proxy)
	if err != nil {
		return nil, err
	}
	_, _ = fmt.Fprintf(conn, "CONNECT %s:443 HTTP/1.1\r\nHost: %[1]s:443\r\n\r\n", c.Name)
	response, err := http.ReadResponse(bufio.NewReaderSize(conn, 256), &http.Request{Method: http.MethodConnect})
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New("CONNECT: " + response.Status)
	}
	return conn, err
}

func (c *client) openRaw() (net.Conn, error) {
	conn, err := c.dial()
	if err != nil {
		return nil, err
	}
	return conn, greet(conn, c.hello)
}

// greet sends a ClientHello, and succeeds if a raw origin answers.
func greet(conn net.Conn, hello []byte) error {
	var mark [1]byte
	_, err := conn.Write(hello)
	if err == nil {
		_, err = conn.Read(mark[:])
	}
	if err == nil && mark[0] != originMark {
		err = errors.New("the answer is not the origin's")
	}
	return err
}

func (c *client) stream(conn net.Conn) step {
	buf := make([]byte, len(zeros))
	switch c.Kind {
	case download:
		return func() error { return c.count(conn.Read(buf)) }
	case upload:
		return func() error { return c.count(conn.Write(zeros[:])) }
	default:
		return func() error {
			if _, err := conn.Write(buf[:c.Size]); err != nil {
				return err
			}
			return c.count(io.ReadFull(conn, buf[:c.Size]))
		}
	}
}

// openUDP returns a step that sends again after a loss, as a resolver would.
func (c *client) openUDP() (step, error) {
	message, buf := zeros[:c.Size], make([]byte, 1<<16)
	good := func(n int) bool { return n == c.Size }
	if c.Kind == lookup {
		message, _ = new(dns.Msg).SetQuestion(c.Name+".", dns.TypeA).Pack()
		good = func(n int) bool { return n > len(message) && buf[3]&0xf == dns.RcodeSuccess && buf[7] == 1 }
	}
	// Every round uses the same ports. New ones would add up to more flows than a sandbox may have.
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{Port: 5000 + int(c.udpPorts.Add(1))}}
	conn, err := dialer.Dial("udp4", c.Address)
	if err != nil {
		return nil, err
	}
	exchange := func() (err error) {
		var n int
		for range 250 {
			_ = conn.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
			_, _ = conn.Write(message)
			if n, err = conn.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
		}
		if err == nil && !good(n) {
			err = fmt.Errorf("wrong answer %x", buf[:n])
		}
		return err
	}
	return exchange, exchange()
}
