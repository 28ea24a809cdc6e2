package relay

import (
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// batchSize datagrams share one system call. Beyond 32 the saving is not measurable.
	batchSize = 32
	// maxDatagram holds any IPv4 packet. Pages that no datagram reaches are never touched.
	maxDatagram = 1 << 16
)

// message is the kernel's struct mmsghdr.
type message struct {
	header unix.Msghdr
	size   uint32
}

// A Datagram is one received packet. To is set on sockets with IP_RECVORIGDSTADDR.
type Datagram struct {
	From, To netip.AddrPort
	Data     []byte
}

// A Batch is the datagrams of one read, and an Outbox that is flushed once they have been handled.
type Batch struct {
	Datagrams []Datagram
	Out       Outbox

	messages [batchSize]message
	parts    [batchSize]struct {
		vector  unix.Iovec
		from    unix.RawSockaddrInet4
		control struct {
			header unix.Cmsghdr
			to     unix.RawSockaddrInet4
		}
	}
	space []byte
}

func newBatch() *Batch {
	b := &Batch{space: make([]byte, batchSize*maxDatagram), Datagrams: make([]Datagram, 0, batchSize)}
	for i := range b.messages {
		p, h := &b.parts[i], &b.messages[i].header
		p.vector = vector(b.space[i*maxDatagram:][:maxDatagram])
		h.Iov, h.Name, h.Control = &p.vector, bytesOf(&p.from), bytesOf(&p.control)
		h.SetIovlen(1)
		b.arm(i)
	}
	return b
}

// arm restores the lengths that the kernel overwrites.
func (b *Batch) arm(i int) {
	p, h := &b.parts[i], &b.messages[i].header
	h.Namelen = unix.SizeofSockaddrInet4
	h.SetControllen(int(unsafe.Sizeof(p.control)))
	p.control.header.Type = 0
}

func (b *Batch) receive(fd int) error {
	n, err := result(unix.RawSyscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&b.messages[0])), batchSize, 0, 0, 0))
	b.Datagrams = b.Datagrams[:n]
	for i := range n {
		p := &b.parts[i]
		b.Datagrams[i] = Datagram{From: addrPort(&p.from), Data: b.space[i*maxDatagram:][:b.messages[i].size]}
		if h := p.control.header; h.Level == unix.SOL_IP && h.Type == unix.IP_ORIGDSTADDR {
			b.Datagrams[i].To = addrPort(&p.control.to)
		}
		b.arm(i)
	}
	return err
}

func vector(p []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(p)}
	v.SetLen(len(p))
	return v
}

func bytesOf[T any](p *T) *byte {
	return (*byte)(unsafe.Pointer(p))
}
