package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A hostPort is the listeners on the sandbox's loopback that lead to a port of the node. In a guest,
// whose loopback Postern cannot reach, the gateway's address leads there instead.
type hostPort []*relay.Socket

// setHostPorts opens and closes listeners to match wanted. On an error it changes nothing.
func (g *Gateway) setHostPorts(wanted []policy.HostPort) error {
	next := map[uint16]hostPort{}
	var err error
	for _, h := range wanted {
		listeners, open := g.hostPorts[h.Inside]
		if !open {
			listeners, err = g.openHostPort(h.Inside)
		}
		if next[h.Inside] = listeners; err != nil {
			next, g.hostPorts = g.hostPorts, next
			err = fmt.Errorf("host port %d inside the sandbox: %w", h.Inside, err)
			break
		}
	}
	for port, listeners := range g.hostPorts {
		if _, kept := next[port]; !kept {
			closeAll(listeners)
		}
	}
	g.hostPorts = next
	return err
}

func (g *Gateway) openHostPort(port uint16) (listeners hostPort, err error) {
	take := func(fd int) {
		if f := g.adopt(fd, query{aimed: link.GatewayAddr, port: port}); f != nil {
			f.begin(nil)
		}
	}
	for _, addr := range g.config.Inside.Addrs {
		if !addr.IsLoopback() {
			continue
		}
		s, _, err := g.listenAt(g.config.Inside.Sockets, netip.AddrPortFrom(addr, port), take)
		switch {
		case err == nil:
			listeners = append(listeners, s)
		case addr.Is4() || errors.Is(err, unix.EADDRINUSE): // else the kernel has no IPv6
			return listeners, err
		}
	}
	return listeners, nil
}

func (g *Gateway) listenAt(open opener, at netip.AddrPort, take func(int)) (*relay.Socket, uint16, error) {
	family, address := sockaddr(at)
	fd, err := open.one(family, unix.SOCK_STREAM)
	if err != nil {
		return nil, 0, err
	}
	s := relay.NewSocket(fd)
	err = cmp.Or(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		keepAlive(fd),
		unix.Bind(fd, address))
	if err == nil { // an unbound socket would listen on every address
		err = cmp.Or(unix.Listen(fd, MaxConnections), g.engine.relay.Accept(s, take, g.stalled))
	}
	if err != nil {
		s.Close()
		return nil, 0, err
	}
	return s, relay.LocalAddr(fd).Port(), nil
}

// keepAlive is inherited from a listener, and ends connections whose client left after a half-close.
func keepAlive(fd int) error {
	const idleSeconds = 120 // after the minute for which the kernel keeps a closed client's socket
	return cmp.Or(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, idleSeconds))
}

// Published is a port on the node's loopback that leads into the sandbox.
type Published struct{ HostPort, Port uint16 }

type published struct {
	port     uint16
	listener *relay.Socket
	release  func()
}

// Publish leads hostPort, or a free port if that is 0, to port in the sandbox, and returns it.
func (g *Gateway) Publish(hostPort, port uint16) (uint16, error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	if len(g.config.Inside.Addrs) == 0 || g.ctx.Err() != nil {
		return 0, errNoWayIn
	}
	if g.published[hostPort].port == port {
		return hostPort, nil
	}
	s, bound, err := g.listenAt(link.NewSockets, netip.AddrPortFrom(loopback, hostPort), func(fd int) { g.letIn(fd, port) })
	if err != nil {
		return 0, fmt.Errorf("publish on 127.0.0.1:%d: %w", hostPort, err)
	}
	g.published[bound] = published{port, s, g.engine.Reserve(bound)}
	return bound, nil
}

// letIn relays a client of a published port. It relies on no rule, and makes no event.
func (g *Gateway) letIn(fd int, port uint16) {
	f := g.adopt(fd, query{aimed: g.config.Address, port: port})
	if f == nil {
		return
	}
	g.mu.Lock()
	f.inward = true
	g.mu.Unlock()
	ctx := f.context()
	go func() {
		inside, err := g.connectInside(ctx, port)
		if err != nil {
			f.cut()
			return
		}
		f.conn.Join(inside)
		f.conn.Open(nil)
	}()
}

// Unpublish closes a published port, and reports whether there was one. Its connections go on.
func (g *Gateway) Unpublish(hostPort uint16) bool {
	g.changing.Lock()
	defer g.changing.Unlock()
	return g.unpublish(hostPort)
}

func (g *Gateway) unpublish(hostPort uint16) bool {
	p, ok := g.published[hostPort]
	if ok {
		p.listener.Close()
		p.release()
		delete(g.published, hostPort)
	}
	return ok
}

// Published returns the published ports in order.
func (g *Gateway) Published() []Published {
	g.changing.Lock()
	defer g.changing.Unlock()
	all := make([]Published, 0, len(g.published))
	for hostPort, p := range g.published {
		all = append(all, Published{hostPort, p.port})
	}
	slices.SortFunc(all, func(a, b Published) int { return cmp.Compare(a.HostPort, b.HostPort) })
	return all
}
