package link

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/lab/skip"
)

// steered builds a sandbox namespace with the given address, and its gateway.
func steered(t *testing.T, address netip.Prefix) (sandbox int, s *Sockets) {
	t.Helper()
	err := InNewNamespace(func() (err error) {
		sandbox, err = OpenNamespace()
		return err
	})
	if errors.Is(err, unix.EPERM) {
		skip.Lacks(t, "root, or `unshare -Ur`")
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Close(sandbox) })
	err = InNewNamespace(func() (err error) {
		if err := errors.Join(Veth{Namespace: sandbox, Address: address}.Connect(), Steer()); err != nil {
			return err
		}
		s, err = OpenSockets()
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return sandbox, s
}

func awaitReadable(t *testing.T, fd int) {
	t.Helper()
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 30_000)
		if n == 1 {
			return
		}
		if !errors.Is(err, unix.EINTR) {
			t.Fatalf("nothing arrived: %v", err)
		}
	}
}

func sendFrom(t *testing.T, sandbox int, network, address string) {
	t.Helper()
	err := InNamespace(sandbox, func() error {
		conn, err := net.Dial(network, address)
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, err = conn.Write([]byte("hello"))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAllTrafficReachesTheSockets(t *testing.T) {
	for _, address := range []netip.Prefix{{}, netip.MustParsePrefix("198.51.100.9/24")} {
		sandbox, s := steered(t, address)

		sendFrom(t, sandbox, "tcp", "198.51.100.7:8443")
		awaitReadable(t, s.TCP)
		conn, _, err := unix.Accept(s.TCP)
		if err != nil {
			t.Fatal(err)
		}
		local, _ := unix.Getsockname(conn)
		algorithm, _ := unix.GetsockoptString(conn, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
		_ = unix.Close(conn)
		if aimed := local.(*unix.SockaddrInet4); aimed.Addr != [4]byte{198, 51, 100, 7} || aimed.Port != 8443 {
			t.Errorf("%v: the connection shows as aimed at %v:%d", address, aimed.Addr, aimed.Port)
		}
		if algorithm != congestion {
			t.Errorf("%v: congestion control is %q", address, algorithm)
		}

		sendFrom(t, sandbox, "udp", "198.51.100.7:123")
		awaitReadable(t, s.UDP)
		if _, err := unix.Read(s.RawUDP, make([]byte, 64)); !errors.Is(err, unix.EAGAIN) {
			t.Errorf("%v: the raw UDP socket received something: %v", address, err)
		}
	}
}
