package resolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/policy"
)

const (
	// lookupTimeout bounds a whole lookup, as two tries of glibc's resolver do.
	lookupTimeout = 10 * time.Second
	// firstPatience is short, so that a lost datagram or a dead server costs less than the 5 seconds
	// that a client waits. It doubles with each of the rounds.
	firstPatience = time.Second
	rounds        = 3
	// udpSize avoids fragments on any usual path (DNS Flag Day 2020).
	udpSize = 1232

	maxAliases = 16
	maxTTL     = time.Hour
	// maxNegativeTTL is short because people create a name and try again at once.
	maxNegativeTTL = 10 * time.Second
)

// resolve asks upstream and flattens the reply. It also returns the name at the end of the chain.
func (r *Resolver) resolve(ctx context.Context, q question) (*Answer, policy.Name, error) {
	if isMetaType(q.qtype) {
		return &Answer{Rcode: dns.RcodeNotImplemented}, "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	c := chain{qtype: q.qtype, end: string(q.name) + ".", ttl: maxTTL}
	for {
		asked := c.end
		reply, err := r.ask(ctx, asked, q.qtype)
		if err != nil {
			return nil, "", fmt.Errorf("look up %s: %w", q.name, err)
		}
		records := c.follow(reply.Answer)
		if c.aliases > maxAliases {
			return &Answer{Rcode: dns.RcodeServerFailure}, "", nil
		}
		// A server that does not recurse stops at an alias, with no word on its target.
		if len(records) == 0 && c.end != asked && reply.Rcode == dns.RcodeSuccess && authority(reply) == nil {
			continue
		}
		canonical, _ := policy.ParseName(c.end)
		return flatten(q.name, reply, records, c.ttl), canonical, nil
	}
}

// isMetaType reports whether a type, such as ANY or a zone transfer, names no record (RFC 6895).
func isMetaType(qtype uint16) bool {
	return qtype == dns.TypeNone || qtype == dns.TypeOPT || (qtype >= 128 && qtype <= 255)
}

// A chain is the way from the name asked, through its aliases, to its records.
type chain struct {
	qtype   uint16
	end     string
	aliases int
	ttl     time.Duration // the shortest on the way
}

// follow moves along the aliases in section, and returns the records at the end. Records of any
// other owner are ignored, so that a server cannot slip in addresses.
func (c *chain) follow(section []dns.RR) []dns.RR {
	for ; c.aliases <= maxAliases; c.aliases++ {
		if records := c.take(section, c.qtype); len(records) > 0 {
			return records
		}
		aliases := c.take(section, dns.TypeCNAME)
		if len(aliases) == 0 {
			break
		}
		c.end = aliases[0].(*dns.CNAME).Target
	}
	return nil
}

func (c *chain) take(section []dns.RR, rrtype uint16) (records []dns.RR) {
	for _, record := range section {
		if h := record.Header(); h.Rrtype == rrtype && h.Class == dns.ClassINET && strings.EqualFold(h.Name, c.end) {
			records = append(records, record)
			c.ttl = min(c.ttl, seconds(h.Ttl))
		}
	}
	return records
}

func flatten(name policy.Name, reply *dns.Msg, records []dns.RR, ttl time.Duration) *Answer {
	answer := &Answer{Rcode: reply.Rcode}
	if reply.Rcode != dns.RcodeSuccess || len(records) == 0 {
		answer.Expires = time.Now().Add(min(ttl, negativeTTL(reply)))
		return answer
	}
	answer.Expires = time.Now().Add(ttl)
	for _, record := range records {
		if a, ok := record.(*dns.A); !ok {
			record.Header().Name, record.Header().Ttl = string(name)+".", uint32(ttl/time.Second)
			answer.Records = append(answer.Records, record)
		} else if addr, ok := netip.AddrFromSlice(a.A); ok {
			answer.Addrs = append(answer.Addrs, addr.Unmap())
		}
	}
	return answer
}

// negativeTTL follows RFC 2308: a zone's SOA record says how long "no such name" holds.
func negativeTTL(reply *dns.Msg) time.Duration {
	soa := authority(reply)
	if soa == nil || !isFinal(reply) {
		return 0
	}
	return min(seconds(soa.Hdr.Ttl), seconds(soa.Minttl), maxNegativeTTL)
}

func authority(reply *dns.Msg) *dns.SOA {
	for _, record := range reply.Ns {
		if soa, ok := record.(*dns.SOA); ok {
			return soa
		}
	}
	return nil
}

func isFinal(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError
}

func seconds(n uint32) time.Duration { return time.Duration(n) * time.Second }

// ask tries the servers in turn, from the one that answered last. Only the silent are tried again.
func (r *Resolver) ask(ctx context.Context, name string, qtype uint16) (*dns.Msg, error) {
	servers := r.upstreams
	if len(servers) == 0 {
		servers = r.conf.get().servers
	}
	first := int(r.preferred.Load()) % len(servers)
	queue := slices.Concat(servers[first:], servers[:first])
	var refusal *dns.Msg
	var failure error
	for round := 0; round < rounds && refusal == nil && ctx.Err() == nil; round++ {
		var silent []netip.AddrPort
		for _, server := range queue {
			reply, err := exchange(ctx, server, name, qtype, firstPatience<<round)
			switch {
			case err == nil && isFinal(reply):
				if refusal == nil { // one name's failure is no reason to leave a server
					r.preferred.Store(uint32(slices.Index(servers, server)))
				}
				return reply, nil
			case err == nil:
				refusal = reply
			case os.IsTimeout(err):
				silent = append(silent, server)
			}
			failure = err
		}
		queue = silent
	}
	if refusal != nil {
		return refusal, nil
	}
	return nil, errors.Join(failure, ctx.Err())
}

// exchange sends one query from a port of its own, and repeats it over TCP if the reply is cut short.
func exchange(ctx context.Context, server netip.AddrPort, name string, qtype uint16, patience time.Duration) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(udpSize, false)
	client := dns.Client{Timeout: patience}
	reply, _, err := client.ExchangeContext(ctx, query, server.String())
	if reply != nil && (reply.Truncated || err != nil && !os.IsTimeout(err)) {
		client.Net = "tcp"
		reply, _, err = client.ExchangeContext(ctx, query, server.String())
	}
	if err != nil {
		return nil, err
	}
	if isFinal(reply) && !repeatsQuestion(reply, name, qtype) {
		return nil, fmt.Errorf("%v answered another question", server)
	}
	return reply, nil
}

func repeatsQuestion(reply *dns.Msg, name string, qtype uint16) bool {
	return reply.Response && len(reply.Question) == 1 && reply.Question[0].Qtype == qtype && strings.EqualFold(reply.Question[0].Name, name)
}
