package policy

import (
	"net/netip"
	"slices"
)

// This file holds what no rule changes: the metadata services, the node, and the private ranges.

func network(a, b, c, d byte, bits int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{a, b, c, d}), bits)
}

var (
	metadataNetworks = []netip.Prefix{
		network(169, 254, 169, 254, 32), // most clouds
		network(169, 254, 170, 2, 32),   // ECS task credentials
		network(169, 254, 170, 23, 32),  // EKS pod identity
		network(100, 100, 100, 200, 32), // Alibaba Cloud
		network(168, 63, 129, 16, 32),   // Azure's WireServer
		netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 0, 0x0e, 0xc2, 14: 0x02, 15: 0x54}), 128), // EC2
	}
	nodeNetworks = []netip.Prefix{
		network(0, 0, 0, 0, 8), network(127, 0, 0, 0, 8),
		netip.PrefixFrom(netip.IPv6Unspecified(), 127), // :: and ::1
	}
	privateNetworks = []netip.Prefix{
		network(10, 0, 0, 0, 8), network(100, 64, 0, 0, 10), network(169, 254, 0, 0, 16),
		network(172, 16, 0, 0, 12), network(192, 0, 0, 0, 24), network(192, 168, 0, 0, 16),
		network(198, 18, 0, 0, 15), network(224, 0, 0, 0, 4), network(240, 0, 0, 0, 4),
	}
)

// IsPrivate reports whether a is in one of the private IPv4 ranges, which `*` does not open.
func IsPrivate(a netip.Addr) bool { return within(privateNetworks, single(a.Unmap())) }

func single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// within reports whether all of p lies in one of the networks.
func within(networks []netip.Prefix, p netip.Prefix) bool {
	return slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Bits() <= p.Bits() && n.Contains(p.Addr()) })
}

// never returns the reason for which no rule can allow a name or network, or "".
func never(n Name, p netip.Prefix) Reason {
	switch {
	case n == "metadata.google.internal" || n == "metadata.goog" || n == "metadata" || within(metadataNetworks, p):
		return ReasonMetadata
	// A parent proxy would resolve these names to its own loopback, unchecked.
	case n == "localhost" || n.below("localhost") || within(nodeNetworks, p):
		return ReasonNode
	}
	return ""
}
