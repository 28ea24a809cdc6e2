package resolver

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

// A stub is a server on the loopback, over UDP and TCP.
type stub struct {
	addr    string
	queries atomic.Int32
}

var stubs atomic.Int32

// newStub answers with what reply returns for a name. A negative rcode is silence.
func newStub(t *testing.T, reply func(name string) (rcode int, records []string)) *stub {
	t.Helper()
	l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 1000+stubs.Add(1))) // a port that the kernel picks may be taken for UDP
	lab.Must(t, err)
	s := &stub{addr: l.Addr().String()}
	udp, err := net.ListenPacket("udp", s.addr)
	lab.Must(t, err)
	t.Cleanup(func() { _, _ = l.Close(), udp.Close() })
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		s.queries.Add(1)
		rcode, records := reply(query.Question[0].Name)
		m := new(dns.Msg).SetRcode(query, rcode)
		for _, text := range records {
			if record, _ := dns.NewRR(text); record.Header().Rrtype == dns.TypeSOA {
				m.Ns = append(m.Ns, record)
			} else {
				m.Answer = append(m.Answer, record)
			}
		}
		if w.LocalAddr().Network() == "udp" {
			m.Truncate(udpSize)
		}
		if rcode >= 0 {
			_ = w.WriteMsg(m)
		}
	})
	go func() { _ = dns.ActivateAndServe(l, nil, handler) }()
	go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
	return s
}

func fixed(rcode int, records ...string) func(string) (int, []string) {
	return func(string) (int, []string) { return rcode, records }
}

func newResolver(t *testing.T, servers ...*stub) *Resolver {
	t.Helper()
	var o Options
	for _, s := range servers {
		o.Upstreams = append(o.Upstreams, s.addr)
	}
	r, err := New(o)
	lab.Must(t, err)
	return r
}

func lookup(t *testing.T, r *Resolver, name policy.Name, qtype uint16) *Answer {
	t.Helper()
	answer, err := r.Lookup(t.Context(), name, qtype)
	lab.Must(t, err)
	return answer
}

func wantAddrs(t *testing.T, r *Resolver, name policy.Name, want string) {
	t.Helper()
	if got := fmt.Sprint(lookup(t, r, name, dns.TypeA).Addrs); got != want {
		t.Errorf("%s is %s, want %s", name, got, want)
	}
}

