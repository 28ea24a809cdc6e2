package e2e

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestUDPIsRelayedWhereAllowed(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		named, numbered, refused := lab.NewHost(t).UDP(7, nil), lab.NewHost(t).UDP(7, nil), lab.NewHost(t).UDP(7, nil)
		s := u.Sandbox(t, "--allow", named.NamePort(7)+"/udp,"+numbered.Addr.String()+","+refused.NamePort(7)+"/tcp")
		for _, address := range []string{named.NamePort(7), numbered.AddrPort(7)} {
			conn := s.Connect(t, "udp", address)
			for _, size := range []int{0, 1, 1472, 9000, 65507} {
				data, echo := noise(size), make([]byte, 1<<16)
				_, err := conn.Write(data)
				lab.Must(t, err)
				if n, err := conn.Read(echo); err != nil || string(echo[:n]) != string(data) {
					t.Fatalf("%s: %d of %d bytes came back, %v", address, n, size, err)
				}
			}
		}
		wantUnreachable(t, s, refused.NamePort(7))
		refused.Untouched(t)
		wantReasons(t, s, "port")
	})
}

func TestOneUDPSocketReachesManyHosts(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		conn := u.Sandbox(t, "--allow", "*").ListenUDP(t, "0.0.0.0:0")
		for range 3 {
			to := netip.AddrPortFrom(lab.NewHost(t).UDP(7, nil).Addr, 7)
			_, err := conn.WriteToUDPAddrPort([]byte("ping"), to)
			lab.Must(t, err)
			if _, from, err := conn.ReadFrom(make([]byte, 4)); err != nil || from.(*net.UDPAddr).String() != to.String() {
				t.Errorf("the reply came from %v, want %v: %v", from, to, err)
			}
		}
	})
}

func TestQUICNeedsARuleThatSaysUDP(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).UDP(443, nil)
		wantUnreachable(t, u.Sandbox(t, "--allow", h.NamePort(443)), h.NamePort(443))
		wantUnreachable(t, u.Sandbox(t, "--allow", "*", "--deny", lab.NewDomain()), h.NamePort(443))
		h.Untouched(t)
		wantEcho(t, u.Sandbox(t, "--allow", h.NamePort(443)+"/udp"), "udp", h.NamePort(443))
		wantEcho(t, u.Sandbox(t, "--allow", "*"), "udp", h.NamePort(443))
	})
}

func TestPingIsRelayedWhereAllowed(t *testing.T) {
	lab.Need(t, "ping")
	eachUser(t, func(t *testing.T, u lab.User) {
		named, numbered, webOnly := lab.NewHost(t), lab.NewHost(t), lab.NewHost(t)
		s := u.Sandbox(t, "--allow", named.Name+":*,"+numbered.Addr.String()+","+webOnly.Name+","+lab.SilentAddr.String())
		s.Run("ping", "-nc1", "-W60", named.Name).OK(t)
		s.Run("ping", "-nc1", "-W60", "-s4000", numbered.Addr.String()).OK(t)
		if got := s.Run("ping", "-nc1", "-W60", webOnly.Name); got.Code == 0 || !strings.Contains(got.Stdout, "+1 errors") {
			t.Errorf("want an ICMP error: %v", got)
		}
		// The answer comes from the host, and is never made up.
		if got := s.Run("ping", "-nc1", "-W0.2", lab.SilentAddr.String()); got.Code == 0 {
			t.Errorf("a silent host answered: %v", got)
		}
		wantReasons(t, s, "port")
	})
}

func TestOnlyIdleFlowsEnd(t *testing.T) {
	t.Parallel()
	lab.Need(t, "ping")
	idle, busy := lab.NewHost(t).UDP(53, nil), lab.NewHost(t).UDP(53, nil)
	s := lab.Plain.Sandbox(t, "--allow", idle.AddrPort(53)+","+busy.AddrPort(53)+","+idle.Addr.String())
	echo := func(conn net.Conn) {
		_, err := conn.Write([]byte("hi"))
		lab.Must(t, err)
		_, err = conn.Read(make([]byte, 2))
		lab.Must(t, err)
	}
	older, resting := s.Connect(t, "udp", busy.AddrPort(53)), s.Connect(t, "udp", idle.AddrPort(53))
	echo(older)
	echo(resting)
	s.Run("ping", "-nc1", "-W60", idle.Addr.String()).OK(t)
	lab.Eventually(t, "two flows to end", func() bool { echo(older); return len(s.Events()) >= 2 })
	for _, e := range s.Events() {
		if e.Address != idle.Addr || !e.Allowed || e.Sent == 0 || e.Received != e.Sent {
			t.Errorf("got %+v", e)
		}
	}
	echo(resting) // as a new flow
	if s.Close(); len(s.Events()) != 4 {
		t.Errorf("want an event for each of four flows: %+v", s.Events())
	}
}
