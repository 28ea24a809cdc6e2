package relay

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Every descriptor here is non-blocking, so these calls skip the scheduler's hand-off, and unlike
// their twins in x/sys they allocate nothing.

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func read(fd int, p []byte, flags uintptr) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0))
}

func write(fd int, p []byte) (int, error) {
	return result(unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p))))
}

func send(fd int, p []byte, flags uintptr) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags|unix.MSG_NOSIGNAL, 0, 0))
}

func splice(from, to, n int) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_NONBLOCK))
}

func accept(fd int) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0))
}

func epollCtl(epoll, op, fd int, events uint32, serial int32) error {
	return unix.EpollCtl(epoll, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd), Pad: serial})
}

func closeWrite(fd int) {
	_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0) // a dead peer shows on the next read
}

func closeFD(fd int) {
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
}

// Abort closes a TCP socket with a reset.
func Abort(fd int) {
	resetOnClose(fd, true)
	closeFD(fd)
}

func closeCleanly(fd int) {
	resetOnClose(fd, false)
	closeFD(fd)
}

// disconnect resets a TCP connection and drops what it has queued, but leaves its socket open.
func disconnect(fd int) bool {
	nowhere := unix.RawSockaddrInet4{Family: unix.AF_UNSPEC}
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unix.SizeofSockaddrInet4)
	return errno == 0
}

func resetOnClose(fd int, reset bool) {
	var linger unix.Linger
	if reset {
		linger.Onoff = 1
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_LINGER, uintptr(unsafe.Pointer(&linger)), unix.SizeofLinger, 0)
}

// sendRoom returns how many bytes a TCP socket would take now, or 0 if it does not count as writable.
func sendRoom(fd int) int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	queued := int(info[unix.SK_MEMINFO_WMEM_QUEUED])
	room := int(info[unix.SK_MEMINFO_SNDBUF]) - queued
	if room < queued/2 { // the kernel's own test, in sk_stream_is_writeable
		return 0
	}
	return max(room-room/8, bulkRead) // the rest pays for the buffers' own size
}

// LocalAddr returns the IPv4 address that a socket is bound to, or zero.
func LocalAddr(fd int) netip.AddrPort {
	var sa unix.RawSockaddrInet4
	size := uint32(unix.SizeofSockaddrInet4)
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&sa)), uintptr(unsafe.Pointer(&size)))
	return addrPort(&sa)
}

func addrPort(sa *unix.RawSockaddrInet4) netip.AddrPort {
	if sa.Family != unix.AF_INET {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), binary.BigEndian.Uint16(portBytes(sa)))
}

func portBytes(sa *unix.RawSockaddrInet4) []byte {
	return (*[2]byte)(unsafe.Pointer(&sa.Port))[:]
}
