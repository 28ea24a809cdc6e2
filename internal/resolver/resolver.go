// Package resolver looks names up for a node: in its hosts file, then upstream, through one cache
// that all sandboxes share. It judges nothing, and asks for exactly the name that it is given.
package resolver

import (
	"cmp"
	"context"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"

	"github.com/postern-sh/postern/policy"
)

const (
	// hostsTTL is how soon an edit of the hosts file reaches a name that is already cached.
	hostsTTL = 5 * time.Second
	// minTTL applies to every answer. A caching stub gives a TTL of 0 for a record's last second,
	// and a burst of connections would then be a burst of lookups.
	minTTL = time.Second
)

// Options configure a Resolver.
type Options struct {
	// Upstreams are servers, as "address" or "address:port". If empty, those of ResolvConf are used.
	Upstreams []string
	// ResolvConf and Hosts default to the files in /etc. Both are read again when they change.
	ResolvConf, Hosts string
}

// An Answer is shared between sandboxes, and must not be changed.
type Answer struct {
	Rcode int
	// Addrs answer a question of type A.
	Addrs []netip.Addr
	// Records answer any other type. CNAME chains are flattened, so the name asked owns them all.
	Records []dns.RR
	Expires time.Time
}

// TTL returns the whole seconds that are left.
func (a *Answer) TTL() uint32 { return uint32(max(time.Until(a.Expires), 0) / time.Second) }

// A Resolver is safe for concurrent use.
type Resolver struct {
	upstreams []netip.AddrPort
	preferred atomic.Uint32 // the index of the server that answered last
	conf      watched[resolvConf]
	hosts     watched[hostsFile]
	cache     *cache
	seen      sightings
	flights   singleflight.Group
}

// New returns a Resolver. It reads no file until the first lookup.
func New(o Options) (*Resolver, error) {
	r := &Resolver{
		conf:  watched[resolvConf]{path: cmp.Or(o.ResolvConf, "/etc/resolv.conf"), parse: parseResolvConf},
		hosts: watched[hostsFile]{path: cmp.Or(o.Hosts, "/etc/hosts"), parse: parseHosts},
		cache: newCache(cacheBytes),
	}
	for _, text := range o.Upstreams {
		server, err := parseServer(text)
		if err != nil {
			return nil, err
		}
		r.upstreams = append(r.upstreams, server)
	}
	return r, nil
}

// Cached returns an answer that is still fresh. It neither waits nor allocates.
func (r *Resolver) Cached(name policy.Name, qtype uint16) (*Answer, bool) {
	return r.cache.get(question{name, qtype})
}

// Lookup returns the cached answer, or else finds one. Lookups of the same question share one query,
// which goes on if ctx ends. An error means that no server replied; a refusal is an Answer.
func (r *Resolver) Lookup(ctx context.Context, name policy.Name, qtype uint16) (*Answer, error) {
	q := question{name, qtype}
	if answer, ok := r.cache.get(q); ok {
		return answer, nil
	}
	flight := r.flights.DoChan(string(name)+" "+strconv.Itoa(int(qtype)), func() (any, error) {
		if answer, ok := r.cache.get(q); ok { // another flight has landed meanwhile
			return answer, nil
		}
		return r.find(context.WithoutCancel(ctx), q)
	})
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-flight:
		return result.Val.(*Answer), result.Err
	}
}

func (r *Resolver) find(ctx context.Context, q question) (answer *Answer, err error) {
	var canonical policy.Name
	if addrs := r.hosts.get()[q.name]; q.qtype == dns.TypeA && len(addrs) > 0 {
		answer = &Answer{Addrs: addrs, Expires: time.Now().Add(hostsTTL)}
	} else if answer, canonical, err = r.resolve(ctx, q); err != nil {
		return nil, err
	}
	if time.Until(answer.Expires) < minTTL {
		answer.Expires = time.Now().Add(minTTL)
	}
	r.seen.add(q.name, answer.Addrs)
	if canonical != "" && canonical != q.name {
		r.seen.add(canonical, answer.Addrs)
	}
	r.cache.put(q, answer)
	return answer, nil
}

// NamesOf returns the names that addr has answered for, without allocating. Do not change the slice.
func (r *Resolver) NamesOf(addr netip.Addr) []policy.Name { return r.seen.namesOf(addr) }

// Keep marks a name that a policy guards, so that no number of other lookups makes NamesOf forget
// these addresses of it. It is cheap to repeat.
func (r *Resolver) Keep(name policy.Name, addrs []netip.Addr) { r.seen.keep(name, addrs) }

// Search returns the node's search domains.
func (r *Resolver) Search() []policy.Name { return r.conf.get().search }
