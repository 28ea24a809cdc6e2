package link

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	// backlog asks for all that the kernel allows: package managers connect in bursts of thousands.
	backlog = 1<<16 - 1
	// datagramBuffer holds a burst of lookups. The kernel caps it at net.core.rmem_max.
	datagramBuffer = 4 << 20
	icmpEcho       = 8
)

type socketOption struct{ level, name, value int }

// OpenSockets opens the gateway's sockets in the calling thread's namespace, whose loopback must
// be up.
func OpenSockets() (*Sockets, error) {
	s := &Sockets{TCP: -1, UDP: -1, RawUDP: -1, ICMP: -1}
	if err := s.open(); err != nil {
		s.Close()
		return nil, fmt.Errorf("open the gateway's sockets: %w", err)
	}
	return s, nil
}

func (s *Sockets) open() (err error) {
	s.TCP, err = openSocket(unix.SOCK_STREAM, unix.IPPROTO_TCP, unix.SockaddrInet4{Port: ProxyPort},
		socketOption{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}, // a restarted node binds among its old connections
		socketOption{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1})
	if err != nil {
		return err
	}
	if err := unix.Listen(s.TCP, backlog); err != nil {
		return err
	}
	s.UDP, err = openSocket(unix.SOCK_DGRAM, unix.IPPROTO_UDP, unix.SockaddrInet4{Port: DNSPort},
		socketOption{unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1},
		socketOption{unix.SOL_SOCKET, unix.SO_RCVBUF, datagramBuffer})
	if err != nil {
		return err
	}
	// A raw socket gets a copy of every datagram for its address. None arrives for loopback.
	s.RawUDP, err = openSocket(unix.SOCK_RAW, unix.IPPROTO_UDP, unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}},
		socketOption{unix.SOL_SOCKET, unix.SO_BROADCAST, 1})
	if err != nil {
		return err
	}
	s.ICMP, err = openSocket(unix.SOCK_RAW, unix.IPPROTO_ICMP, unix.SockaddrInet4{},
		socketOption{unix.SOL_RAW, unix.ICMP_FILTER, ^(1 << icmpEcho)})
	return err
}

// openSocket returns a descriptor for the caller to close even with an error, unless it is -1.
func openSocket(kind, protocol int, addr unix.SockaddrInet4, options ...socketOption) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return -1, err
	}
	for _, o := range append(options, socketOption{unix.SOL_IP, unix.IP_TRANSPARENT, 1}) {
		if err := unix.SetsockoptInt(fd, o.level, o.name, o.value); err != nil {
			return fd, err
		}
	}
	return fd, unix.Bind(fd, &addr)
}

// Descriptors lists the sockets in the order that SocketsFrom takes, for passing to another process.
func (s *Sockets) Descriptors() []int {
	return []int{s.TCP, s.UDP, s.RawUDP, s.ICMP}
}

// SocketsFrom is the reverse of Descriptors.
func SocketsFrom(fds []int) (*Sockets, error) {
	if len(fds) != 4 {
		return nil, fmt.Errorf("a gateway has 4 sockets, not %d", len(fds))
	}
	return &Sockets{TCP: fds[0], UDP: fds[1], RawUDP: fds[2], ICMP: fds[3]}, nil
}

// Close closes the sockets.
func (s *Sockets) Close() {
	for _, fd := range s.Descriptors() {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
	*s = Sockets{TCP: -1, UDP: -1, RawUDP: -1, ICMP: -1}
}
