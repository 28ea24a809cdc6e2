package main

import (
	"fmt"
	"io"
	"net"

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
	// web and inspected serve real HTTP/1.1, plain and in TLS, and inspected2 serves HTTP/2.
	// The last two are read-only.
	web, inspected, inspected2 *lab.Host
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
	s := &site{source: raw(pour), sink: raw(drain), echo: raw(lab.Echo), unlisted: raw(lab.Echo),
		web: newWeb(b), inspected: newWeb(b), inspected2: newWeb2(b)}
	go echoDatagrams(lab.Internet.ListenUDP(b, s.echo.AddrPort(echoPort)))
	for _, h := range s.allowed() {
		s.names = append(s.names, h.Name)
	}
	s.names = append(s.names, fillerNames(rules-len(s.names))...)
	return s
}

func (s *site) allowed() []*lab.Host {
	return []*lab.Host{s.source, s.sink, s.echo, s.web, s.inspected, s.inspected2}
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
