// Package link builds the way from a sandbox to its gateway: the namespaces, the veth or tap
// between them, the rules that steer all traffic to Postern, and the sockets that it arrives on.
package link

import (
	"net/netip"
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
	// Socket returns a new non-blocking, close-on-exec socket in a namespace from which Addrs
	// can be reached.
	Socket func(family, kind int) (int, error)
	// Addrs are where the sandbox's servers may listen, in the order to try them. They include
	// loopback addresses only if Socket works in the sandbox's own namespace.
	Addrs []netip.Addr
}
