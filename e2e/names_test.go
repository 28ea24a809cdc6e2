package e2e

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

const gatewayProxy = "192.0.0.1:3128"

// rawStatus sends a request as written and returns the status, or 0 if the connection just ends.
func rawStatus(t *testing.T, s *lab.Sandbox, address, request string) int {
	t.Helper()
	conn, err := s.Dial("tcp", address)
	if err != nil {
		return 0
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, request)
	method, _, _ := strings.Cut(request, " ")
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method})
	if err != nil {
		return 0
	}
	return response.StatusCode
}

func getWithHost(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }

func connectTo(target string) string {
	return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n"
}

// waysThrough lists the places where a spelling of h's name gets through. h echoes on 443.
func waysThrough(t *testing.T, s *lab.Sandbox, h *lab.Host, spelling string) (ways []string) {
	t.Helper()
	if len(query(t, s, "udp", spelling, dns.TypeA).Answer) > 0 {
		ways = append(ways, "DNS")
	}
	if echoes(s.Connect(t, "tcp", h.AddrPort(443)), string(helloFor(spelling))) == nil {
		ways = append(ways, "SNI")
	}
	if rawStatus(t, s, h.AddrPort(80), getWithHost(spelling)) == http.StatusOK {
		ways = append(ways, "Host")
	}
	if rawStatus(t, s, gatewayProxy, connectTo(spelling+":443")) == http.StatusOK {
		ways = append(ways, "CONNECT")
	}
	return ways
}

func TestSpellingsOfANameGetOneVerdict(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		good, bad := lab.NewHost(t).HTTP(80, nil).TCP(443, nil), lab.NewHost(t).HTTP(80, nil).TCP(443, nil)
		spellings := func(h *lab.Host) []string {
			puny := h.Alias("xn--bcher-kva." + h.Domain)
			return []string{h.Name, strings.ToUpper(h.Name), h.Name + ".", puny, strings.ToUpper(puny) + "."}
		}
		s := u.Sandbox(t, "--allow", good.Name+",Bücher."+good.Domain+",."+bad.Domain, "--deny", bad.Name+",bücher."+bad.Domain)
		for _, name := range spellings(good) {
			if ways := waysThrough(t, s, good, name); len(ways) != 4 {
				t.Errorf("%q is allowed, but passes only in %v", name, ways)
			}
		}
		bad.Alias("*." + bad.Domain)
		for _, name := range append(spellings(bad), "a\x00b."+bad.Domain, "a\x1b."+bad.Domain, "a\x7f."+bad.Domain) {
			if ways := waysThrough(t, s, bad, name); len(ways) > 0 {
				t.Errorf("%q passes in %v", name, ways)
			}
		}
		bad.Untouched(t)
		if asked := lab.Queries(bad.Domain); len(asked) > 0 {
			t.Errorf("refused names were asked upstream: %v", asked)
		}
		if summary := s.Close().Stderr; strings.ContainsAny(summary, "\x00\x1b\x7f") {
			t.Errorf("the summary holds control characters: %q", summary)
		}
	})
}

func TestOddSpellingsOfAnAddressDoNotEscapeItsDeny(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h, open := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
		b := h.Addr.As4()
		n := binary.BigEndian.Uint32(b[:])
		s := u.Sandbox(t, "--allow", "*", "--deny", h.Addr.String())
		for _, host := range []string{
			h.Addr.String(), h.Addr.String() + ".", "[::ffff:" + h.Addr.String() + "]",
			fmt.Sprintf("[::ffff:%x:%x]", n>>16, n&0xffff), fmt.Sprint(n), fmt.Sprintf("%#x", n),
			fmt.Sprintf("0%o.0%o.0%o.0%o", b[0], b[1], b[2], b[3]), fmt.Sprintf("%d.%d", b[0], n&0xffffff),
		} {
			for _, request := range []string{connectTo(host + ":443"), "GET http://" + host + "/ HTTP/1.1\r\nHost: " + host + "\r\n\r\n"} {
				if status := rawStatus(t, s, gatewayProxy, request); status != http.StatusForbidden && status != http.StatusBadRequest {
					t.Errorf("%q: status %d, want 400 or 403", request, status)
				}
			}
		}
		h.Untouched(t)
		if status := rawStatus(t, s, gatewayProxy, connectTo(open.AddrPort(443))); status != http.StatusOK {
			t.Errorf("an address that is not denied: status %d", status)
		}
	})
}

func TestAnAllowedNameIsDialledWhereItResolves(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		named, aimed := lab.NewHost(t).HTTP(80, nil).TCP(443, nil), lab.NewHost(t).Web(nil)
		s := u.Sandbox(t, "--allow", named.Name)
		if ways := waysThrough(t, s, aimed, named.Name); len(ways) != 4 || len(named.Requests()) != 1 {
			t.Errorf("passed in %v, and the named host saw %d requests", ways, len(named.Requests()))
		}
		aimed.Untouched(t)
	})
}

