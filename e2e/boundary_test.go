package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/lab"
)

// echoIn serves an echo in a namespace, and counts the connections.
func echoIn(t *testing.T, ns *lab.Namespace, address string) *atomic.Int64 {
	count := new(atomic.Int64)
	go lab.Accept(ns.Listen(t, address), func(c net.Conn) {
		count.Add(1)
		lab.Echo(c)
	})
	return count
}

func TestTheNodeIsClosedToEveryRule(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		node, domain := lab.NewNode(t), lab.NewDomain()
		own := node.Addr.String()
		web, other := echoIn(t, node, ":443"), echoIn(t, node, ":7000")
		lab.Records(t, "own."+domain, "60 A "+own)
		lab.Records(t, "loop."+domain, "60 A 127.0.0.1")
		s := u.In(node).Sandbox(t, "--allow", "*,198.51.100.0/24,192.0.0.0/24", "--allow-private", "own."+domain, "--allow-private", "loop."+domain)
		wantReset(t, s, own+":7000", []byte("ping"))
		wantUnreachable(t, s, own+":7000")
		wantReset(t, s, s.DNS.String()+":7000", []byte("ping"))
		for _, name := range []string{"own." + domain, "loop." + domain} {
			wantReset(t, s, own+":443", helloFor(name))
			if reply := query(t, s, "udp", name, dns.TypeA); len(reply.Answer) > 0 {
				t.Errorf("%s resolves to %v", name, reply.Answer)
			}
		}
		for _, target := range []string{own, "127.0.0.1", "localhost", "0.0.0.0", "loop." + domain} {
			if status := rawStatus(t, s, gatewayProxy, connectTo(target+":7000")); status == 200 {
				t.Errorf("CONNECT %s passed", target)
			}
		}
		if n := web.Load() + other.Load(); n > 0 {
			t.Errorf("the node's servers saw %d connections", n)
		}
	})
}

func TestAHostPortReachesTheNodesLoopback(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		node := lab.NewNode(t)
		echoIn(t, node, "127.0.0.1:11434")
		echoIn(t, node, "127.0.0.1:5432")
		unlisted := echoIn(t, node, "127.0.0.1:6379")
		s := u.In(node).Sandbox(t, "--host-port", "11434", "--host-port", "80:5432", "--host-port", "9")
		wantEcho(t, s, "tcp", "127.0.0.1:11434")
		wantEcho(t, s, "tcp", "127.0.0.1:80")
		wantReset(t, s, "127.0.0.1:9", nil) // Nothing listens there on the node.
		for _, port := range []string{"5432", "6379"} {
			if _, err := s.Dial("tcp", "127.0.0.1:"+port); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("port %s: got %v, want it refused", port, err)
			}
		}
		wantReset(t, s, s.DNS.String()+":6379", []byte("ping"))
		if unlisted.Load() > 0 {
			t.Error("a port that was not listed saw a connection")
		}
	})
}

func TestAPublishedPortIsOnTheNodesLoopbackAlone(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		node := lab.NewNode(t)
		binds := []string{"127.0.0.1", "0.0.0.0", "192.0.0.2", "::1"}
		var flags []string
		for i := range binds {
			flags = append(flags, "--publish", fmt.Sprintf("%d:%d", 8000+i, 3000+i))
		}
		s := u.In(node).Sandbox(t, flags...)
		for i, bind := range binds {
			echoIn(t, s.Namespace, netip.AddrPortFrom(netip.MustParseAddr(bind), uint16(3000+i)).String())
			if err := echoes(node.Connect(t, "tcp", fmt.Sprint("127.0.0.1:", 8000+i)), "ping"); err != nil {
				t.Errorf("a server bound to %s: %v", bind, err)
			}
		}
		if _, err := lab.Internet.Dial("tcp", node.Addr.String()+":8000"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("from outside: got %v, want it refused", err)
		}
		neighbour := u.In(node).Sandbox(t, "--allow", "*")
		wantReset(t, neighbour, node.Addr.String()+":8000", []byte("ping"))
		if taken := u.In(node).Run(t, "postern", "run", "--publish", "8000:80", "--", "echo", "ran"); taken.Code != 125 || taken.Stdout != "" {
			t.Errorf("publishing a port that is taken: %v", taken)
		}
	})
}

func TestOfflineOverridesEveryLayer(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		node, h := lab.NewNode(t), lab.NewHost(t).HTTP(80, nil).TCP(443, nil).TCP(7, nil).UDP(7, nil)
		onNode := echoIn(t, node, "127.0.0.1:5432")
		flags := []string{"--config", lab.File(t, "config.yaml", "default_rules: ["+h.Name+"]\n"),
			"--allow", "*," + h.Addr.String(), "--host-port", "5432", "--mode", "audit"}
		s := u.In(node).Sandbox(t, append(flags, "--offline")...)
		if ways := waysThrough(t, s, h, h.Name); len(ways) > 0 {
			t.Errorf("passes in %v", ways)
		}
		wantReset(t, s, h.AddrPort(7), []byte("ping"))
		wantUnreachable(t, s, h.AddrPort(7))
		if conn, err := s.Dial("tcp", "127.0.0.1:5432"); err == nil && echoes(conn, "ping") == nil || onNode.Load() > 0 {
			t.Error("the host port is open")
		}
		h.Untouched(t)
		if asked := lab.Queries(h.Domain); len(asked) > 0 {
			t.Errorf("asked upstream: %v", asked)
		}
		if ways := waysThrough(t, u.In(node).Sandbox(t, flags...), h, h.Name); len(ways) != 4 {
			t.Errorf("without --offline, passes only in %v", ways)
		}
	})
}
