// Package link builds the way from a sandbox to its gateway: the namespaces, the veth or tap
// between them, the rules that steer all traffic to Postern, and the sockets that it arrives on.
package link

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// The two ends of the link, from the block that RFC 7335 keeps for use inside one host.
var (
	GatewayAddr = netip.AddrFrom4([4]byte{192, 0, 0, 1})
	SandboxAddr = netip.AddrFrom4([4]byte{192, 0, 0, 2})
)

// The ports on which the gateway itself answers.
const (
	DNSPort   = 53
	ProxyPort = 3128
)

// Sockets are the descriptors that Postern holds inside one gateway namespace. All are IPv4,
// non-blocking, close-on-exec and transparent.
type Sockets struct {
	// TCP listens for every connection, with TCP_NODELAY. An accepted socket's local address is
	// the one that the sandbox aimed at.
	TCP int
	// UDP receives every datagram, with IP_RECVORIGDSTADDR. It is bound to DNSPort, so that with
	// IP_PKTINFO it can answer as any DNS server.
	UDP int
	// RawUDP sends datagrams from any address and port, broadcasts too. It receives nothing.
	RawUDP int
	// ICMP is raw. It receives echo requests alone, and sends replies and errors from any address.
	ICMP int
}

// Inside is the way into a sandbox, for published ports, host ports and group peers.
type Inside struct {
	// Sockets is NewSockets in a namespace from which Addrs can be reached. Getting there costs
	// more than many sockets do.
	Sockets func(family, kind, most int) ([]int, error)
	// Addrs are where the sandbox's servers may listen, in the order to try them. They include
	// loopback addresses only if Sockets works in the sandbox's own namespace.
	Addrs []netip.Addr
}

// MaxBatch is the most sockets that one call returns. Past it, the cost of the call is lost in theirs.
const MaxBatch = 32

// NewSockets opens non-blocking, close-on-exec sockets in the calling thread's namespace: at least
// one, and no more than most.
func NewSockets(family, kind, most int) (fds []int, err error) {
	for err == nil && len(fds) < min(max(most, 1), MaxBatch) {
		var fd int
		if fd, err = unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err == nil {
			fds = append(fds, fd)
		}
	}
	if len(fds) == 0 {
		return nil, err
	}
	return fds, nil
}
