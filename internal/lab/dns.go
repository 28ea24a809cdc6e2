package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// A Query is a question that reached the lab's DNS server.
type Query struct {
	Name string // in lower case, with no final dot
	Type uint16
	TCP  bool
}

// An Answerer fills in the reply to a question. If it returns false, no reply is sent.
type Answerer func(q dns.Question, reply *dns.Msg) bool

// maxQueries bounds the log of questions during a long run.
const maxQueries = 1 << 20

var zone struct {
	sync.Mutex
	names   map[string]Answerer
	queries []Query
}

func serveDNS() error {
	zone.names = map[string]Answerer{}
	config, address := Internet.listenConfig(), netip.AddrPortFrom(DNSAddr, 53).String()
	udp, err := config.ListenPacket(context.Background(), "udp", address)
	if err != nil {
		return err
	}
	tcp, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	_ = udp.(*net.UDPConn).SetReadBuffer(4 << 20)
	for _, s := range []*dns.Server{{PacketConn: udp}, {Listener: tcp}} {
		s.Handler = dns.HandlerFunc(answerQuery)
		go func() { _ = s.ActivateAndServe() }()
	}
	return nil
}

func answerQuery(w dns.ResponseWriter, request *dns.Msg) {
	q := request.Question[0]
	_, overTCP := w.RemoteAddr().(*net.TCPAddr)
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	answer := logQuery(Query{Name: plainName(q.Name), Type: q.Qtype, TCP: overTCP})
	if answer == nil {
		reply.Rcode = dns.RcodeNameError
	} else if !answer(q, reply) {
		return
	}
	size := dns.MinMsgSize
	if opt := request.IsEdns0(); opt != nil {
		size = int(opt.UDPSize())
		reply.SetEdns0(opt.UDPSize(), false)
	}
	if !overTCP {
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply)
}

// logQuery records q, and returns what answers for its name or for the nearest wildcard.
func logQuery(q Query) Answerer {
	zone.Lock()
	defer zone.Unlock()
	if len(zone.queries) < maxQueries {
		zone.queries = append(zone.queries, q)
	}
	answer := zone.names[q.Name]
	for parent, more := q.Name, true; answer == nil && more; {
		_, parent, more = strings.Cut(parent, ".")
		answer = zone.names["*."+parent]
	}
	return answer
}

// NewDomain returns a registrable domain that no other test has.
func NewDomain() string { return Unique("lab") + ".test" }

// Answer has f answer for name, which may start with "*.", until the test ends. A name belongs to
// one test at a time: a second that wants a fixed one, such as github.com, waits for it.
func Answer(t T, name string, f Answerer) {
	t.Helper()
	name = plainName(name)
	Eventually(t, "another test to give up "+name, func() bool {
		zone.Lock()
		defer zone.Unlock()
		if zone.names[name] != nil {
			return false
		}
		zone.names[name] = f
		return true
	})
	t.Cleanup(func() {
		zone.Lock()
		defer zone.Unlock()
		delete(zone.names, name)
	})
}

// Records gives name records such as "60 A 198.51.100.7", until the test ends. A CNAME is
// followed, as by a recursive server.
func Records(t T, name string, records ...string) {
	t.Helper()
	parsed := make([]dns.RR, len(records))
	for i, text := range records {
		var err error
		parsed[i], err = dns.NewRR(". " + text)
		Must(t, err)
	}
	Answer(t, name, func(q dns.Question, reply *dns.Msg) bool {
		for _, rr := range parsed {
			alias, isAlias := rr.(*dns.CNAME)
			if rr.Header().Rrtype == q.Qtype || isAlias {
				rr = dns.Copy(rr)
				rr.Header().Name = q.Name
				reply.Answer = append(reply.Answer, rr)
			}
			if isAlias && q.Qtype != dns.TypeCNAME {
				return follow(alias.Target, q.Qtype, reply)
			}
		}
		return true
	})
}

func follow(target string, qtype uint16, reply *dns.Msg) bool {
	zone.Lock()
	answer := zone.names[plainName(target)]
	zone.Unlock()
	return answer == nil || answer(dns.Question{Name: target, Qtype: qtype, Qclass: dns.ClassINET}, reply)
}

// AnswerAddr has name resolve to what addr returns at each question, until the test ends.
func AnswerAddr(t T, name string, ttl uint32, addr func() netip.Addr) {
	t.Helper()
	Answer(t, name, func(q dns.Question, reply *dns.Msg) bool {
		if q.Qtype == dns.TypeA {
			header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr().AsSlice()})
		}
		return true
	})
}

// Queries returns the questions so far for a name and all below it.
func Queries(name string) []Query {
	zone.Lock()
	defer zone.Unlock()
	return slices.DeleteFunc(slices.Clone(zone.queries), func(q Query) bool {
		return q.Name != name && !strings.HasSuffix(q.Name, "."+name)
	})
}

// String gives a query as a test's message shows it.
func (q Query) String() string { return fmt.Sprint(dns.TypeToString[q.Type], " ", q.Name) }

func plainName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
