package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

// insidePatience is generous for a local link. It passes only if a guest is down or a queue is full.
const insidePatience = 5 * time.Second

var errNoWayIn = errors.New("this kind of sandbox has no way in")

// DialInside connects to a server in the sandbox, whatever the egress rules say. Drain waits for
// the stream, so close it as soon as it has been read to its end.
func (g *Gateway) DialInside(ctx context.Context, port uint16) (*Stream, error) {
	g.lent.Add(1) // first, for the server may answer and exit at once
	release := sync.OnceFunc(func() { g.lent.Add(-1) })
	conn, err := asConn(g.connectInside(ctx, port))
	if err != nil {
		release()
		return nil, err
	}
	return &Stream{conn, release}, nil
}

// A Stream is a connection from the node into a sandbox.
type Stream struct {
	net.Conn
	release func()
}

// Close implements net.Conn.
func (s *Stream) Close() error {
	s.release()
	return s.Conn.Close()
}

// Reset ends the stream so that the server cannot take what it got for the whole.
func (s *Stream) Reset() {
	_ = s.Conn.(*net.TCPConn).SetLinger(0) // fails only if it is closed already
	_ = s.Close()
}

func asConn(fd int, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	conn, err := relay.NetConn(fd)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (g *Gateway) connectInside(ctx context.Context, port uint16) (int, error) {
	// The listener there is Postern's own, and would lend this sandbox's host port to a peer.
	if slices.ContainsFunc(g.Policy().HostPorts(), func(h policy.HostPort) bool { return h.Inside == port }) {
		return -1, fmt.Errorf("port %d leads out of the sandbox, to a host port", port)
	}
	ctx, cancel := context.WithTimeout(ctx, insidePatience)
	defer cancel()
	var first error
	for _, addr := range g.config.Inside.Addrs {
		fd, err := g.startInside(netip.AddrPortFrom(addr, port), unix.SOCK_STREAM)
		if err == nil {
			fd, err = awaitConnection(ctx, fd)
		}
		if err == nil {
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // cannot fail on a TCP socket
			return fd, nil
		}
		first = cmp.Or(first, err)
	}
	return -1, fmt.Errorf("port %d in the sandbox: %w", port, cmp.Or(first, errNoWayIn))
}

func (g *Gateway) datagramsInside(proto policy.Proto, port uint16) (int, error) {
	if len(g.config.Inside.Addrs) == 0 || proto != policy.UDP {
		return -1, errNoWayIn
	}
	return g.startInside(netip.AddrPortFrom(g.config.Inside.Addrs[0], port), unix.SOCK_DGRAM)
}

func (g *Gateway) startInside(to netip.AddrPort, kind int) (int, error) {
	family, address := sockaddr(to)
	fd, err := g.stock.take(family, kind)
	if err != nil {
		return -1, err
	}
	if err := unix.Connect(fd, address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func sockaddr(a netip.AddrPort) (family int, address unix.Sockaddr) {
	if a.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}

// awaitConnection takes over a connecting socket, and returns it once it has connected.
func awaitConnection(ctx context.Context, fd int) (int, error) {
	if _, err := unix.Getpeername(fd); err == nil {
		return fd, nil
	}
	file := os.NewFile(uintptr(fd), "tcp")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.SetDeadline(time.Now()) })()
	raw, err := file.SyscallConn()
	if err != nil {
		return -1, err
	}
	waited := raw.Write(func(uintptr) (done bool) {
		if errno, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
			err = unix.Errno(errno)
			return true
		}
		_, unconnected := unix.Getpeername(fd)
		return unconnected == nil
	})
	if err = cmp.Or(waited, err); err != nil {
		return -1, err
	}
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
}
