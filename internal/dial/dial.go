// Package dial opens the connections that Postern makes for sandboxes, directly or through a parent
// proxy. It judges nothing: callers pass it only what a policy has allowed.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/policy"
)

const (
	// Timeout bounds a whole dial. It covers four tries of a SYN (at 0, 1, 3 and 7 seconds).
	Timeout = 10 * time.Second
	// AddressTimeout is what an address gets while others wait their turn: two tries of a SYN.
	AddressTimeout = 2 * time.Second
	// keepAliveIdle is below the idle limit of common NAT gateways, the shortest being 4 minutes.
	keepAliveIdle = 60 * time.Second
)

// A Route is a destination that a policy has allowed.
type Route struct {
	// Name is matched against NO_PROXY. It is sent to the parent proxy only if Addrs is empty.
	Name policy.Name
	// Addrs were checked, and nothing else is dialled. If empty, the parent proxy resolves Name.
	Addrs []netip.Addr
	Port  uint16
}

// Options configure a Dialer.
type Options struct {
	// Proxy is the URL of the parent proxy. If empty, HTTPS_PROXY and HTTP_PROXY are used.
	Proxy string
	// Getenv reads the proxy variables. If nil, none is set.
	Getenv func(string) string
	// Observe, if set, is called before every connect, and prevents it by returning an error.
	// It is given the destination, also where a parent proxy carries the connection.
	Observe func(netip.AddrPort) error
}

// A Dialer connects out from the node. It is safe for concurrent use.
type Dialer struct {
	parents parents
	observe func(netip.AddrPort) error
	node    *nodeAddrs
	tcp     net.Dialer
}

// New returns a Dialer for the calling thread's network namespace.
func New(o Options) (*Dialer, error) {
	parents, err := newParents(o.Proxy, o.Getenv)
	if err != nil {
		return nil, err
	}
	node, err := watchNodeAddrs()
	if err != nil {
		return nil, fmt.Errorf("read the node's addresses: %w", err)
	}
	if o.Observe == nil {
		o.Observe = func(netip.AddrPort) error { return nil }
	}
	d := &Dialer{parents: parents, observe: o.Observe, node: node}
	d.tcp.KeepAliveConfig = net.KeepAliveConfig{Enable: true, Idle: keepAliveIdle, Interval: -1, Count: -1}
	return d, nil
}

// Close stops following the node's addresses. Connections stay open.
func (d *Dialer) Close() { d.node.close() }

// Dial tries each address of r in turn, and returns the first that answers. The address is zero if
// the parent proxy resolved the name. The connection is a *net.TCPConn.
func (d *Dialer) Dial(ctx context.Context, r Route) (net.Conn, netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if len(r.Addrs) == 0 {
		conn, err := d.dialName(ctx, r)
		return conn, netip.Addr{}, err
	}
	var first error
	for i, addr := range r.Addrs {
		patience := AddressTimeout
		if i == len(r.Addrs)-1 {
			patience = Timeout
		}
		conn, err := d.dialAddr(ctx, r.Name, netip.AddrPortFrom(addr, r.Port), patience)
		if err == nil {
			return conn, addr, nil
		}
		if first == nil {
			first = err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil, netip.Addr{}, first
}

// Connect is Dial for the relay: it returns a non-blocking descriptor that Go's poller does not know.
func (d *Dialer) Connect(ctx context.Context, r Route) (fd int, addr netip.Addr, err error) {
	conn, addr, err := d.Dial(ctx, r)
	if err != nil {
		return -1, addr, err
	}
	defer conn.Close()
	fd, err = Descriptor(conn)
	return fd, addr, err
}

// Descriptor returns a close-on-exec duplicate of a connection's socket. The caller closes both.
func Descriptor(conn net.Conn) (fd int, err error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return -1, fmt.Errorf("a %T has no descriptor", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return -1, err
	}
	fd = -1
	held := raw.Control(func(s uintptr) { fd, err = unix.FcntlInt(s, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(held, os.NewSyscallError("fcntl", err))
}

func (d *Dialer) dialName(ctx context.Context, r Route) (net.Conn, error) {
	parent := d.parents.choose(r.Name, netip.Addr{}, r.Port)
	if parent == nil || r.Name == "" {
		return nil, fmt.Errorf("%q has no address", r.Name)
	}
	if err := d.observe(netip.AddrPortFrom(netip.Addr{}, r.Port)); err != nil {
		return nil, err
	}
	return d.tunnel(ctx, parent, hostPort(string(r.Name), r.Port))
}

func (d *Dialer) dialAddr(ctx context.Context, name policy.Name, to netip.AddrPort, patience time.Duration) (net.Conn, error) {
	if err := d.observe(to); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if parent := d.parents.choose(name, to.Addr(), to.Port()); parent != nil {
		return d.tunnel(ctx, parent, to.String())
	}
	conn, err := d.tcp.DialTCP(ctx, "tcp", netip.AddrPort{}, to)
	if err != nil {
		return nil, err
	}
	return conn, nil
}
