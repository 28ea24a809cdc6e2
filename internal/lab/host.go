package lab

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strconv"
)

// A Host is a mock origin with an address and a domain of its own. It serves nothing until told
// to, records what reaches it, and lasts until the test ends.
type Host struct {
	// Name is "www." and Domain. It resolves to Addr.
	Name, Domain string
	Addr         netip.Addr

	t    T
	seen seen
}

// NewHost returns a host with a public address.
func NewHost(t T) *Host { t.Helper(); return newHost(t, publicAddrs) }

// NewPrivateHost returns a host with a private address.
func NewPrivateHost(t T) *Host { t.Helper(); return newHost(t, privateAddrs) }

func newHost(t T, addrs pool) *Host {
	t.Helper()
	h := &Host{Domain: NewDomain(), Addr: addrs.take(t), t: t}
	h.Name = h.Alias("www." + h.Domain)
	return h
}

// Alias makes another name, or a wildcard, resolve to the host. It returns that name.
func (h *Host) Alias(name string) string {
	h.t.Helper()
	AnswerAddr(h.t, name, 60, func() netip.Addr { return h.Addr })
	return name
}

// NamePort returns "name:port".
func (h *Host) NamePort(port uint16) string { return h.Name + ":" + strconv.Itoa(int(port)) }

// AddrPort returns "address:port".
func (h *Host) AddrPort(port uint16) string { return netip.AddrPortFrom(h.Addr, port).String() }

// Greeting is the body with which the host answers when it was given no handler.
func (h *Host) Greeting() string { return "hello from " + h.Name + "\n" }

// Listen returns a listener for a server of the test's own. Its connections are recorded.
func (h *Host) Listen(port uint16) net.Listener {
	h.t.Helper()
	l := &listener{Listener: Internet.Listen(h.t, h.AddrPort(port)), seen: &h.seen}
	h.t.Cleanup(func() { _ = l.Close(); h.seen.closeAll() })
	return l
}

// Web serves HTTP on port 80 and HTTPS on 443.
func (h *Host) Web(handler http.Handler) *Host { return h.HTTP(80, handler).HTTPS(443, handler) }

// HTTP serves plain HTTP. A nil handler reads the request and answers with the Greeting.
func (h *Host) HTTP(port uint16, handler http.Handler) *Host {
	return h.Serve(h.Listen(port), handler)
}

// HTTPS is HTTP in TLS, with HTTP/2, under a certificate for whichever name is asked for.
func (h *Host) HTTPS(port uint16, handler http.Handler) *Host {
	return h.Serve(tls.NewListener(h.Listen(port), CA.ServerConfig("h2", "http/1.1")), handler)
}

// Serve is HTTP on a listener that the test has wrapped, as in TLS of its own choosing.
func (h *Host) Serve(l net.Listener, handler http.Handler) *Host {
	if handler == nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, h.Greeting())
		})
	}
	server := &http.Server{Handler: h.seen.recordRequests(handler), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(l) }()
	return h
}

// TCP calls serve for each connection, and then closes it. A nil serve echoes.
func (h *Host) TCP(port uint16, serve func(*Conn)) *Host {
	go Accept(h.Listen(port), func(c net.Conn) {
		if serve == nil {
			Echo(c)
			return
		}
		serve(c.(*Conn))
	})
	return h
}

// TLS echoes inside TLS.
func (h *Host) TLS(port uint16) *Host {
	go Accept(tls.NewListener(h.Listen(port), CA.ServerConfig()), Echo)
	return h
}

// UDP answers each datagram with what reply returns, unless that is nil. A nil reply echoes.
func (h *Host) UDP(port uint16, reply func([]byte) []byte) *Host {
	conn := Internet.ListenUDP(h.t, h.AddrPort(port))
	go func() {
		buf := make([]byte, 1<<16)
		for {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			data := buf[:n]
			h.seen.addDatagram(data)
			if reply != nil {
				data = reply(data)
			}
			if data != nil {
				_, _ = conn.WriteToUDPAddrPort(data, from)
			}
		}
	}()
	return h
}

// Accept calls serve for each connection and then closes it, until the listener is closed.
func Accept(l net.Listener, serve func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			serve(conn)
		}()
	}
}

// Echo sends back what it reads.
func Echo(conn net.Conn) {
	// Hiding the connection's other methods keeps io.Copy from holding two pipes for each.
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 4096))
}