func TestEveryRequestOnAConnectionIsJudged(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).Web(nil)
		sibling := h.Alias("other." + h.Domain)
		conn := u.Sandbox(t, "--allow", h.Name).Connect(t, "tcp", h.NamePort(80))
		_, _ = io.WriteString(conn, getWithHost(h.Name)+getWithHost(sibling))
		replies := bufio.NewReader(conn)
		refusal := `{"error":{"code":"permission_denied","message":"` + sibling + `:80 is not allowed by the network policy"}}`
		for _, want := range []string{"200 " + h.Greeting(), "403 " + refusal} {
			response, err := http.ReadResponse(replies, nil)
			lab.Must(t, err)
			body, _ := io.ReadAll(response.Body)
			if got := fmt.Sprint(response.StatusCode, " ", string(body)); strings.TrimSpace(got) != strings.TrimSpace(want) {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		if requests := h.Requests(); len(requests) != 1 {
			t.Errorf("the origin saw %+v", requests)
		}
	})
}

func TestNamelessTrafficNeedsAnAddressRule(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).TCP(443, nil).TCP(7, nil)
		s := u.Sandbox(t, "--allow", h.Name+":443,7")
		wantReset(t, s, h.AddrPort(7), []byte("ping")) // The sandbox has not resolved the name.
		wantReset(t, s, h.NamePort(443), helloFor(""))
		wantReset(t, s, h.NamePort(443), []byte("this is not TLS\n"))
		h.Untouched(t)

		s = u.Sandbox(t, "--allow", h.Addr.String())
		wantEcho(t, s, "tcp", h.AddrPort(7))
		for _, first := range []string{string(helloFor("")), "this is not TLS\n"} {
			lab.Must(t, echoes(s.Connect(t, "tcp", h.AddrPort(443)), first))
		}
	})
}

func TestAClientHelloOnAnotherPortMustNameAnAllowedHost(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).TCP(8443, nil)
		s := u.Sandbox(t, "--allow", h.NamePort(8443))
		wantReset(t, s, h.NamePort(8443), helloFor("other."+h.Domain))
		if got := h.Received(); len(got) > 0 {
			t.Errorf("the origin got %d bytes", len(got))
		}
		lab.Must(t, echoes(s.Connect(t, "tcp", h.NamePort(8443)), string(helloFor(h.Name))))
	})
}

func TestAPrivateAddressNeedsItsOwnRule(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewPrivateHost(t).HTTP(80, nil).TCP(443, nil)
		for _, rule := range []string{"*." + h.Domain, h.Name, "*", "0.0.0.0/0"} {
			if ways := waysThrough(t, u.Sandbox(t, "--allow", rule), h, h.Name); len(ways) > 0 {
				t.Errorf("--allow %s passes in %v", rule, ways)
			}
		}
		h.Untouched(t)
		if ways := waysThrough(t, u.Sandbox(t, "--allow-private", h.Name), h, h.Name); len(ways) != 4 {
			t.Errorf("--allow-private passes only in %v", ways)
		}
		wantGreeting(t, u.Sandbox(t, "--allow", h.Addr.String()).Client(t), "http://"+h.Addr.String(), h)
	})
}

func TestEachRefusalMakesOneEvent(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h, private := lab.NewHost(t).Web(nil).TCP(7, nil).UDP(7, nil), lab.NewPrivateHost(t).TCP(7, nil)
		denied, unlisted := h.Alias("denied."+h.Domain), "www."+lab.NewDomain()
		s := u.Sandbox(t, "--allow", "."+h.Domain, "--deny", denied)
		query(t, s, "udp", unlisted, dns.TypeA)
		query(t, s, "tcp", denied, dns.TypeTXT)
		wantReset(t, s, h.AddrPort(443), helloFor(denied))
		rawStatus(t, s, h.AddrPort(80), getWithHost(unlisted))
		rawStatus(t, s, gatewayProxy, connectTo(denied+":443"))
		wantReset(t, s, h.NamePort(7), []byte("ping"))
		wantUnreachable(t, s, h.NamePort(7))
		wantReset(t, s, private.AddrPort(7), []byte("ping"))
		want := []event.Event{
			{Stage: event.DNS, Host: unlisted, Port: 53, Reason: "no-rule"},
			{Stage: event.DNS, Host: denied, Port: 53, Reason: "denied", Rule: denied},
			{Stage: event.Connect, Host: denied, Port: 443, Reason: "denied", Rule: denied},
			{Stage: event.Connect, Host: unlisted, Port: 80, Reason: "no-rule"},
			{Stage: event.Connect, Host: denied, Port: 443, Reason: "denied", Rule: denied},
			{Stage: event.Connect, Host: h.Name, Port: 7, Reason: "port", Rule: "." + h.Domain},
			{Stage: event.Connect, Host: h.Name, Port: 7, Reason: "port", Rule: "." + h.Domain},
			{Stage: event.Connect, Port: 7, Reason: "private"},
		}
		var got []event.Event
		for _, e := range refusalsOf(t, s) {
			got = append(got, event.Event{Stage: e.Stage, Host: e.Host, Port: e.Port, Reason: e.Reason, Rule: e.Rule})
		}
		anyOrder := cmpopts.SortSlices(func(a, b event.Event) bool { return fmt.Sprint(a) < fmt.Sprint(b) })
		if diff := cmp.Diff(want, got, anyOrder, cmpopts.IgnoreFields(event.Event{}, "Address")); diff != "" {
			t.Errorf("events (-want +got):\n%s", diff)
		}
		h.Untouched(t)
		private.Untouched(t)
	})
}
