package jail

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// An abi holds the numbers of the filtered calls for one way of calling the kernel. A 64-bit
// program can make 32-bit calls too, so the filter must know both.
type abi struct {
	arch                      uint32
	socket, ioctl, requestKey uint32
	socketcall                uint32 // zero where there is none
}

func abis() []abi {
	native := abi{socket: unix.SYS_SOCKET, ioctl: unix.SYS_IOCTL, requestKey: unix.SYS_REQUEST_KEY}
	switch runtime.GOARCH {
	case "amd64":
		native.arch = unix.AUDIT_ARCH_X86_64
		return []abi{native, {arch: unix.AUDIT_ARCH_I386, socket: 359, ioctl: 54, requestKey: 287, socketcall: 102}}
	case "arm64":
		native.arch = unix.AUDIT_ARCH_AARCH64
		return []abi{native, {arch: unix.AUDIT_ARCH_ARM, socket: 281, ioctl: 54, requestKey: 310}}
	case "riscv64":
		native.arch = unix.AUDIT_ARCH_RISCV64
		return []abi{native}
	}
	return nil
}

// Offsets in struct seccomp_data. Only the low half of an argument is read: the kernel ignores the
// high half of these, so comparing it would let a caller slip past.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArg0   = 16
	offsetArg1   = 24
)

const (
	x32Bit           = 0x40000000 // marks a third set of numbers on amd64
	socketcallSocket = 1
)

type filter = []bpf.Instruction

func load(offset uint32) filter { return filter{bpf.LoadAbsolute{Off: offset, Size: 4}} }
func allow() filter             { return filter{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}} }

func refuse(errno unix.Errno) filter {
	return filter{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
}

// when runs then, which must return, if the value last loaded passes the test.
func when(test bpf.JumpTest, value uint32, then filter) filter {
	return append(filter{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(then))}}, then...)
}

// among returns match if the argument at offset is one of values, and otherwise other.
func among(offset uint32, values []uint32, match, other filter) filter {
	f := load(offset)
	for _, value := range values {
		f = append(f, when(bpf.JumpEqual, value, match)...)
	}
	return append(f, other...)
}

func (a abi) filter() filter {
	// Other families, such as vsock, are not all held by a network namespace.
	families := []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK, unix.AF_PACKET}
	// These type into the terminal, for the user's shell to run afterwards.
	injections := []uint32{unix.TIOCSTI, unix.TIOCLINUX}

	f := append(load(offsetNumber), when(bpf.JumpGreaterOrEqual, x32Bit, refuse(unix.ENOSYS))...)
	f = append(f, when(bpf.JumpEqual, a.socket, among(offsetArg0, families, allow(), refuse(unix.EAFNOSUPPORT)))...)
	f = append(f, when(bpf.JumpEqual, a.ioctl, among(offsetArg1, injections, refuse(unix.EPERM), allow()))...)
	if a.socketcall != 0 { // its arguments are in memory, where a filter cannot see the family
		f = append(f, when(bpf.JumpEqual, a.socketcall, among(offsetArg0, []uint32{socketcallSocket}, refuse(unix.ENOSYS), allow()))...)
	}
	// io_uring opens sockets out of a filter's sight. request_key has the host run helpers, one of
	// which looks names up.
	absent := []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, a.requestKey}
	return append(f, among(offsetNumber, absent, refuse(unix.ENOSYS), allow())...)
}

func seccompFilter(abis []abi) filter {
	f := load(offsetArch)
	for _, a := range abis {
		f = append(f, when(bpf.JumpEqual, a.arch, a.filter())...)
	}
	return append(f, refuse(unix.ENOSYS)...)
}

// filterCalls puts the seccomp filter on the calling thread and all that it forks.
func filterCalls() error {
	if abis() == nil {
		return fmt.Errorf("there is no system call filter for %s", runtime.GOARCH)
	}
	raw, err := bpf.Assemble(seccompFilter(abis()))
	if err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	// Without SPEC_ALLOW, kernels before 5.16 turn on mitigations that slow the command down.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("install the system call filter: %w", errno)
	}
	return nil
}
