package inspect

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// A socket is a connection to a client or an origin, below TLS.
//
// Where it has a descriptor, its system calls are made raw. They cannot block, but a write runs the
// whole network stack, and takes long enough for the scheduler to hand its goroutines to another
// thread. At most one Read and one Write may run at a time.
type socket struct {
	net.Conn
	// peeked was read before the socket came here, and is read again first.
	peeked []byte

	raw     syscall.RawConn // nil if there is no descriptor
	in, out transfer
}

// A transfer is the state of one direction. It is kept so that a call allocates nothing.
type transfer struct {
	step  func(fd uintptr) (done bool)
	buf   []byte
	n     int
	errno syscall.Errno
}

func newSocket(conn net.Conn, peeked []byte) *socket {
	s := &socket{Conn: conn, peeked: peeked}
	if tcp, ok := conn.(*net.TCPConn); ok {
		s.raw, _ = tcp.SyscallConn() // on failure it is nil, and the connection's own methods say why
		s.in.step, s.out.step = s.in.receive, s.out.send
	}
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.peeked) > 0 {
		n := copy(p, s.peeked)
		if s.peeked = s.peeked[n:]; len(s.peeked) == 0 {
			s.peeked = nil // let go of the buffer
		}
		return n, nil
	}
	if s.raw == nil || len(p) == 0 {
		return s.Conn.Read(p)
	}
	s.in.buf, s.in.n = p, 0
	n, err := s.in.result("read", s.raw.Read(s.in.step))
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if s.raw == nil {
		return s.Conn.Write(p)
	}
	s.out.buf, s.out.n = p, 0
	return s.out.result("write", s.raw.Write(s.out.step))
}

func (t *transfer) receive(fd uintptr) bool {
	t.call(syscall.SYS_RECVFROM, fd, 0)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) send(fd uintptr) bool {
	for t.errno = 0; t.errno == 0 && t.n < len(t.buf); {
		t.call(syscall.SYS_SENDTO, fd, syscall.MSG_NOSIGNAL)
	}
	return t.errno != syscall.EAGAIN
}

func (t *transfer) call(trap, fd, flags uintptr) {
	rest := t.buf[t.n:]
	n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), flags, 0, 0)
	if t.errno = errno; errno == 0 {
		t.n += int(n)
	}
}

func (t *transfer) result(op string, waitErr error) (int, error) {
	t.buf = nil
	if waitErr == nil && t.errno != 0 {
		return t.n, &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
	}
	return t.n, waitErr
}

// quiet reports whether the peer has neither closed the connection nor sent anything unread.
func (s *socket) quiet() bool {
	if s.raw == nil {
		return true
	}
	var err error
	_ = s.raw.Control(func(fd uintptr) {
		_, _, err = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	})
	return errors.Is(err, syscall.EAGAIN)
}

// CloseWrite ends the sending side.
func (s *socket) CloseWrite() error { return closeWrite(s.Conn) }

// reset ends the connection so that the peer cannot take it for a clean end.
func (s *socket) reset() {
	if tcp, ok := s.Conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = s.Close()
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}