func TestChainsAreFlattenedAndCached(t *testing.T) {
	s := newStub(t, fixed(0, "B.test. 300 A 198.51.100.7", "other.test. 300 A 198.51.100.8", "a.test. 60 CNAME b.test.", `b.test. 300 TXT "x"`))
	r := newResolver(t, s)
	wantAddrs(t, r, "a.test", "[198.51.100.7]")
	if answer, ok := r.Cached("a.test", dns.TypeA); !ok || answer.TTL() > 60 || lookup(t, r, "a.test", dns.TypeA) != answer {
		t.Errorf("the cache has %+v", answer)
	}
	if got := fmt.Sprint(lookup(t, r, "a.test", dns.TypeTXT).Records); got != "[a.test.\t60\tIN\tTXT\t\"x\"]" {
		t.Error(got)
	}
	addr := netip.MustParseAddr("198.51.100.7")
	if names := r.NamesOf(addr); !slices.Equal(names, []policy.Name{"a.test", "b.test"}) {
		t.Error(names)
	}
	if n := testing.AllocsPerRun(1000, func() { r.Cached("a.test", dns.TypeA); r.NamesOf(addr) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestAliasesAreChasedButNotForever(t *testing.T) {
	r := newResolver(t, newStub(t, func(name string) (int, []string) {
		return 0, []string{name + map[string]string{"a.test.": " CNAME b.test.", "b.test.": " A 198.51.100.7", "loop.test.": " CNAME loop.test."}[name]}
	}))
	wantAddrs(t, r, "a.test", "[198.51.100.7]")
	if rcode := lookup(t, r, "loop.test", dns.TypeA).Rcode; rcode != dns.RcodeServerFailure {
		t.Errorf("a loop gave %d", rcode)
	}
}

func TestARotatingAnswerWithNoTTL(t *testing.T) {
	t.Parallel()
	var n atomic.Int32
	r := newResolver(t, newStub(t, func(name string) (int, []string) {
		return 0, []string{fmt.Sprintf("%s 0 A 198.51.100.%d", name, n.Add(1))}
	}))
	first := lookup(t, r, "a.test", dns.TypeA).Addrs[0]
	lab.Eventually(t, "another address", func() bool { return lookup(t, r, "a.test", dns.TypeA).Addrs[0] != first })
	if len(r.NamesOf(first)) != 1 {
		t.Error("the earlier address lost its name")
	}
}

func TestALargeAnswerComesWhole(t *testing.T) {
	var records []string
	for i := range 250 {
		records = append(records, fmt.Sprintf("a.test. A 198.51.100.%d", i))
	}
	if n := len(lookup(t, newResolver(t, newStub(t, fixed(0, records...))), "a.test", dns.TypeA).Addrs); n != 250 {
		t.Errorf("%d addresses", n)
	}
}

func TestNegativeAnswersAreKeptBriefly(t *testing.T) {
	s := newStub(t, fixed(dns.RcodeNameError, "test. 3600 SOA ns. mail. 1 1 1 1 3600"))
	r := newResolver(t, s)
	if answer := lookup(t, r, "a.test", dns.TypeA); answer.Rcode != dns.RcodeNameError || time.Until(answer.Expires) > maxNegativeTTL {
		t.Errorf("%+v", answer)
	}
	if s = newStub(t, fixed(0)); lookup(t, newResolver(t, s), "a.test", dns.TypeAXFR).Rcode != dns.RcodeNotImplemented || s.queries.Load() != 0 {
		t.Error("a zone transfer went upstream")
	}
}

func TestServersThatFailArePassedOver(t *testing.T) {
	t.Parallel()
	silent, good := newStub(t, fixed(-1)), newStub(t, func(name string) (int, []string) { return 0, []string{name + " A 198.51.100.7"} })
	r := newResolver(t, silent, good)
	wantAddrs(t, r, "a.test", "[198.51.100.7]")
	if r.preferred.Load() != 1 {
		t.Error("the silent server is still asked first")
	}
	refusing := newStub(t, fixed(dns.RcodeRefused))
	wantAddrs(t, newResolver(t, refusing, good), "a.test", "[198.51.100.7]")
	if rcode := lookup(t, newResolver(t, refusing), "a.test", dns.TypeA).Rcode; rcode != dns.RcodeRefused {
		t.Errorf("rcode %d", rcode)
	}
	if _, err := newResolver(t, &stub{addr: "127.0.0.1:1"}).Lookup(t.Context(), "a.test", dns.TypeA); err == nil {
		t.Error("no server, and no error")
	}
}

func TestLookupsShareOneQuery(t *testing.T) {
	s := newStub(t, fixed(0, "a.test. A 198.51.100.7"))
	r := newResolver(t, s)
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() { wantAddrs(t, r, "a.test", "[198.51.100.7]") })
	}
	if wg.Wait(); s.queries.Load() > rounds {
		t.Errorf("%d queries", s.queries.Load())
	}
}

func TestTheNodesFiles(t *testing.T) {
	hosts, conf := filepath.Join(t.TempDir(), "hosts"), filepath.Join(t.TempDir(), "resolv.conf")
	lab.Must(t, os.WriteFile(hosts, []byte("\ufeff198.51.100.1\tDB.test db # old.test\r\n\r\n::1 db\r\n"), 0o600))
	lab.Must(t, os.WriteFile(conf, []byte("# stub\r\nnameserver bad\rnameserver 127.0.0.53\rsearch Corp.test. .\r\n"), 0o600))
	s := newStub(t, func(name string) (int, []string) {
		if strings.Contains(name, "corp") {
			t.Errorf("a search domain was applied: %s", name)
		}
		return dns.RcodeNameError, nil
	})
	r, err := New(Options{Upstreams: []string{s.addr}, Hosts: hosts, ResolvConf: conf})
	lab.Must(t, err)
	for name, want := range map[policy.Name]string{"db": "[198.51.100.1]", "db.test": "[198.51.100.1]", "old.test": "[]", "short": "[]"} {
		wantAddrs(t, r, name, want)
	}
	lab.Must(t, os.WriteFile(hosts, []byte("198.51.100.3 other.test\r198.51.100.2 new.test"), 0o600))
	wantAddrs(t, r, "new.test", "[198.51.100.2]")
	if got := fmt.Sprint(r.Search(), r.conf.get().servers); got != "[corp.test] [127.0.0.53:53]" {
		t.Error(got)
	}
}

func TestTheCacheIsBoundedBySize(t *testing.T) {
	c := newCache(100_000)
	big := &Answer{Addrs: make([]netip.Addr, 400), Expires: time.Now().Add(time.Hour)}
	for i := range 1000 {
		c.put(question{policy.Name(fmt.Sprint("n", i/2)), dns.TypeA}, big)
	}
	if _, ok := c.get(question{"n499", dns.TypeA}); !ok || c.answers.Len() != 10 {
		t.Errorf("%d entries; the newest is there: %v", c.answers.Len(), ok)
	}
}

func TestJunkDoesNotMakeTheNodeForgetAName(t *testing.T) {
	addr := []netip.Addr{netip.MustParseAddr("198.51.100.7")}
	flood := func(s *sightings, pattern string) {
		for i := range 2 * poolSize {
			s.add(policy.Name(fmt.Sprintf(pattern, i)), []netip.Addr{addr[0], netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})})
		}
		if len(s.rest.has) > poolSize || len(s.namesOf(addr[0])) > maxNamesPerAddr+1 {
			t.Errorf("%d sightings, %d names for one address", len(s.rest.has), len(s.namesOf(addr[0])))
		}
	}
	s := new(sightings)
	s.add("seen.test", addr)
	if flood(s, "n%d.junk.test"); !slices.Contains(s.namesOf(addr[0]), "seen.test") {
		t.Error("one domain pushed out another")
	}
	s.keep("guarded.test", addr)
	flood(s, "domain%d.test")
	if flood(s, "n%d.guarded.test"); !slices.Contains(s.namesOf(addr[0]), "guarded.test") {
		t.Error("a guarded name was forgotten")
	}
}
