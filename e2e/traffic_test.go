package e2e

import (
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

// wantGreeting fetches a URL that h must answer.
func wantGreeting(t *testing.T, client *http.Client, url string, h *lab.Host) {
	t.Helper()
	if status, body, err := lab.Get(client, url); body != h.Greeting() {
		t.Errorf("GET %s: got %d %q, %v; want %q", url, status, body, err, h.Greeting())
	}
}

// echoes sends text and reads it back.
func echoes(conn net.Conn, text string) error {
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	got := make([]byte, len(text))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if string(got) != text {
		return errors.New("the echo differs from what was sent")
	}
	return nil
}

// wantEcho opens a connection that an echo server must answer, and leaves it open.
func wantEcho(t *testing.T, s *lab.Sandbox, network, address string) net.Conn {
	t.Helper()
	conn := s.Connect(t, network, address)
	if err := echoes(conn, "ping"); err != nil {
		t.Fatalf("echo from %s over %s: %v", address, network, err)
	}
	return conn
}

func isReset(err error) bool { return errors.Is(err, syscall.ECONNRESET) }

// wantReset opens a connection and sends first. It must end in a reset, with no byte received.
func wantReset(t *testing.T, s *lab.Sandbox, address string, first []byte) {
	t.Helper()
	conn, err := s.Dial("tcp", address)
	if err == nil {
		defer conn.Close()
		if _, err = conn.Write(first); err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
	}
	if !isReset(err) {
		t.Errorf("connection to %s: got %v, want a reset", address, err)
	}
}

// wantUnreachable sends a datagram that must be answered by an ICMP error.
func wantUnreachable(t *testing.T, s *lab.Sandbox, address string) {
	t.Helper()
	err := echoes(s.Connect(t, "udp", address), "ping")
	if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EHOSTUNREACH) {
		t.Errorf("datagram to %s: got %v, want an ICMP error", address, err)
	}
}

// query asks the sandbox's resolver, with EDNS and the usual buffer size.
func query(t *testing.T, s *lab.Sandbox, network, name string, qtype uint16) *dns.Msg {
	t.Helper()
	return queryServer(t, s, network, s.DNS.String(), name, qtype)
}

func queryServer(t *testing.T, s *lab.Sandbox, network, server, name string, qtype uint16) *dns.Msg {
	t.Helper()
	conn := &dns.Conn{Conn: s.Connect(t, network, server+":53"), UDPSize: dns.MaxMsgSize}
	defer conn.Close()
	lab.Must(t, conn.WriteMsg(new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype).SetEdns0(1232, false)))
	reply, err := conn.ReadMsg()
	lab.Must(t, err)
	return reply
}

// refusalsOf ends a sandbox and returns the events of all that it was refused.
func refusalsOf(t *testing.T, s *lab.Sandbox) []event.Event {
	t.Helper()
	s.Close().OK(t)
	return slices.DeleteFunc(s.Events(), func(e event.Event) bool { return e.Allowed })
}

// wantReasons ends a sandbox and compares the reasons of its refusals, in any order.
func wantReasons(t *testing.T, s *lab.Sandbox, want ...string) {
	t.Helper()
	var got []string
	events := refusalsOf(t, s)
	for _, e := range events {
		got = append(got, e.Reason)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("refused for %q, want %q: %+v", got, want, events)
	}
}
