package relay

import (
	"net"
	"os"
)

// NetConn takes over a TCP socket, and returns it as a net.Conn.
func NetConn(fd int) (*net.TCPConn, error) {
	file := os.NewFile(uintptr(fd), "tcp")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		resetOnClose(fd, true)
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
