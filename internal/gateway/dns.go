package gateway

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/internal/resolver"
	"github.com/postern-sh/postern/policy"
)

const (
	// ownTTL, in seconds, is short because a stand-in is replaced once its name can be resolved.
	ownTTL = 5
	// ednsSize is the datagram size that DNS Flag Day 2020 settled on.
	ednsSize = 1232
	// streamIdle closes a DNS connection that asks nothing.
	streamIdle = 10 * time.Second
)

// answersDNS reports whether q is DNS for Postern to answer, wherever it was aimed.
func (g *Gateway) answersDNS(q query) bool {
	return q.port == link.DNSPort && (!q.aimed.IsValid() || !g.Policy().NamesServer(q.aimed, q.proto))
}

func (g *Gateway) serveDNSDatagram(d relay.Datagram, out *relay.Outbox) {
	packet := relay.Packet{From: d.To.Addr(), To: d.From}
	reply, pending := g.answerDNS(g.now(), d.Data, policy.UDP)
	if pending {
		g.serveDNSLater(packet, bytes.Clone(d.Data))
	} else if packet.Data = reply; reply != nil {
		out.Send(g.udp, packet)
	}
}

func (g *Gateway) serveDNSLater(packet relay.Packet, request []byte) {
	g.waiting.Add(1)
	go func() {
		defer g.waiting.Add(-1)
		packet.Data, _ = g.answerDNS(g.ctx, request, policy.UDP)
		g.udp.Send(packet)
	}()
}

func (g *Gateway) serveDNSStream(ctx context.Context, conn net.Conn) {
	stream := dns.Conn{Conn: conn}
	for conn.SetDeadline(time.Now().Add(streamIdle)) == nil {
		request, err := stream.ReadMsgHeader(nil)
		if err != nil {
			return
		}
		reply, _ := g.answerDNS(ctx, request, policy.TCP)
		if reply == nil || conn.SetDeadline(time.Now().Add(streamIdle)) != nil {
			return
		}
		if _, err := stream.Write(reply); err != nil {
			return
		}
	}
}

