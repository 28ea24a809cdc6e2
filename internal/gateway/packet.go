package gateway

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

const (
	udpHeaderSize  = 8
	icmpHeaderSize = 8

	// The codes of an ICMP destination unreachable message.
	hostUnreachable = 1
	portUnreachable = 3
	prohibited      = 13
)

func (g *Gateway) receivePings(b *relay.Batch, _ error) {
	for _, d := range b.Datagrams {
		header, err := ipv4.ParseHeader(d.Data)
		if err != nil || d.From.Addr() != g.config.Address {
			continue
		}
		to, _ := netip.AddrFromSlice(header.Dst.To4())
		echo := d.Data[header.Len:]
		if len(echo) < icmpHeaderSize || ipv4.ICMPType(echo[0]) != ipv4.ICMPTypeEcho {
			continue
		}
		key := flowKey{netip.AddrPortFrom(d.From.Addr(), binary.BigEndian.Uint16(echo[4:])), netip.AddrPortFrom(to, 0), policy.ICMP}
		if to == link.GatewayAddr {
			b.Out.Send(g.icmp, echoReply(key, echo))
		} else {
			g.forward(key, echo, &b.Out)
		}
	}
}

// back addresses data to the sandbox, as if from the address that it aimed at.
func (k flowKey) back(data []byte) relay.Packet {
	return relay.Packet{From: k.to.Addr(), To: netip.AddrPortFrom(k.from.Addr(), 0), Data: data}
}

// udpHeader leaves out the checksum, as IPv4 allows: the packet crosses only memory.
func udpHeader(from, to uint16, size int) (h [udpHeaderSize]byte) {
	binary.BigEndian.PutUint16(h[0:], from)
	binary.BigEndian.PutUint16(h[2:], to)
	binary.BigEndian.PutUint16(h[4:], uint16(udpHeaderSize+size))
	return h
}

func udpReply(k flowKey, data []byte) relay.Packet {
	p := k.back(data)
	p.Header = udpHeader(k.to.Port(), k.from.Port(), len(data))
	return p
}

// echoReply puts back the sandbox's identifier, which the node's ping socket replaced.
func echoReply(k flowKey, echo []byte) relay.Packet {
	body := &icmp.Echo{ID: int(k.from.Port()), Seq: int(binary.BigEndian.Uint16(echo[6:])), Data: echo[icmpHeaderSize:]}
	return k.icmp(icmp.Message{Type: ipv4.ICMPTypeEchoReply, Body: body})
}

// unreachable quotes the start of the packet that carried data, by which the sandbox's kernel
// finds the socket to tell.
func unreachable(k flowKey, code byte, data []byte) relay.Packet {
	header := ipv4.Header{
		Version: ipv4.Version, Len: ipv4.HeaderLen, TotalLen: ipv4.HeaderLen + len(data), TTL: 64,
		Protocol: unix.IPPROTO_ICMP, Src: k.from.Addr().AsSlice(), Dst: k.to.Addr().AsSlice(),
	}
	start := udpHeader(k.from.Port(), k.to.Port(), len(data))
	if k.proto == policy.UDP {
		header.Protocol, header.TotalLen = unix.IPPROTO_UDP, header.TotalLen+udpHeaderSize
	} else {
		copy(start[:], data)
	}
	quote, _ := header.Marshal() // fails only without a destination
	return k.icmp(icmp.Message{Type: ipv4.ICMPTypeDestinationUnreachable, Code: int(code), Body: &icmp.DstUnreach{Data: append(quote, start[:]...)}})
}

func (k flowKey) icmp(m icmp.Message) relay.Packet {
	data, _ := m.Marshal(nil) // fails only for an unknown type
	p := k.back(data)
	if m.Type != ipv4.ICMPTypeEchoReply {
		p.From = link.GatewayAddr // the address aimed at may be a broadcast or multicast one
	}
	return p
}
