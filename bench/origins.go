package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"

	"github.com/postern-sh/postern/internal/lab"
)

// echoPort is where the echo origin takes UDP.
const echoPort = 7

// A site is the origins that a row's traffic goes to, and the rules that allow them. They record
// nothing, so that they take as little of the machine as they can.
type site struct {
	// source, sink and echo take a ClientHello on port 443 and then raw bytes: a relay cannot
	// tell, and neither end spends its time on ciphers.
	source, sink, echo *lab.Host
	// web serves real HTTP and HTTPS. inspected is the same, but read-only.
	web, inspected *lab.Host
	// unlisted is echo's like, and no rule allows it.
	unlisted *lab.Host
	names    []string
}

func newSite(b *bench, rules int) *site {
	lab.Must(b, lab.Internet.Sysctl(tuning...))
	raw := func(serve func(net.Conn)) *lab.Host {
		h := lab.NewHost(b)
		go serveRaw(lab.Internet.Listen(b, h.AddrPort(443)), serve)
		return h
	}
	s := &site{source: raw(pour), sink: raw(drain), echo: raw(lab.Echo), unlisted: raw(lab.Echo), web: newWeb(b), inspected: newWeb(b)}
	go echoDatagrams(lab.Internet.ListenUDP(b, s.echo.AddrPort(echoPort)))
	for _, h := range s.allowed() {
		s.names = append(s.names, h.Name)
	}
	s.names = append(s.names, fillerNames(rules-len(s.names))...)
	return s
}

func (s *site) allowed() []*lab.Host {
	return []*lab.Host{s.source, s.sink, s.echo, s.web, s.inspected}
}

func fillerNames(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("host%d.zone%d.test", i, i%1000))
	}
	return names
}

// serveRaw reads one TLS record, answers with one byte, and hands the connection to serve.
func serveRaw(l net.Listener, serve func(net.Conn)) {
	lab.Accept(l, func(conn net.Conn) {
		buf := make([]byte, 2048)
		n, err := io.ReadAtLeast(conn, buf, 5)
		if rest := 5 + int(buf[3])<<8 + int(buf[4]) - n; err == nil && rest > 0 {
			_, err = io.CopyN(io.Discard, conn, int64(rest))
		}
		if err == nil {
			_, _ = conn.Write([]byte{originMark})
			serve(conn)
		}
	})
}

func pour(conn net.Conn) {
	for {
		if _, err := conn.Write(zeros[:]); err != nil {
			return
		}
	}
}

func drain(conn net.Conn) {
	for buf := make([]byte, len(zeros)); ; {
		if _, err := conn.Read(buf); err != nil {
			return
		}
	}
}

func echoDatagrams(conn *net.UDPConn) {
	_ = conn.SetReadBuffer(4 << 20)
	for buf := make([]byte, 1<<16); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		_, _ = conn.WriteToUDPAddrPort(buf[:n], from)
	}
}

// newWeb answers GET /N with N bytes.
func newWeb(b *bench) *lab.Host {
	h := lab.NewHost(b)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(size))
		w.Header().Set("Content-Type", "application/octet-stream")
		for ; size > 0; size -= len(zeros) {
			if _, err := w.Write(zeros[:min(size, len(zeros))]); err != nil {
				return
			}
		}
	})}
	b.Cleanup(func() { _ = server.Close() })
	secure := tls.NewListener(lab.Internet.Listen(b, h.AddrPort(443)), lab.CA.ServerConfig("h2", "http/1.1"))
	for _, l := range []net.Listener{lab.Internet.Listen(b, h.AddrPort(80)), secure} {
		go func() { _ = server.Serve(l) }()
	}
	return h
}
