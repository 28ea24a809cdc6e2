package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/postern-sh/postern/internal/lab"
)

// noise returns bytes in which a lost, repeated or swapped block would show.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func readNoise(r io.Reader, size int) error {
	got := make([]byte, size)
	_, err := io.ReadFull(r, got)
	if err == nil && !bytes.Equal(got, noise(size)) {
		err = errors.New("the bytes read differ from those sent")
	}
	return err
}

func TestAServerMaySpeakFirst(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).TCP(25, func(c *lab.Conn) {
			_, _ = io.WriteString(c, "220 ready\r\n")
			lab.Echo(c)
		})
		for rule, address := range map[string]string{h.NamePort(25): h.NamePort(25), h.AddrPort(25): h.AddrPort(25), "*": h.NamePort(25)} {
			conn := u.Sandbox(t, "--allow", rule).Connect(t, "tcp", address)
			greeting := make([]byte, 11)
			if _, err := io.ReadFull(conn, greeting); string(greeting) != "220 ready\r\n" {
				t.Errorf("--allow %s: got %q, %v", rule, greeting, err)
			}
			lab.Must(t, echoes(conn, "QUIT\r\n"))
		}
	})
}

func TestTheReplyFollowsTheClientsHalfClose(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		echoAtEnd := func(c *lab.Conn) {
			request, _ := io.ReadAll(c)
			_, _ = c.Write(request)
		}
		h := lab.NewHost(t).TCP(7, echoAtEnd).TCP(443, echoAtEnd)
		s := u.Sandbox(t, "--allow", h.Name+":7,443")
		for _, c := range []struct {
			port    uint16
			request []byte
		}{{7, nil}, {7, []byte("x")}, {7, noise(8 << 20)}, {443, helloFor(h.Name)}, {443, append(helloFor(h.Name), noise(8<<20)...)}} {
			conn := s.Connect(t, "tcp", h.NamePort(c.port)).(*net.TCPConn)
			_, err := conn.Write(c.request)
			lab.Must(t, errors.Join(err, conn.CloseWrite()))
			if reply, err := io.ReadAll(conn); err != nil || !bytes.Equal(reply, c.request) {
				t.Errorf("port %d: got %d of %d bytes, %v", c.port, len(reply), len(c.request), err)
			}
		}
	})
}

func TestTheClientMaySendAfterTheServersHalfClose(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		received := make(chan []byte, 1)
		h := lab.NewHost(t).TCP(7, func(c *lab.Conn) {
			_, _ = io.WriteString(c, "bye")
			_ = c.CloseWrite()
			data, _ := io.ReadAll(c)
			received <- data
		})
		conn := u.Sandbox(t, "--allow", h.NamePort(7)).Connect(t, "tcp", h.NamePort(7))
		if got, err := io.ReadAll(conn); string(got) != "bye" || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
		data := noise(8 << 20)
		_, err := conn.Write(data)
		lab.Must(t, errors.Join(err, conn.Close()))
		if got := <-received; !bytes.Equal(got, data) {
			t.Errorf("the origin got %d of %d bytes", len(got), len(data))
		}
	})
}

func TestBulkPassesBothWaysAtOnce(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).TLS(443)
		s := u.Sandbox(t, "--allow", h.Name)
		conn := tls.Client(s.Connect(t, "tcp", h.NamePort(443)), lab.CA.ClientConfig(h.Name))
		go func() { _, _ = conn.Write(noise(8 << 20)) }()
		lab.Must(t, readNoise(conn, 8<<20))
	})
}

func TestAFailingOriginShowsAsAReset(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		closed := lab.NewHost(t)
		resets := lab.NewHost(t).TCP(7, func(c *lab.Conn) { _, _ = c.Read(make([]byte, 1)); c.Reset() })
		s := u.Sandbox(t, "--allow", closed.Name+":7,443,"+resets.NamePort(7))
		wantReset(t, s, closed.NamePort(7), nil)
		wantReset(t, s, closed.NamePort(443), helloFor(closed.Name))
		wantReset(t, s, resets.NamePort(7), []byte("x"))
	})
}

func TestASilentOriginShowsAsAReset(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		wantReset(t, u.Sandbox(t, "--allow", lab.SilentAddr.String()), lab.SilentAddr.String()+":7", nil)
	})
}

func TestTheDialerTriesEachAddress(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		down, up := lab.NewHost(t), lab.NewHost(t).Web(nil).TCP(7, nil)
		name := "both." + up.Domain
		lab.Records(t, name, "60 A "+down.Addr.String(), "60 A "+up.Addr.String())
		s := u.Sandbox(t, "--allow", name+":7,80,443")
		wantGreeting(t, s.Client(t), "https://"+name, up)
		wantGreeting(t, s.Client(t), "http://"+name, up)
		wantEcho(t, s, "tcp", down.AddrPort(7))
	})
}

