package dial

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These sockets never block, so their system calls are made raw: telling the scheduler about each
// one would only make it hand the thread's work to another.

// Start begins a direct TCP connection and returns its non-blocking descriptor. The descriptor turns
// writable once the outcome is known, and the caller keeps the time limit. If the caller has bytes
// ready to send, the handshake's last packet waits to carry them.
func (d *Dialer) Start(to netip.AddrPort, bytesReady bool) (fd int, err error) {
	return d.open(to, unix.SOCK_STREAM, unix.IPPROTO_TCP, bytesReady)
}

// UDP returns a connected, non-blocking UDP socket. A parent proxy never carries UDP.
func (d *Dialer) UDP(to netip.AddrPort) (fd int, err error) {
	return d.open(to, unix.SOCK_DGRAM, unix.IPPROTO_UDP, false)
}

// Ping returns a connected, non-blocking ping socket.
func (d *Dialer) Ping(to netip.Addr) (fd int, err error) {
	fd, err = d.open(netip.AddrPortFrom(to, 0), unix.SOCK_DGRAM, unix.IPPROTO_ICMP, false)
	if errors.Is(err, unix.EACCES) {
		err = fmt.Errorf("%w (net.ipv4.ping_group_range must include Postern's group)", err)
	}
	return fd, err
}

func (d *Dialer) open(to netip.AddrPort, kind, protocol uintptr, bytesReady bool) (int, error) {
	if !to.Addr().Is4() {
		return -1, fmt.Errorf("%v is not an IPv4 address", to.Addr())
	}
	if err := d.observe(to); err != nil {
		return -1, err
	}
	fd, _, errno := unix.RawSyscall(unix.SYS_SOCKET, unix.AF_INET, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if errno != 0 {
		return -1, os.NewSyscallError("socket", errno)
	}
	if kind == unix.SOCK_STREAM {
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int32(keepAliveIdle/time.Second))
		setOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	}
	if bytesReady {
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
	}
	if errno := connect(fd, to); errno != 0 && errno != unix.EINPROGRESS {
		_ = unix.Close(int(fd))
		return -1, os.NewSyscallError("connect", errno)
	}
	return int(fd), nil
}

// setOption reports nothing, since these options cannot fail on a new TCP socket.
func setOption(fd, level, name uintptr, value int32) {
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, fd, level, name, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), 0)
}

func connect(fd uintptr, to netip.AddrPort) unix.Errno {
	sa := unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: to.Addr().As4()}
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&sa.Port))[:], to.Port())
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&sa)), unix.SizeofSockaddrInet4)
	return errno
}
