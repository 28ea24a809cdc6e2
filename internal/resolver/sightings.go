package resolver

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/postern-sh/postern/policy"
)

// Traffic that shows no name is refused if its address has answered for a guarded one, so a sandbox
// would gain by making the node forget. Two things prevent that. Guarded names have a pool to
// themselves. And a full pool takes from its largest domains, so junk pushes out its own kind.

const (
	// poolSize keeps a full pool to about 8 MiB.
	poolSize = 1 << 15
	// maxNamesPerAddr bounds the work of judging one address. Guarded names do not count against it.
	maxNamesPerAddr = 128
)

type sighting struct {
	name policy.Name
	addr netip.Addr
}

// sightings remembers which names each address has answered for.
type sightings struct {
	mu            sync.RWMutex
	guarded, rest pool
	names         map[netip.Addr][]policy.Name // indexes both pools; a slice is only appended to
}

func (s *sightings) namesOf(addr netip.Addr) []policy.Name {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.names[addr]
}

func (s *sightings) add(name policy.Name, addrs []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, addr := range addrs {
		if len(s.names[addr]) < maxNamesPerAddr {
			s.insert(&s.rest, sighting{name, addr})
		}
	}
}

func (s *sightings) keep(name policy.Name, addrs []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, addr := range addrs {
		s.insert(&s.guarded, sighting{name, addr})
	}
}

func (s *sightings) insert(p *pool, x sighting) {
	if p.has[x] || s.guarded.has[x] {
		return
	}
	if !s.rest.has[x] {
		s.index(x)
	}
	p.add(x)
	if len(p.has) > poolSize {
		p.shrinkTo(poolSize * 3 / 4)
		s.reindex()
	}
}

func (s *sightings) index(x sighting) {
	if s.names == nil {
		s.names = map[netip.Addr][]policy.Name{}
	}
	s.names[x.addr] = append(s.names[x.addr], x.name)
}

func (s *sightings) reindex() {
	s.names = nil
	for x := range s.guarded.has {
		s.index(x)
	}
	for x := range s.rest.has {
		if !s.guarded.has[x] {
			s.index(x)
		}
	}
}

type pool struct {
	has     map[sighting]bool
	domains map[string][]sighting // oldest first
}

func (p *pool) add(x sighting) {
	if p.has == nil {
		p.has, p.domains = map[sighting]bool{}, map[string][]sighting{}
	}
	p.has[x] = true
	domain := domainOf(x.name)
	p.domains[domain] = append(p.domains[domain], x)
}

// shrinkTo halves the share that a domain may have until the pool is small enough.
func (p *pool) shrinkTo(size int) {
	for share := size / 2; len(p.has) > size; share /= 2 {
		for domain, held := range p.domains {
			if excess := len(held) - share; excess > 0 && len(p.has) > size {
				p.dropOldest(domain, excess)
			}
		}
	}
}

func (p *pool) dropOldest(domain string, n int) {
	held := p.domains[domain]
	for _, x := range held[:n] {
		delete(p.has, x)
	}
	if p.domains[domain] = slices.Clone(held[n:]); n == len(held) {
		delete(p.domains, domain)
	}
}

// domainOf returns the last two labels. The public suffix list would not do here: under a suffix
// such as github.io, anyone has as many registrable domains as they like.
func domainOf(name policy.Name) string {
	last := max(strings.LastIndexByte(string(name), '.'), 0)
	return string(name[strings.LastIndexByte(string(name[:last]), '.')+1:])
}
