package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/lab"
)

// smallCap, in MiB, is the memory in which a sandbox must get by at any one of its limits.
const smallCap = 128

// wantOnlyLimits ends a sandbox, whose refusals must all be for the limit that text names.
func wantOnlyLimits(t *testing.T, s *lab.Sandbox, text string) {
	t.Helper()
	events := refusalsOf(t, s)
	if len(events) == 0 {
		t.Error("no event tells of the limit")
	}
	for _, e := range events {
		if e.Reason != "limit" || !strings.Contains(e.Error, text) {
			t.Fatalf("want the limit of %s: %+v", text, e)
		}
	}
}

// This runs alone, since the test process holds both ends of every connection.
func TestOneConnectionPastTheLimitIsRefused(t *testing.T) {
	var files unix.Rlimit
	if lab.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files)); files.Max < 2*gateway.MaxConnections+1000 {
		lab.Lacks(t, "a higher limit on open files")
	}
	h := lab.NewHost(t).TCP(7, nil)
	site := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	s := lab.Plain.Capped(smallCap).Sandbox(t, "--allow", h.Addr.String()+","+site.Name, "--read-only", site.Name)
	conns := openMany(t, s, gateway.MaxConnections, h.AddrPort(7), "ping")
	wantReset(t, s, h.AddrPort(7), []byte("ping"))
	if h.Conns() != gateway.MaxConnections {
		t.Errorf("the origin saw %d connections", h.Conns())
	}
	lab.Must(t, echoes(conns[1], "still open"))

	// An HTTP/2 connection takes the place that is freed, and each request after its first needs another.
	lab.Must(t, conns[0].Close())
	web := http2InTLS.client(t, s)
	lab.Eventually(t, "room for a connection", func() bool {
		response, err := web.Get("https://" + site.Name)
		if err == nil {
			t.Cleanup(func() { _ = response.Body.Close() })
		}
		return err == nil
	})
	if _, body, err := lab.Get(web, "https://"+site.Name); !strings.Contains(body, fmt.Sprint(gateway.MaxConnections)) || len(site.Requests()) != 1 {
		t.Errorf("a second request got %q, %v", body, err)
	}
	lab.Must(t, conns[1].Close())
	eventuallyEchoes(t, s, "tcp", h.AddrPort(7))
	wantOnlyLimits(t, s, fmt.Sprint(gateway.MaxConnections))
}

func eventuallyEchoes(t *testing.T, s *lab.Sandbox, network, address string) {
	t.Helper()
	lab.Eventually(t, address+" to be reachable again", func() bool {
		conn, err := s.Dial(network, address)
		if err != nil {
			return false
		}
		defer conn.Close()
		return echoes(conn, "ping") == nil
	})
}

func TestOneFlowPastTheLimitIsRefused(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h, extra := lab.NewHost(t).UDP(7, nil).TCP(7, nil), lab.NewHost(t).UDP(7, nil)
		s := u.Capped(smallCap).Sandbox(t, "--allow", "*")
		first := wantEcho(t, s, "udp", h.AddrPort(7))
		for range gateway.MaxFlows - 1 {
			wantEcho(t, s, "udp", h.AddrPort(7))
		}
		wantUnreachable(t, s, extra.AddrPort(7))
		extra.Untouched(t)
		lab.Must(t, echoes(first, "still open"))
		wantEcho(t, s, "tcp", h.AddrPort(7))
		wantOnlyLimits(t, s, fmt.Sprint(gateway.MaxFlows))
	})
}

func TestLookupsPastTheLimitAreRefusedAndCachedOnesAreNot(t *testing.T) {
	// This runs alone, since it must ask faster than the limit allows.
	h := lab.NewHost(t)
	h.Alias("*." + h.Domain)
	s, answer := lab.Plain.Capped(smallCap).Sandbox(t, "--allow", "."+h.Domain), "NOERROR "+h.Addr.String()
	wantAnswer(t, s, h.Name, dns.TypeA, answer)
	conn := &dns.Conn{Conn: s.Connect(t, "udp", s.DNS.String()+":53")}
	const batch = 50
	answered, refused, start := 0, 0, time.Now()
	for refused == 0 {
		for range batch {
			lab.Must(t, conn.WriteMsg(new(dns.Msg).SetQuestion(lab.Unique("n")+"."+h.Domain+".", dns.TypeA)))
		}
		for range batch {
			reply, err := conn.ReadMsg()
			if lab.Must(t, err); answersOf(reply) == answer {
				answered++
			} else {
				refused++
			}
		}
	}
	most := gateway.LookupBurst + int(time.Since(start).Seconds()+1)*gateway.LookupsPerSecond
	if upstream := len(lab.Queries(h.Domain)); answered < gateway.LookupBurst-1 || answered > most || upstream < answered {
		t.Errorf("%d lookups were answered, and %d went upstream", answered, upstream)
	}
	wantAnswer(t, s, h.Name, dns.TypeA, answer)
	lab.Eventually(t, "new names to resolve again", func() bool {
		return answersOf(query(t, s, "udp", lab.Unique("n")+"."+h.Domain, dns.TypeA)) == answer
	})
	wantOnlyLimits(t, s, fmt.Sprint(gateway.LookupsPerSecond))
}

func TestOneWaitingQueryPastTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	const limit = 4096
	h := lab.NewHost(t)
	silent := "silent." + h.Domain
	lab.Answer(t, silent, func(dns.Question, *dns.Msg) bool { return false })
	s, answer := lab.Plain.Capped(smallCap).Sandbox(t, "--allow", "."+h.Domain), "NOERROR "+h.Addr.String()
	wantAnswer(t, s, h.Name, dns.TypeA, answer)
	conn := &dns.Conn{Conn: s.Connect(t, "udp", s.DNS.String()+":53")}
	// The queries stop waiting when upstream is given up on, so a slow machine may need another round.
	lab.Eventually(t, "a refusal", func() bool {
		for i := range limit + 1 {
			lab.Must(t, conn.WriteMsg(new(dns.Msg).SetQuestion(silent+".", dns.TypeA)))
			if i%64 == 0 { // A cached name is answered meanwhile, which also keeps the gateway's buffer from filling.
				wantAnswer(t, s, h.Name, dns.TypeA, answer)
			}
		}
		return slices.ContainsFunc(s.Events(), func(e event.Event) bool { return !e.Allowed })
	})
	wantOnlyLimits(t, s, fmt.Sprint(limit))
}

func TestAnAddressPastTheLimitsMustBeResolvedAgain(t *testing.T) {
	t.Parallel()
	const addresses, namesEach, perAnswer = 16384, 32, 1024
	h, crowd := lab.NewHost(t).TCP(7, nil), lab.NewDomain()
	h.Alias("*." + h.Domain)
	lab.Answer(t, "*."+crowd, func(q dns.Question, reply *dns.Msg) bool { // addresses that nothing dials
		var block byte
		_, _ = fmt.Sscanf(q.Name, "n%d.", &block)
		for i := range perAnswer {
			header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.IP{10, 100 + block, byte(i >> 8), byte(i)}})
		}
		return true
	})
	s := lab.Plain.Capped(smallCap).Sandbox(t, "--allow", h.NamePort(7)+",*."+h.Domain+",*."+crowd+",10.64.0.0/10")
	resolve := func(count int, domain string) {
		for i := range count {
			query(t, s, "tcp", fmt.Sprint("n", i, ".", domain), dns.TypeA)
		}
	}
	for domain, count := range map[string]int{h.Domain: namesEach, crowd: addresses / perAnswer} {
		wantEcho(t, s, "tcp", h.NamePort(7))
		resolve(count-1, domain)
		wantEcho(t, s, "tcp", h.AddrPort(7))
		resolve(count, domain)
		wantReset(t, s, h.AddrPort(7), []byte("ping"))
	}
	if wantEcho(t, s, "tcp", h.NamePort(7)); h.Conns() != 5 {
		t.Errorf("the origin saw %d connections", h.Conns())
	}
}

func TestANameMustComeWithinTheSizeLimit(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).TCP(443, nil).HTTP(80, nil)
		helloOfSize := func(size int) []byte {
			padded := func(n int) []byte { return helloFor(h.Name, tlsExtension(extPadding, make([]byte, n))) }
			return padded(20_000 + size - len(padded(20_000)))
		}
		s := u.Capped(smallCap).Sandbox(t, "--allow", h.Name)
		wantReset(t, s, h.AddrPort(443), helloOfSize(gateway.MaxNameBytes+1))
		endless := "GET / HTTP/1.1\r\n" + strings.Repeat("Filler: "+strings.Repeat("x", 1000)+"\r\n", 2000) + "Host: " + h.Name + "\r\n\r\n"
		if status := rawStatus(t, u.Capped(smallCap).Sandbox(t, "--allow", h.Name), h.AddrPort(80), endless); status == http.StatusOK {
			t.Error("a request with 2 MB of headers passed")
		}
		h.Untouched(t)
		lab.Must(t, echoes(s.Connect(t, "tcp", h.AddrPort(443)), string(helloOfSize(gateway.MaxNameBytes))))
		wantOnlyLimits(t, s, fmt.Sprint(gateway.MaxNameBytes))
	})
}

func TestANameMustComeWithinTheDeadline(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(443, nil).HTTP(80, nil)
	s := lab.Plain.Capped(smallCap).Sandbox(t, "--allow", h.Name)
	hello := helloFor(h.Name)
	// The clients are silent, stop in the middle, or send a byte now and then for ever.
	silent, silentHTTP, stalled, slow := s.Connect(t, "tcp", h.AddrPort(443)), s.Connect(t, "tcp", h.AddrPort(80)),
		s.Connect(t, "tcp", h.AddrPort(443)), s.Connect(t, "tcp", h.AddrPort(443))
	_, _ = stalled.Write(hello[:100])
	for piece := range slices.Chunk(hello, 1) {
		if _, err := slow.Write(piece); err != nil {
			break
		}
		time.Sleep(gateway.NameDeadline / 50)
	}
	for _, conn := range []io.Reader{silent, silentHTTP, stalled} {
		if _, err := conn.Read(make([]byte, 1)); !isReset(err) {
			t.Errorf("got %v, want a reset", err)
		}
	}
	h.Untouched(t)
	wantOnlyLimits(t, s, gateway.NameDeadline.String())
}