// answerDNS returns the reply to a message, or nil if it deserves none. Nothing of the message is
// ever passed upstream but an allowed name and its type.
func (g *Gateway) answerDNS(ctx context.Context, message []byte, proto policy.Proto) (packed []byte, pending bool) {
	var request, reply dns.Msg
	err := request.Unpack(message)
	if errors.Is(err, dns.ErrShortRead) || len(message) < 12 || request.Response {
		return nil, false
	}
	reply.SetReply(&request).RecursionAvailable = true
	size := dns.MinMsgSize
	if opt := request.IsEdns0(); opt != nil {
		size = max(size, int(opt.UDPSize()))
		reply.SetEdns0(ednsSize, false)
	}
	switch {
	case err != nil || len(request.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case request.Opcode != dns.OpcodeQuery || request.Question[0].Qclass != dns.ClassINET:
		reply.Rcode = dns.RcodeNotImplemented
	case !g.answerQuestion(ctx, &reply, proto):
		return nil, true
	}
	if proto == policy.TCP {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	packed, _ = reply.Pack() // every part was unpacked from the wire, or made here
	return packed, false
}

// answerQuestion fills in reply, unless that needs a wait that ctx does not allow.
func (g *Gateway) answerQuestion(ctx context.Context, reply *dns.Msg, proto policy.Proto) (done bool) {
	question, p, now := reply.Question[0], g.Policy(), time.Now()
	name, err := policy.ParseName(question.Name)
	d := decision{conn: policy.Conn{Name: name, Port: link.DNSPort, Proto: proto}}
	if err != nil {
		d.conn.Name = policy.Name(strings.TrimSuffix(question.Name, ".")) // escaped by the parser
		g.refuseDNS(reply, p, d.refused(policy.ReasonNoRule))
		return true
	}
	search := g.refusals.search()
	g.refusals.asked(name, now)
	switch d.Verdict = p.DecideName(name); {
	case name == PortalName && g.config.Portal != nil:
		addAddress(reply, link.GatewayAddr, ownTTL)
	case g.peer(p, name) != nil, d.Ask && !strings.Contains(string(searchedFor(name, search)), "."):
		addAddress(reply, g.book.standIn(name, now), ownTTL)
	case !d.Allowed:
		g.refuseDNS(reply, p, d)
	case passesUpstream(question.Qtype):
		return g.answerAllowed(ctx, reply, p, d)
	}
	return true
}

// passesUpstream leaves out what would lead a client to IPv6, QUIC or an encrypted ClientHello,
// and the types that ask for more than one name's records.
func passesUpstream(qtype uint16) bool {
	switch qtype {
	case dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSVCB, dns.TypeANY, dns.TypeAXFR, dns.TypeIXFR:
		return false
	}
	return true
}

func (g *Gateway) answerAllowed(ctx context.Context, reply *dns.Msg, p *policy.Policy, d decision) (done bool) {
	answer, err := g.lookup(ctx, d.conn.Name, reply.Question[0].Qtype)
	if errors.Is(err, errMustWait) {
		if g.waiting.Load() < maxWaitingQueries {
			return false
		}
		err = tooMany(maxWaitingQueries, "waiting lookups")
	}
	switch {
	case errors.Is(err, errParentOnly):
		addAddress(reply, g.book.standIn(d.conn.Name, time.Now()), ownTTL)
	case err != nil:
		if reply.Rcode, d = dns.RcodeServerFailure, d.failed(err); !d.Allowed {
			g.reportDNS(reply, d)
		}
	default:
		g.copyAnswer(reply, p, d, answer)
	}
	return true
}

func (g *Gateway) copyAnswer(reply *dns.Msg, p *policy.Policy, d decision, answer *resolver.Answer) {
	name, now, ttl := d.conn.Name, time.Now(), answer.TTL()
	reply.Rcode = answer.Rcode
	for _, shared := range answer.Records {
		rr := dns.Copy(shared)
		rr.Header().Name, rr.Header().Ttl = reply.Question[0].Name, ttl
		reply.Answer = append(reply.Answer, rr)
	}
	g.keepIfGuarded(p, name, answer)
	dialer := g.engine.upstream.Load().dialer
	for _, addr := range answer.Addrs {
		if p.KeepsAddress(name, addr, dialer.IsNode(addr)) {
			g.book.note(addr, record{name: name}, now)
			addAddress(reply, addr, ttl)
		}
	}
	if len(reply.Answer) == 0 && len(answer.Addrs) > 0 {
		why := g.decide(p, query{port: 443}, name, answer.Addrs[0])
		d.Verdict, d.conn.Addr = why.Verdict, why.conn.Addr
		g.reportDNS(reply, d)
	}
}

// addAddress adds an A record, if that is what was asked for.
func addAddress(reply *dns.Msg, addr netip.Addr, ttl uint32) {
	if q := reply.Question[0]; q.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
	}
}

func (g *Gateway) refuseDNS(reply *dns.Msg, p *policy.Policy, d decision) {
	if reply.Rcode = dns.RcodeNameError; p.DNSRefused() {
		reply.Rcode = dns.RcodeRefused
	}
	g.reportDNS(reply, d)
}

// reportDNS records a refusal, and explains it in the reply (RFC 8914).
func (g *Gateway) reportDNS(reply *dns.Msg, d decision) {
	if opt := reply.IsEdns0(); opt != nil {
		text := policy.Refusal(d.host(), 0, d.Verdict)
		opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: text})
	}
	qtype := reply.Question[0].Qtype
	g.refusals.add(d, qtype, g.isAside(d.conn.Name, qtype))
}

// isAside reports whether clients ask this in passing, and go on without it: an address's name to
// print, or, as apt does, whether an allowed host has a service record.
func (g *Gateway) isAside(name policy.Name, qtype uint16) bool {
	host := string(name)
	for strings.HasPrefix(host, "_") {
		_, host, _ = strings.Cut(host, ".")
	}
	return qtype == dns.TypePTR || qtype == dns.TypeSRV && host != "" && host != string(name) && g.Policy().DecideName(policy.Name(host)).Allowed
}
