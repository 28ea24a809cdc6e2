package jail

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
)

// What Postern asks of init on the control connection.
const (
	opConfine = "confine" // the plan of a View; no reply
	opNetwork = "network" // replied to with the gateway's sockets
	opSockets = "sockets" // replied to with new sockets
	opSession = "session" // carries a connection on which to run one command; no reply
)

// What passes in a session, after the Command itself.
const (
	opSignal  = "signal"
	opResume  = "resume"
	opStopped = "stopped"
	opExited  = "exited"
)

// maxMessage is above what the kernel takes for arguments and environment together.
const maxMessage = 16 << 20

var errInitGone = errors.New("the sandbox has ended")

// A message holds lists of strings without NUL bytes. JSON would not do: arguments, variables and
// paths need not be UTF-8.
type message map[string][]string

func (m message) add(key string, values ...string) { m[key] = append(m[key], values...) }

func (m message) get(key string) string {
	if len(m[key]) == 0 {
		return ""
	}
	return m[key][0]
}

func (m message) withInt(key string, n int) message {
	m.add(key, strconv.Itoa(n))
	return m
}

func (m message) getInt(key string) int {
	n, _ := strconv.Atoi(m.get(key))
	return n
}

func (m message) withFlag(key string, set bool) message {
	if set {
		m.add(key, "")
	}
	return m
}

func (m message) has(key string) bool { return len(m[key]) > 0 }

func (m message) encode() []byte {
	b := make([]byte, 4, 4096)
	for key, values := range m {
		for _, value := range values {
			b = append(append(b, key...), '=')
			b = append(append(b, value...), 0)
		}
	}
	binary.BigEndian.PutUint32(b, uint32(len(b)-4))
	return b
}

func decode(body []byte) message {
	m := message{}
	for entry := range strings.SplitSeq(string(body), "\x00") {
		if key, value, ok := strings.Cut(entry, "="); ok {
			m.add(key, value)
		}
	}
	return m
}

// A wire carries messages and descriptors over a Unix stream socket.
type wire struct{ conn *net.UnixConn }

// wirePair returns a wire and the descriptor of its other end.
func wirePair() (*wire, int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("open a socket pair: %w", err)
	}
	w, err := newWire(pair[0])
	if err != nil {
		_ = unix.Close(pair[1])
		return nil, -1, err
	}
	return w, pair[1], nil
}

// newWire takes over a descriptor.
func newWire(fd int) (*wire, error) {
	file := os.NewFile(uintptr(fd), "wire")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(unix.EPROTOTYPE, conn.Close())
	}
	return &wire{unixConn}, nil
}

func (w *wire) send(m message, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	b := m.encode()
	n, _, err := w.conn.WriteMsgUnix(b, rights, nil)
	if err == nil && n < len(b) {
		_, err = w.conn.Write(b[n:])
	}
	return wireError(err)
}

func (w *wire) receive() (message, []int, error) {
	header, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(4*link.MaxBatch))
	n, rightsLen, _, _, err := w.conn.ReadMsgUnix(header, rights)
	if err != nil {
		return nil, nil, wireError(err)
	}
	var fds []int
	if controls, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(controls) > 0 {
		fds, _ = unix.ParseUnixRights(&controls[0])
	}
	body, err := w.readBody(header, n)
	if err != nil {
		closeAll(fds)
		return nil, nil, wireError(err)
	}
	return decode(body), fds, nil
}

// readBody reads what follows the first n bytes of a header.
func (w *wire) readBody(header []byte, n int) ([]byte, error) {
	if _, err := io.ReadFull(w.conn, header[n:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header)
	if size > maxMessage {
		return nil, unix.E2BIG
	}
	body := make([]byte, size)
	_, err := io.ReadFull(w.conn, body)
	return body, err
}

func (w *wire) close() { _ = w.conn.Close() }

func wireError(err error) error {
	for _, gone := range []error{io.EOF, net.ErrClosed, unix.EPIPE, unix.ECONNRESET} {
		if errors.Is(err, gone) {
			return errInitGone
		}
	}
	return err
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
