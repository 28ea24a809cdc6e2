package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/lab"
)

// answersOf returns a reply's code and its records, without their owners and lifetimes.
func answersOf(reply *dns.Msg) string {
	parts := []string{dns.RcodeToString[reply.Rcode]}
	for _, rr := range reply.Answer {
		parts = append(parts, strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	return strings.Join(parts, " ")
}

func wantAnswer(t *testing.T, s *lab.Sandbox, name string, qtype uint16, want string) {
	t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		if got := answersOf(query(t, s, network, name, qtype)); got != want {
			t.Errorf("%s %s over %s: got %s, want %s", dns.TypeToString[qtype], name, network, got, want)
		}
	}
}

func TestARefusedNameIsNeverAskedUpstream(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t)
		s := u.Sandbox(t, "--allow", lab.NewDomain()+",198.51.100.0/24")
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeNS, dns.TypeHTTPS, dns.TypeANY} {
			wantAnswer(t, s, h.Name, qtype, "NXDOMAIN")
		}
		opt := queryServer(t, s, "udp", lab.DNSAddr.String(), h.Name, dns.TypeA).IsEdns0()
		if opt == nil || !slices.ContainsFunc(opt.Option, func(o dns.EDNS0) bool { return o.Option() == dns.EDNS0EDE }) {
			t.Errorf("no extended error in %v", opt)
		}
		if asked := lab.Queries(h.Domain); len(asked) > 0 {
			t.Errorf("asked upstream: %v", asked)
		}
		policy := lab.File(t, "policy.yaml", "dns_refusal: refused\n")
		wantAnswer(t, u.Sandbox(t, "--policy", policy), h.Name, dns.TypeA, "REFUSED")
		wantAnswer(t, u.Sandbox(t, "--allow", h.Name), h.Name, dns.TypeA, "NOERROR "+h.Addr.String())
	})
}

func TestDNSIsAnsweredWhereverItIsAimed(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h, server, other := lab.NewHost(t), lab.NewHost(t).UDP(53, nil).TCP(53, nil), lab.NewHost(t)
		aimed, named := u.Sandbox(t, "--allow", h.Name+","+server.Addr.String()), u.Sandbox(t, "--allow", lab.DNSAddr.String()+":53")
		for _, network := range []string{"udp", "tcp"} {
			if got := answersOf(queryServer(t, aimed, network, server.Addr.String(), h.Name, dns.TypeA)); got != "NOERROR "+h.Addr.String() {
				t.Errorf("over %s: got %s", network, got)
			}
			// A rule that names a server with port 53 passes any question to it.
			if got := answersOf(queryServer(t, named, network, lab.DNSAddr.String(), other.Name, dns.TypeA)); got != "NOERROR "+other.Addr.String() {
				t.Errorf("from a named server over %s: got %s", network, got)
			}
		}
		server.Untouched(t)
	})
}

func TestRecordTypesOfAnAllowedName(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h, private, domain := lab.NewHost(t), lab.NewPrivateHost(t), lab.NewDomain()
		lab.Records(t, domain, "60 A "+h.Addr.String(), "60 A "+private.Addr.String(), "60 AAAA 2001:db8::1",
			"60 HTTPS 1 . alpn=h3", "60 SVCB 1 . port=1", "60 MX 10 mail."+domain+".")
		lab.Records(t, "_db._tcp."+domain, "60 SRV 0 5 5432 db."+domain+".")
		lab.Records(t, "_dmarc."+domain, `60 TXT "v=DMARC1"`)
		lab.Records(t, "alias."+domain, "60 CNAME "+h.Name+".")
		s := u.Sandbox(t, "--allow", "."+domain)
		wantAnswer(t, s, domain, dns.TypeA, "NOERROR "+h.Addr.String())
		for _, empty := range []uint16{dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSVCB} {
			wantAnswer(t, s, domain, empty, "NOERROR")
		}
		wantAnswer(t, s, domain, dns.TypeMX, "NOERROR 10 mail."+domain+".")
		wantAnswer(t, s, "_db._tcp."+domain, dns.TypeSRV, "NOERROR 0 5 5432 db."+domain+".")
		wantAnswer(t, s, "_dmarc."+domain, dns.TypeTXT, `NOERROR "v=DMARC1"`)
		wantAnswer(t, s, "absent."+domain, dns.TypeA, "NXDOMAIN")
		// A chain is flattened, and does not make its target allowed.
		wantAnswer(t, s, "alias."+domain, dns.TypeA, "NOERROR "+h.Addr.String())
		wantAnswer(t, s, h.Name, dns.TypeA, "NXDOMAIN")
	})
}

func TestALargeAnswerIsTruncatedOverUDPAndWholeOverTCP(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		domain := lab.NewDomain()
		var records []string
		for i := range 16 {
			records = append(records, fmt.Sprintf(`60 TXT "%0250d"`, i))
		}
		lab.Records(t, "*."+domain, records...)
		s := u.Sandbox(t, "--allow", "."+domain)
		for _, order := range [][]string{{"udp", "udp", "tcp"}, {"tcp", "tcp", "udp"}} {
			for _, network := range order { // The first is not cached, and the others are.
				reply := query(t, s, network, order[0]+"."+domain, dns.TypeTXT)
				if whole := len(reply.Answer) == len(records); whole != (network == "tcp") || reply.Truncated == whole {
					t.Errorf("%s in %v: %d records, truncated: %v", network, order, len(reply.Answer), reply.Truncated)
				}
			}
		}
	})
}

