package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"
)

// ErrInUse means that a live process listens at the path already.
var ErrInUse = errors.New("another process listens there")

// OwnDir makes dir if need be, and checks that it is this user's alone. In /tmp, someone else could
// have made it first, to answer in the node's place.
func OwnDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return CheckDir(dir)
}

// CheckDir checks that no other user can put a socket in dir.
func CheckDir(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory that this user alone can write", dir)
	}
	return nil
}

type listener struct {
	*net.UnixListener
	unlink func()
}

func (l listener) Close() error {
	l.unlink()
	return l.UnixListener.Close()
}

// Listen listens at path, in place of a socket that a dead process left there.
func Listen(path string) (net.Listener, error) {
	l, err := bind(path)
	if errors.Is(err, syscall.EADDRINUSE) {
		if err = RemoveStale(path); err == nil {
			l, err = bind(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	l.SetUnlinkOnClose(false) // it may know the path only by a descriptor
	return listener{l, sync.OnceFunc(func() { _ = os.Remove(path) })}, nil
}

func bind(path string) (*net.UnixListener, error) {
	// Linux gives the file the mode of the unbound socket, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, err)
	}}
	var l net.Listener
	err := shorten(path, func(path string) (err error) {
		l, err = config.Listen(context.Background(), "unix", path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return l.(*net.UnixListener), nil
}

// RemoveStale removes the socket at path if nothing listens on it.
func RemoveStale(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return errors.New("a file that is not a socket is in the way")
	}
	conn, err := Dial(context.Background(), path)
	if err == nil {
		return errors.Join(ErrInUse, conn.Close())
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}

// Peer returns who is at the other end of conn.
func Peer(conn *net.UnixConn) (*syscall.Ucred, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *syscall.Ucred
	failed := raw.Control(func(fd uintptr) {
		peer, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	return peer, errors.Join(failed, err)
}
