package gateway

import (
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/internal/relay"
)

// A stranger is a client of the node's proxy, until its credential says whose it is.
type stranger struct {
	engine *Engine
	conn   relay.Conn
	find   func(user, password string) *Gateway
	socks  bool // the SOCKS greeting is done
}

// A lobby holds the strangers, oldest first. When it is full the oldest goes: if the newest did, one
// sandbox's silent connections would close the proxy to all the others.
type lobby struct {
	mu      sync.Mutex
	waiting []*stranger
}

// enter returns the stranger that has to make room, if any.
func (l *lobby) enter(s *stranger) (oldest *stranger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting = append(l.waiting, s); len(l.waiting) > maxStrangers {
		oldest = l.waiting[0]
		l.waiting = slices.Delete(l.waiting, 0, 1)
	}
	return oldest
}

func (l *lobby) leave(s *stranger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(other *stranger) bool { return other == s })
}

// ServeProxy takes over a connection to the node's proxy, and returns at once. find returns the
// gateway of the sandbox that a credential belongs to, or nil, and must not block.
func (e *Engine) ServeProxy(conn *net.TCPConn, find func(user, password string) *Gateway) {
	fd, err := dial.Descriptor(conn)
	_ = conn.Close()
	if err != nil {
		return
	}
	s := &stranger{engine: e, find: find}
	if s.conn.Init(e.relay, fd, s) != nil {
		return
	}
	if oldest := e.strangers.enter(s); oldest != nil {
		oldest.conn.Reset()
	}
	s.conn.Peek(nil, NameDeadline)
}

// Peeked implements relay.Handler.
func (s *stranger) Peeked(data []byte, err error) (more bool) {
	var whole bool
	switch {
	case s.socks:
		whole = s.readSOCKSCredential(data)
	case len(data) > 0 && data[0] == socksVersion:
		whole = s.readSOCKSMethods(data)
	default:
		whole = s.readHTTPCredential(data)
	}
	return !whole && needMore(&s.conn, data, err)
}

func (s *stranger) readSOCKSMethods(data []byte) (whole bool) {
	offered, rest, whole := socksOffers(data, socksPassword)
	if whole && offered {
		s.socks = true
		s.conn.Reply([]byte{socksVersion, socksPassword})
		s.conn.Peek(rest, NameDeadline)
	} else if whole {
		finish(&s.conn, []byte{socksVersion, socksNoMethod})
	}
	return whole
}

func (s *stranger) readSOCKSCredential(data []byte) (whole bool) {
	const passwordVersion, passed, failed = 1, 0, 1
	user, password, rest, whole := socksCredential(data)
	if !whole {
		return false
	}
	if f := s.become(user, password, []byte{passwordVersion, failed}); f != nil {
		f.conn.Reply([]byte{passwordVersion, passed})
		f.expect((*flow).readSOCKSRequest, rest)
	}
	return true
}

func (s *stranger) readHTTPCredential(data []byte) (whole bool) {
	head, _, whole := cutHead(data)
	if !whole {
		return false
	}
	var user, password string
	if r, err := parseHead(head); err == nil {
		r.Header["Authorization"] = r.Header["Proxy-Authorization"]
		user, password, _ = r.BasicAuth()
	}
	refusal := httpReply(http.StatusProxyAuthRequired, `Proxy-Authenticate: Basic realm="postern"`, "postern: this proxy needs a sandbox's credential\n")
	if f := s.become(user, password, refusal); f != nil {
		f.greet(data)
	}
	return true
}

// become turns the client into a flow of the sandbox that the credential names, or sends refusal.
func (s *stranger) become(user, password string, refusal []byte) *flow {
	g := s.find(user, password)
	if g == nil {
		finish(&s.conn, refusal)
		return nil
	}
	fd, err := s.conn.Detach()
	if err != nil {
		return nil
	}
	s.Ended(0, 0)
	return g.adopt(fd, query{})
}

// DialFailed implements relay.Handler. Nothing is dialled for a stranger.
func (s *stranger) DialFailed(error) {}

// Ended implements relay.Handler.
func (s *stranger) Ended(_, _ int64) {
	s.engine.strangers.leave(s)
}