func TestAnAddressThatChangesOnEveryQuery(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		var hosts []*lab.Host
		for range 4 {
			hosts = append(hosts, lab.NewHost(t).Web(nil).HTTP(8080, nil))
		}
		var turn atomic.Int64
		name := lab.NewDomain()
		lab.AnswerAddr(t, name, 0, func() netip.Addr { return hosts[turn.Add(1)%4].Addr })
		client := u.Sandbox(t, "--allow", name+":80,443,8080").Client(t)
		for i := range 100 {
			url := []string{"http://" + name, "https://" + name, "http://" + name + ":8080"}[i%3]
			if status, _, err := lab.Get(client, url); status != 200 {
				t.Fatalf("request %d, %s: %d, %v", i, url, status, err)
			}
			client.CloseIdleConnections()
		}
	})
}

func TestAStreamOutlivesItsRecordAndAStaleAddressIsNotDialled(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		old, current := lab.NewHost(t).TCP(7, nil), lab.NewHost(t).TCP(7, nil)
		var target atomic.Pointer[lab.Host]
		target.Store(old)
		name := lab.NewDomain()
		lab.AnswerAddr(t, name, 1, func() netip.Addr { return target.Load().Addr })
		s := u.Sandbox(t, "--allow", name+":7")
		stream := wantEcho(t, s, "tcp", name+":7")
		target.Store(current)
		lab.Eventually(t, "the record to expire", func() bool {
			return answersOf(query(t, s, "udp", name, dns.TypeA)) == "NOERROR "+current.Addr.String()
		})
		lab.Must(t, echoes(stream, "still here"))
		wantEcho(t, s, "tcp", old.AddrPort(7)) // As a client that caches for ever would.
		if old.Conns() != 1 || current.Conns() != 1 {
			t.Errorf("the old address saw %d connections and the current one %d, want 1 and 1", old.Conns(), current.Conns())
		}
	})
}

func TestAnAllowedNameNeedNotResolveAtStart(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).Web(nil)
		late := "late." + h.Domain
		s := u.Sandbox(t, "--allow", late)
		if asked := lab.Queries(h.Domain); len(asked) > 0 {
			t.Errorf("start-up asked %v", asked)
		}
		wantGreeting(t, s.Client(t), "https://"+h.Alias(late), h)
	})
}

func TestAFailingResolverIsAnErrorAndRecovers(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		name := lab.NewDomain()
		var healthy atomic.Bool
		lab.Answer(t, name, func(_ dns.Question, reply *dns.Msg) bool {
			if !healthy.Load() {
				reply.Rcode = dns.RcodeServerFailure
			}
			return true
		})
		s := u.Sandbox(t, "--allow", name)
		wantAnswer(t, s, name, dns.TypeA, "SERVFAIL")
		wantReset(t, s, lab.SilentAddr.String()+":443", helloFor(name))
		healthy.Store(true)
		lab.Eventually(t, "the name to resolve", func() bool { return answersOf(query(t, s, "udp", name, dns.TypeA)) == "NOERROR" })
	})
}

func TestSearchDomainsAreNotBlockedHosts(t *testing.T) {
	lab.Need(t, "unshare", "setpriv", "curl")
	eachUser(t, func(t *testing.T, u lab.User) {
		h, search, blocked := lab.NewHost(t).Web(nil), lab.NewDomain(), lab.NewDomain()
		conf := lab.File(t, "resolv.conf", fmt.Sprintf("nameserver %s\nsearch svc.%s %[2]s\noptions ndots:5\n", lab.DNSAddr, search))
		become := fmt.Sprintf("setpriv --reuid %d --regid %[1]d --keep-groups", u.ID)
		if !lab.RealRoot() {
			become = fmt.Sprintf("unshare --map-user %d --map-group %[1]d", u.ID)
		}
		asRoot := u
		asRoot.ID = 0
		s := asRoot.SandboxBy(t, "unshare", "-m", "sh", "-c", `mount --bind "$0" /etc/resolv.conf && exec `+become+` "$@"`, conf,
			"postern", "run", "--allow", h.Name, "--")
		if got := s.Run("curl", "-sS", "https://"+h.Name).OK(t); got != h.Greeting() {
			t.Errorf("got %q", got)
		}
		s.Run("curl", "https://"+blocked)
		wantAnswer(t, s, h.Name+".svc."+search, dns.TypeA, "NXDOMAIN")
		if summary := s.Close().Stderr; strings.Contains(summary, search) || !strings.Contains(summary, "blocked 1 host") {
			t.Errorf("want only %s in the summary:\n%s", blocked, summary)
		}
		if asked := lab.Queries(search); len(asked) > 0 {
			t.Errorf("asked upstream: %v", asked)
		}
	})
}

func TestTheNodesHostsFileFollowsTheSameRules(t *testing.T) {
	lab.Need(t, "curl")
	eachUser(t, func(t *testing.T, u lab.User) {
		allowed, refused, private := lab.NewHost(t).Web(nil).HTTP(8080, nil), lab.NewHost(t).Web(nil), lab.NewPrivateHost(t).Web(nil)
		domain := lab.NewDomain()
		for label, h := range map[string]*lab.Host{"allowed.": allowed, "refused.": refused, "private.": private} {
			lab.AddToHosts(t, label+domain, h.Addr)
		}
		s := u.Sandbox(t, "--allow", "allowed."+domain+":443,8080,private."+domain)
		for _, url := range []string{"http://allowed." + domain + ":8080", "https://allowed." + domain} {
			if got := s.Run("curl", "-sS", url); got.Stdout != allowed.Greeting() {
				t.Errorf("%v", got)
			}
		}
		for _, label := range []string{"refused.", "private."} {
			if got := s.Run("curl", "-sS", "https://"+label+domain); got.Code == 0 {
				t.Errorf("%v", got)
			}
		}
		refused.Untouched(t)
		private.Untouched(t)
		if asked := lab.Queries(domain); len(asked) > 0 {
			t.Errorf("asked upstream: %v", asked)
		}
	})
}
