package gateway

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

// The explicit proxy only finds out where its client wants to go. From there a tunnel takes the
// way of any other connection, and a plain request goes to the inspector.

// greet starts on a client of the proxy, which has already sent first.
func (f *flow) greet(first []byte) {
	f.expect((*flow).readGreeting, first)
}

func (f *flow) expect(step func(*flow, []byte, error) bool, first []byte) {
	f.step = step
	f.conn.Peek(first, NameDeadline)
}

// needMore reports whether an unfinished message may still be waited for, and else ends the flow.
func needMore(c *relay.Conn, data []byte, err error) bool {
	if err != nil || len(data) > MaxNameBytes {
		c.Reset()
		return false
	}
	return true
}

func (f *flow) readGreeting(data []byte, err error) (more bool) {
	const connect = "CONNECT "
	switch start := data[:min(len(data), len(connect))]; {
	case len(data) > 0 && data[0] == socksVersion:
		return f.readSOCKSMethods(data, err)
	case !bytes.HasPrefix([]byte(connect), start):
		f.inspect(data, inspect.Session{Proxy: true})
		return false
	}
	head, rest, whole := cutHead(data)
	if !whole {
		return needMore(&f.conn, data, err)
	}
	host, port, err := connectTarget(head)
	if err != nil {
		finish(&f.conn, httpReply(http.StatusBadRequest, "Content-Type: text/plain", "postern: "+err.Error()+"\n"))
		return false
	}
	f.tunnel(host, port, rest, connectReply)
	return false
}

// cutHead splits data after the empty line that ends a request's head.
func cutHead(data []byte) (head, rest []byte, whole bool) {
	n := 0
	for line := range bytes.Lines(data) {
		if n += len(line); string(line) == "\r\n" || string(line) == "\n" {
			return data[:n], data[n:], true
		}
	}
	return nil, nil, false
}

func parseHead(head []byte) (*http.Request, error) {
	return http.ReadRequest(bufio.NewReaderSize(bytes.NewReader(head), len(head)))
}

func connectTarget(head []byte) (policy.Host, uint16, error) {
	r, err := parseHead(head)
	if err != nil {
		return policy.Host{}, 0, err
	}
	text, digits, _ := net.SplitHostPort(r.RequestURI)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return policy.Host{}, 0, fmt.Errorf("CONNECT needs a host and a port, not %s", policy.Quote(r.RequestURI))
	}
	host, err := policy.ParseHost(text)
	return host, uint16(port), err
}

// tunnel answers a request for a tunnel, in the words that reply gives, and starts on its bytes.
func (f *flow) tunnel(h policy.Host, port uint16, first []byte, reply func(decision) []byte) {
	f.query, f.pinned = f.g.askedFor(h, port), h.Name != ""
	f.admit(f.query, first, func(f *flow, a admission, first []byte) {
		if a.Reason == policy.ReasonNoName && a.query.web() {
			a.Allowed = true // a client that resolved the name itself shows it in the tunnel
		}
		if !a.Allowed || a.failure != nil {
			f.report(a.decision)
			finish(&f.conn, reply(a.decision))
			return
		}
		f.conn.Reply(reply(a.decision))
		f.begin(first)
	})
}

func finish(c *relay.Conn, reply []byte) {
	c.Reply(reply)
	c.Close()
}

func connectReply(d decision) []byte {
	switch {
	case !d.Allowed:
		body := policy.RefusalJSON(policy.Refusal(d.host(), d.conn.Port, d.Verdict))
		return httpReply(http.StatusForbidden, "Content-Type: application/json", string(body))
	case d.failure != nil:
		return httpReply(http.StatusBadGateway, "Content-Type: text/plain", "postern: "+d.failure.Error()+"\n")
	default:
		return []byte("HTTP/1.1 200 Connection established\r\n\r\n")
	}
}

func httpReply(status int, header, body string) []byte {
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n%s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), header, len(body), body)
}
