package handover

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
)

// askTimeout keeps a suspended run from holding up the node's changes to its sandbox.
const askTimeout = 2 * time.Second

// A call asks for sockets inside the sandbox. It comes back with them, or with an Errno.
type call struct {
	// Number tells the answer from a late one to an earlier call.
	Number             int
	Family, Kind, Most int
	Errno              unix.Errno
}

// An asker is the node's end of the socket pair.
type asker struct {
	mu     sync.Mutex
	conn   *net.UnixConn
	number int
}

func (a *asker) sockets(family, kind, most int) ([]int, error) {
	deadline := time.Now().Add(askTimeout)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.number++
	_ = a.conn.SetDeadline(deadline)
	if err := send(a.conn, call{Number: a.number, Family: family, Kind: kind, Most: most}); err != nil {
		return nil, err
	}
	for {
		reply, fds, err := receiveCall(a.conn)
		if err == nil && reply.Number == a.number && len(fds) > 0 {
			return fds, nil
		}
		closeAll(fds)
		switch {
		case err != nil:
			return nil, err
		case reply.Number == a.number && reply.Errno != 0:
			return nil, reply.Errno
		case reply.Number == a.number:
			return nil, unix.EMFILE // the kernel drops a descriptor for which there is no room
		}
	}
}

// answer is the run's end of the socket pair.
func answer(conn *net.UnixConn, inside link.Inside) {
	defer conn.Close()
	for {
		c, fds, err := receiveCall(conn)
		if closeAll(fds); err != nil {
			return
		}
		if fds, err = inside.Sockets(c.Family, c.Kind, c.Most); err != nil {
			if !errors.As(err, &c.Errno) {
				c.Errno = unix.EIO
			}
			_ = send(conn, c) // the next read finds a broken pair
			continue
		}
		_ = send(conn, c, fds...)
		closeAll(fds)
	}
}

func send(conn *net.UnixConn, c call, fds ...int) error {
	data, _ := json.Marshal(c) // numbers
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix(data, rights, nil)
	return err
}

func receiveCall(conn *net.UnixConn) (c call, fds []int, err error) {
	data, fds, err := receive(conn)
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	return c, fds, err
}

// receive reads one short message and the descriptors that came with it.
func receive(conn *net.UnixConn) (data []byte, fds []int, err error) {
	const maxData = 512
	data, rights := make([]byte, maxData), make([]byte, unix.CmsgSpace(4*link.MaxBatch))
	n, rightsLen, _, _, err := conn.ReadMsgUnix(data, rights)
	if err != nil {
		return nil, nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(controls) > 0 {
		fds, _ = unix.ParseUnixRights(&controls[0])
	}
	if n == 0 {
		err = io.EOF
	}
	return data[:n], fds, err
}

func socketPair() (ours *net.UnixConn, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, err
	}
	if ours, err = connOf(pair[0]); err != nil {
		_ = unix.Close(pair[1])
	}
	return ours, pair[1], err
}

// connOf takes over a descriptor.
func connOf(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "inside")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	if unixConn, ok := conn.(*net.UnixConn); ok {
		return unixConn, nil
	}
	return nil, errors.Join(unix.EPROTOTYPE, conn.Close())
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