// goroutinesAtAbort ends a sandbox, and counts the goroutines in the dump that Go prints.
func goroutinesAtAbort(s *lab.Sandbox) int {
	s.Postern.Signal(syscall.SIGABRT)
	return strings.Count(s.Postern.Wait().Stderr, "\ngoroutine ")
}

func TestClosedConnectionsLeaveNothingBehind(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).TCP(7, nil).TCP(443, nil).HTTP(80, nil)
		hello, refused := string(helloFor(h.Name)), helloFor("other."+h.Domain)
		churn := func(s *lab.Sandbox, count int) {
			for i := range count {
				port, first := []uint16{7, 443}[i%2], []string{"ping", hello}[i%2]
				switch i % 50 {
				case 48:
					rawStatus(t, s, h.AddrPort(80), getWithHost(h.Name))
				case 49:
					wantReset(t, s, h.AddrPort(443), refused)
				default:
					conn, err := s.Dial("tcp", h.AddrPort(port))
					lab.Must(t, err)
					lab.Must(t, errors.Join(echoes(conn, first), conn.(*net.TCPConn).SetLinger(i%3-1), conn.Close()))
				}
			}
		}
		var fresh, used *lab.Sandbox
		for _, s := range []**lab.Sandbox{&fresh, &used} {
			*s = u.Sandbox(t, "--allow", h.Name+":7,80,443")
			lab.Must(t, wantEcho(t, *s, "tcp", h.NamePort(7)).Close())
			churn(*s, 50) // Pools and lazy parts are then in place.
		}
		churn(used, 5000)
		// A few pooled pipes and origin connections may differ.
		const slack = 8
		lab.Eventually(t, "descriptors to be closed", func() bool { return used.Postern.Descriptors() <= fresh.Postern.Descriptors()+slack })
		if before, after := goroutinesAtAbort(fresh), goroutinesAtAbort(used); before == 0 || after > before+slack {
			t.Errorf("goroutines went from %d to %d", before, after)
		}
	})
}

// openMany opens connections to an echo server all at once, and leaves them open.
func openMany(t *testing.T, s *lab.Sandbox, count int, address, first string) []net.Conn {
	t.Helper()
	conns := make([]net.Conn, count)
	t.Cleanup(func() {
		for _, conn := range slices.DeleteFunc(conns, func(c net.Conn) bool { return c == nil }) {
			_ = conn.Close()
		}
	})
	var group errgroup.Group
	group.SetLimit(2000)
	for i := range conns {
		group.Go(func() (err error) {
			if conns[i], err = s.Dial("tcp", address); err != nil {
				return err
			}
			return echoes(conns[i], first)
		})
	}
	lab.Must(t, group.Wait())
	return conns
}

func TestTwoThousandConnectionsAtOnceHoldTwoDescriptorsEach(t *testing.T) {
	// This runs alone, since the test process itself needs 4,000 descriptors for it.
	for _, u := range []lab.User{lab.Plain, lab.Root} {
		t.Run(u.Name, func(t *testing.T) {
			const count, slack = 2000, 64
			h := lab.NewHost(t).TCP(443, nil)
			s := u.Sandbox(t, "--allow", h.Name)
			before := s.Postern.Descriptors()
			openMany(t, s, count, h.AddrPort(443), string(helloFor(h.Name)))
			if added := s.Postern.Descriptors() - before; h.Open() != count || added > 2*count+slack {
				t.Errorf("%d connections are open, and hold %d descriptors", h.Open(), added)
			}
		})
	}
}

// A lost first packet shows in the kernel's count of time-outs, however busy the machine is.
func TestTheFirstConnectionOfANewSandboxDoesNotStall(t *testing.T) {
	lab.Need(t, "bash")
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).TCP(7, nil)
		script := fmt.Sprintf(`exec 3<>/dev/tcp/%s/7 && echo >&3 && read <&3 && echo "$(</proc/net/netstat)"`, h.Addr)
		for i := range 100 {
			lines := strings.Split(u.Run(t, "postern", "run", "--allow", h.Addr.String(), "--", "bash", "-c", script).OK(t), "\n")
			names, values := strings.Fields(lines[0]), strings.Fields(lines[1])
			if timeouts := values[slices.Index(names, "TCPTimeouts")]; timeouts != "0" {
				t.Errorf("sandbox %d: %s time-outs", i, timeouts)
			}
		}
	})
}
