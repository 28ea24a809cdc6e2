package inspect

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/postern-sh/postern/policy"
)

const (
	// originIdleTimeout is below that of common load balancers, which is a minute.
	originIdleTimeout = 30 * time.Second
	sweepInterval     = 5 * time.Second
	// The bounds on kept connections leave the node's descriptors to traffic.
	maxKeptPerOrigin = 512
	maxKept          = 1024
	// maxWaits bounds the dials that a request waits for. Each usually brings room for 100 streams.
	maxWaits = 4
	// trustIdle is how long a connection goes unchecked, for a request that can be sent again.
	trustIdle = 100 * time.Millisecond
)

// A poolKey says which requests may share a connection. The policy is part of it, so that a sandbox
// that confuses an origin about where a request ends cannot catch the next one of another sandbox.
type poolKey struct {
	policy *policy.Policy
	host   policy.Host
	// name is what was judged and dialled. It differs from host where Host is an address.
	name policy.Name
	port uint16
	tls  bool
	// http2 says that the client speaks it. The origin may not.
	http2 bool
	// narrow says that its streams have the small window.
	narrow bool
	owner  *client
	// parent is the proxy that the connection ends at, if it takes the requests itself.
	parent *url.URL
}

// A pool keeps origin connections between requests. The zero value is ready.
type pool struct {
	mu      sync.Mutex
	buckets map[poolKey]*bucket
	kept    int         // in all buckets
	sweeper *time.Timer // nil while the pool is empty
	closed  bool
}

type bucket struct {
	// conns holds idle HTTP/1 connections, the newest last, and all HTTP/2 ones.
	conns []*originConn
	// dialling is set during a dial that may yield an HTTP/2 connection, and closed after it.
	dialling  chan struct{}
	onlyHTTP1 bool
	// adopted counts the dials that worked.
	adopted int
}

// take reserves a connection to one of addrs. If there is none the caller dials, and calls dialled
// afterwards: other HTTP/2 requests wait for that dial, rather than each making its own.
func (p *pool) take(ctx context.Context, key poolKey, addrs []netip.Addr, replayable bool) (_ *originConn, dialled func()) {
	for waits, seen := 0, 0; ; {
		p.mu.Lock()
		b := p.bucket(key)
		c, idle := p.reserve(b, addrs)
		dialling, adopted := b.dialling, b.adopted
		if c == nil && dialling == nil && key.http2 && !b.onlyHTTP1 {
			b.dialling = make(chan struct{})
			p.mu.Unlock()
			return nil, func() { p.endDial(b) }
		}
		p.mu.Unlock()
		switch {
		// A dial that worked was filled by others, so the next is worth waiting for. One that failed is not.
		case c == nil && (dialling == nil || waits > 0 && adopted == seen || waits == maxWaits):
			return nil, func() {}
		case c == nil:
			select {
			case <-dialling:
			case <-ctx.Done():
			}
			waits, seen = waits+1, adopted
		case c.http2 != nil, replayable && idle < trustIdle, c.socket.quiet():
			return c, nil
		default:
			c.close()
		}
	}
}

func (p *pool) endDial(b *bucket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(b.dialling)
	b.dialling = nil
}

func (p *pool) reserve(b *bucket, addrs []netip.Addr) (_ *originConn, idle time.Duration) {
	for i, c := range slices.Backward(b.conns) {
		// With no addresses, the parent proxy resolves the name.
		if !slices.Contains(addrs, c.addr) && (len(addrs) > 0 || c.addr.IsValid()) {
			continue
		}
		if c.http2 == nil {
			b.conns = slices.Delete(b.conns, i, i+1)
			p.kept--
			return c, time.Since(c.lastUsed)
		}
		if c.http2.Reserve() == nil {
			c.lastUsed = time.Now()
			return c, 0
		}
	}
	return nil, 0
}

// adopt takes charge of a new connection, which is about to carry its first request.
func (p *pool) adopt(c *originConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || c.http2 != nil && p.kept >= maxKept {
		return
	}
	c.pool, c.lastUsed = p, time.Now()
	b := p.bucket(c.key)
	b.onlyHTTP1, b.adopted = c.http2 == nil, b.adopted+1
	if c.http2 != nil {
		_ = c.http2.Reserve() // if it fails, so does the request
		b.conns = append(b.conns, c)
		p.kept++
	}
}

// put takes back an HTTP/1 connection.
func (p *pool) put(c *originConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.bucket(c.key)
	if p.closed || p.kept >= maxKept || len(b.conns) >= maxKeptPerOrigin {
		c.close()
		return
	}
	c.lastUsed = time.Now()
	b.conns = append(b.conns, c)
	p.kept++
}

func (p *pool) bucket(key poolKey) *bucket {
	b := p.buckets[key]
	if b != nil {
		return b
	}
	if p.sweeper == nil {
		p.buckets = map[poolKey]*bucket{}
		p.sweeper = time.AfterFunc(sweepInterval, p.sweep)
	}
	b = &bucket{}
	p.buckets[key] = b
	return b
}

// sweep closes the connections that have been idle too long.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, b := range p.buckets {
		if b.conns = slices.DeleteFunc(b.conns, p.expire); len(b.conns) == 0 && b.dialling == nil {
			delete(p.buckets, key)
		}
	}
	switch {
	case len(p.buckets) > 0:
		p.sweeper.Reset(sweepInterval)
	case p.sweeper != nil:
		p.sweeper.Stop()
		p.sweeper = nil
	}
}

func (p *pool) expire(c *originConn) bool {
	if c.http2 != nil && c.http2.Err() == nil && c.http2.InFlight() > 0 {
		c.lastUsed = time.Now()
		return false
	}
	if !p.closed && time.Since(c.lastUsed) < originIdleTimeout && (c.http2 != nil || c.socket.quiet()) {
		return false
	}
	p.kept--
	c.close()
	return true
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep()
}
