package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Namespace is one network namespace: a node, the internet or a sandbox. Test code can open
// sockets in any of them without leaving its own.
type Namespace struct {
	// Addr is the namespace's own address, and DNS the server that resolves names for Dial.
	Addr, DNS netip.Addr
	handle    netns.NsHandle
}

// OpenNamespace opens the namespace at path, such as /proc/PID/ns/net, until the test ends.
func OpenNamespace(t T, path string, dns netip.Addr) *Namespace {
	t.Helper()
	handle, err := netns.GetFromPath(path)
	Must(t, err)
	t.Cleanup(func() { _ = handle.Close() })
	return &Namespace{DNS: dns, handle: handle}
}

// NewNamespace makes a namespace with nothing but loopback, which lasts until the test ends.
func NewNamespace(t T) *Namespace {
	t.Helper()
	ns, err := newNamespace()
	Must(t, err)
	t.Cleanup(func() { _ = ns.handle.Close() })
	return ns
}

func newNamespace() (*Namespace, error) {
	ns := &Namespace{DNS: DNSAddr}
	return ns, Node.Do(func() (err error) {
		if ns.handle, err = netns.New(); err != nil {
			return err
		}
		return linkUp("lo")
	})
}

// Path names the namespace to other programs, such as ip and nsenter.
func (ns *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.handle) }

// Do calls f on a thread in the namespace. Goroutines that f starts are not in it.
func (ns *Namespace) Do(f func() error) error {
	runtime.LockOSThread()
	defer func() {
		if err := netns.Set(Node.handle); err != nil {
			panic("lab: cannot return to the node's namespace: " + err.Error())
		}
		runtime.UnlockOSThread()
	}()
	if err := netns.Set(ns.handle); err != nil {
		return err
	}
	return f()
}

// Sysctl applies settings such as "net.ipv4.ip_forward=1".
func (ns *Namespace) Sysctl(settings ...string) error {
	return ns.Do(func() (err error) {
		for _, s := range settings {
			key, value, _ := strings.Cut(s, "=")
			err = errors.Join(err, os.WriteFile("/proc/sys/"+strings.ReplaceAll(key, ".", "/"), []byte(value), 0))
		}
		return err
	})
}

// control swaps a socket that package net has just made for its like in the namespace. No thread
// then has to stay there while a connection is made.
func (ns *Namespace) control(_, _ string, raw syscall.RawConn) (err error) {
	swap := func(fd int) error {
		family, err1 := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		kind, err2 := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
		twin, err3 := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		defer unix.Close(twin)
		if kind == unix.SOCK_STREAM {
			_ = unix.SetsockoptInt(twin, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		}
		return unix.Dup3(twin, fd, unix.O_CLOEXEC)
	}
	failed := raw.Control(func(fd uintptr) { err = ns.Do(func() error { return swap(int(fd)) }) })
	return errors.Join(failed, err)
}

// Resolver asks the namespace's DNS server.
func (ns *Namespace) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return ns.DialContext(ctx, network, netip.AddrPortFrom(ns.DNS, 53).String())
	}}
}

// DialContext connects over TCP or UDP from inside the namespace.
func (ns *Namespace) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	d := net.Dialer{Control: ns.control, Resolver: ns.Resolver(), Timeout: Patience}
	return d.DialContext(ctx, network, address)
}

// Dial is DialContext for a connection whose reads and writes fail once Patience has run out.
func (ns *Namespace) Dial(network, address string) (net.Conn, error) {
	conn, err := ns.DialContext(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(deadline())
}

// Connect is Dial for a connection that must open. It is closed when the test ends.
func (ns *Namespace) Connect(t T, network, address string) net.Conn {
	t.Helper()
	conn, err := ns.Dial(network, address)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Listen listens on TCP inside the namespace, until the test ends.
func (ns *Namespace) Listen(t T, address string) net.Listener {
	t.Helper()
	l, err := ns.listenConfig().Listen(context.Background(), "tcp", address)
	Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// ListenUDP listens on UDP inside the namespace, until the test ends.
func (ns *Namespace) ListenUDP(t T, address string) *net.UDPConn {
	t.Helper()
	conn, err := ns.listenConfig().ListenPacket(context.Background(), "udp", address)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.UDPConn)
}

func (ns *Namespace) listenConfig() *net.ListenConfig {
	return &net.ListenConfig{Control: ns.control, KeepAlive: -1}
}

// Client returns a new HTTP client inside the namespace. It trusts the lab's CA, speaks HTTP/1.1
// and HTTP/2, and follows no redirect.
func (ns *Namespace) Client(t T) *http.Client {
	transport := &http.Transport{DialContext: ns.DialContext, TLSClientConfig: CA.ClientConfig(""), ForceAttemptHTTP2: true}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}
