package gateway

import (
	"bytes"
	"errors"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

const (
	// flowIdle is twice the interval at which QUIC and WebRTC clients keep a flow alive. A flow is
	// looked at this often, and ends when a whole interval was silent.
	flowIdle = time.Minute
	// exchangeIdle is for DNS and ping, which use a new flow for each exchange.
	exchangeIdle = 10 * time.Second
	// maxQueued bounds the bytes that wait while a flow is being decided.
	maxQueued = 64 << 10

	dhcpServerPort = 67
	dhcpClientPort = 68
)

// A flowKey names a UDP flow, or a ping, whose identifier stands in for the source port.
type flowKey struct {
	from, to netip.AddrPort
	proto    policy.Proto
}

// A datagramFlow relays one UDP flow or ping through a connected socket of the node.
type datagramFlow struct {
	g     *Gateway
	key   flowKey
	claim claim // guarded by the gateway's lock

	mu             sync.Mutex
	origin         *relay.Socket // nil while the flow is being decided
	queue          [][]byte
	queued         int
	sent, received int64
	used           bool // since the idle timer last looked
	idle           *time.Timer
	ended          bool
}

func (g *Gateway) receiveUDP(b *relay.Batch, _ error) {
	for _, d := range b.Datagrams {
		switch {
		case d.To.Port() == dhcpServerPort && g.config.DHCP != nil:
			g.serveDHCP(d.Data)
		case d.From.Addr() != g.config.Address || !d.To.IsValid(): // no reply could reach it
		case g.answersDNS(query{aimed: d.To.Addr(), port: d.To.Port(), proto: policy.UDP}):
			g.serveDNSDatagram(d, &b.Out)
		default:
			g.forward(flowKey{d.From, d.To, policy.UDP}, d.Data, &b.Out)
		}
	}
}

func (g *Gateway) serveDHCP(request []byte) {
	if reply := g.config.DHCP(request); reply != nil {
		everyone := netip.AddrFrom4([4]byte{255, 255, 255, 255})
		key := flowKey{from: netip.AddrPortFrom(everyone, dhcpClientPort), to: netip.AddrPortFrom(link.GatewayAddr, dhcpServerPort)}
		g.rawUDP.Send(udpReply(key, reply))
	}
}

// forward sends a datagram of the sandbox along its flow, which it starts if need be.
func (g *Gateway) forward(key flowKey, data []byte, out *relay.Outbox) {
	g.mu.Lock()
	f, known := g.datagrams[key]
	var full error
	if !known {
		f, full = &datagramFlow{g: g, key: key}, g.roomFor(len(g.datagrams), MaxFlows, "UDP flows and pings")
		if full == nil && !g.closed {
			g.datagrams[key] = f
			g.engine.share.held.Add(perFlow)
		}
	}
	g.mu.Unlock()
	f.send(data, out)
	if known {
		return
	}
	q := g.aimedAt(key.to, key.proto)
	a := g.admit(g.now(), q)
	if full != nil {
		a.decision = a.failed(full)
	}
	if a.pending() || a.Allowed && a.peer != nil {
		g.goAwaited(func() { f.start(g.admit(g.ctx, q)) })
	} else {
		f.start(a)
	}
}

func (f *datagramFlow) send(data []byte, out *relay.Outbox) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.origin != nil:
		f.sent, f.used = f.sent+int64(len(data)), true
		out.Send(f.origin, relay.Packet{Data: data})
	case f.queued < maxQueued:
		f.queue, f.queued = append(f.queue, bytes.Clone(data)), f.queued+len(data)+udpHeaderSize
	}
}

func (f *datagramFlow) start(a admission) {
	g := f.g
	if a.Allowed && a.Inspect {
		a.decision = a.refused(policy.ReasonBadRequest)
	}
	var origin *relay.Socket
	if a.Allowed && a.failure == nil {
		var err error
		if origin, err = f.dial(a); err != nil {
			a.decision = a.failed(err)
		}
	}
	if origin == nil {
		g.record(a.event(a.query))
		f.reject(a.Allowed)
	}
	if origin == nil || !f.attach(origin, a) {
		f.cut()
	}
}

func (f *datagramFlow) dial(a admission) (*relay.Socket, error) {
	var fd int
	var err error
	switch dialer := f.g.engine.upstream.Load().dialer; {
	case a.peer != nil:
		fd, err = a.peer.datagramsInside(f.key.proto, a.query.port)
	case f.key.proto == policy.ICMP:
		fd, err = dialer.Ping(a.route.Addrs[0])
	default:
		fd, err = dialer.UDP(netip.AddrPortFrom(a.route.Addrs[0], a.route.Port))
	}
	if err != nil {
		return nil, err
	}
	origin := relay.NewSocket(fd)
	if err := f.g.engine.relay.Receive(origin, f.receive); err != nil {
		origin.Close()
		return nil, err
	}
	return origin, nil
}

// attach sends what was queued, if the admission still holds.
func (f *datagramFlow) attach(origin *relay.Socket, a admission) bool {
	holds := f.g.commit(&f.claim, a)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !holds || f.ended {
		origin.Close()
		return false
	}
	for _, data := range f.queue {
		f.sent += int64(len(data))
		origin.Send(relay.Packet{Data: data})
	}
	f.origin, f.queue = origin, nil
	f.idle = time.AfterFunc(f.key.idle(), f.expire)
	return true
}

func (k flowKey) idle() time.Duration {
	if k.proto == policy.ICMP || k.to.Port() == link.DNSPort {
		return exchangeIdle
	}
	return flowIdle
}

func (f *datagramFlow) receive(b *relay.Batch, err error) {
	if errors.Is(err, unix.ECONNREFUSED) {
		f.g.icmp.Send(unreachable(f.key, portUnreachable, nil))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range b.Datagrams {
		f.received, f.used = f.received+int64(len(d.Data)), true
		if f.key.proto == policy.UDP {
			b.Out.Send(f.g.rawUDP, udpReply(f.key, d.Data))
		} else if len(d.Data) >= icmpHeaderSize {
			b.Out.Send(f.g.icmp, echoReply(f.key, d.Data))
		}
	}
}

// reject tells the sandbox that its datagram went nowhere.
func (f *datagramFlow) reject(allowed bool) {
	code := byte(prohibited)
	if allowed {
		code = hostUnreachable
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.g.icmp.Send(unreachable(f.key, code, f.queue[0]))
}

func (f *datagramFlow) expire() {
	f.mu.Lock()
	used := f.used && !f.ended
	if f.used = false; used {
		f.idle.Reset(f.key.idle())
	}
	f.mu.Unlock()
	if !used {
		f.cut()
	}
}

func (f *datagramFlow) sever() { f.cut() }
func (f *datagramFlow) close() { f.cut() }

func (f *datagramFlow) cut() {
	g := f.g
	f.end()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.datagrams[f.key] == f {
		delete(g.datagrams, f.key)
		g.engine.share.held.Add(-perFlow)
	}
}

// end records the event under the flow's lock and while it is still listed, so that Close waits for it.
func (f *datagramFlow) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	relayed := f.origin != nil && !f.ended
	if f.ended = true; relayed {
		f.idle.Stop()
		f.origin.Close()
		e := f.claim.decision.event(f.claim.query) // the claim was made before origin was set, and stays
		e.Sent, e.Received = f.sent, f.received
		f.g.record(e)
	}
}
