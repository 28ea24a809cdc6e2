// Package unixsock opens the Unix sockets of the API, which are their owner's alone.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// maxPath is the longest path that fits a socket address.
const maxPath = 107

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (*net.UnixConn, error) {
	var conn net.Conn
	err := shorten(path, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return nil, op.Err // the caller names the path
	}
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// shorten calls use with a spelling of path that fits a socket address.
func shorten(path string, use func(string) error) error {
	if len(path) <= maxPath {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
