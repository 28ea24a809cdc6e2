package relay

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Packet is a datagram to send. On a connected socket it needs only Data.
type Packet struct {
	// From is the source address, which on a transparent socket may be any.
	From netip.Addr
	To   netip.AddrPort
	// Header, unless zero, is sent before Data: the UDP header on a raw socket.
	Header [8]byte
	Data   []byte
}

// An Outbox gathers packets for one socket into one system call. Like the network, it drops what
// cannot be sent.
type Outbox struct {
	socket   *Socket
	count    int
	messages [batchSize]message
	parts    [batchSize]packetParts
}

// packetParts is what a message points to.
type packetParts struct {
	header  [8]byte
	vectors [2]unix.Iovec
	to      unix.RawSockaddrInet4
	control struct {
		header unix.Cmsghdr
		info   unix.Inet4Pktinfo
	}
}

// Send sends p at once, or drops it.
func (s *Socket) Send(p Packet) {
	s.send([]message{{header: new(packetParts).fill(p)}})
}

// Send queues p, whose Data must stay as it is until Flush.
func (o *Outbox) Send(s *Socket, p Packet) {
	if s != o.socket || o.count == batchSize {
		o.Flush()
	}
	o.socket = s
	o.messages[o.count].header = o.parts[o.count].fill(p)
	o.count++
}

// Flush sends what is queued.
func (o *Outbox) Flush() {
	if o.count > 0 {
		o.socket.send(o.messages[:o.count])
		o.socket, o.count = nil, 0
	}
}

func (parts *packetParts) fill(p Packet) unix.Msghdr {
	parts.header = p.Header
	parts.vectors = [2]unix.Iovec{{}, vector(p.Data)}
	if p.Header != [8]byte{} {
		parts.vectors[0] = vector(parts.header[:])
	}
	h := unix.Msghdr{Iov: &parts.vectors[0]}
	h.SetIovlen(len(parts.vectors))
	if !p.To.IsValid() {
		return h
	}
	parts.to = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: p.To.Addr().As4()}
	binary.BigEndian.PutUint16(portBytes(&parts.to), p.To.Port())
	h.Name, h.Namelen = bytesOf(&parts.to), unix.SizeofSockaddrInet4

	parts.control.header = unix.Cmsghdr{Level: unix.SOL_IP, Type: unix.IP_PKTINFO}
	parts.control.header.SetLen(unix.CmsgLen(unix.SizeofInet4Pktinfo))
	parts.control.info = unix.Inet4Pktinfo{Spec_dst: p.From.As4()}
	h.Control = bytesOf(&parts.control)
	h.SetControllen(unix.CmsgLen(unix.SizeofInet4Pktinfo))
	return h
}

func (s *Socket) send(messages []message) {
	if !s.acquire() {
		return
	}
	defer s.release()
	for len(messages) > 0 {
		n, _ := result(unix.RawSyscall6(unix.SYS_SENDMMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), 0, 0, 0))
		messages = messages[max(n, 1):] // a failure is the first message's
	}
}
