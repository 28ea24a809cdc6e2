package gateway

import (
	"hash/crc32"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/postern-sh/postern/policy"
)

const (
	// recordIdle outlasts the address caches of the JVM and of connection pools.
	recordIdle = time.Hour
	// maxNamesPerAddress is ample for the hosts that one sandbox uses on one CDN.
	maxNamesPerAddress = 32
	// standIns is the size of 198.18.0.0/15.
	standIns = 1 << 17
)

// A record says that the sandbox was given an address for a name.
type record struct {
	name    policy.Name
	standIn bool
}

func hasName(records []record, name policy.Name) bool {
	return slices.ContainsFunc(records, func(r record) bool { return r.name == name })
}

type page struct {
	records []record // the latest first; replaced, never changed, so that queries can keep it
	used    time.Time
}

// A book remembers which names a sandbox resolved each address from.
type book struct {
	mu    sync.Mutex
	pages *simplelru.LRU[netip.Addr, *page]
}

// use returns the records of addr, and keeps them for another hour.
func (b *book) use(addr netip.Addr) []record {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.page(addr, time.Now()); p != nil {
		return p.records
	}
	return nil
}

func (b *book) page(addr netip.Addr, now time.Time) *page {
	if b.pages == nil {
		b.pages, _ = simplelru.NewLRU[netip.Addr, *page](maxRecords, nil) // fails only for a size below 1
	}
	p, ok := b.pages.Get(addr)
	if !ok || now.Sub(p.used) > recordIdle {
		return nil
	}
	p.used = now
	return p
}

func (b *book) note(addr netip.Addr, r record, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.page(addr, now)
	if p == nil {
		p = &page{used: now}
		b.pages.Add(addr, p)
	}
	if len(p.records) > 0 && p.records[0] == r {
		return
	}
	records := append(make([]record, 0, len(p.records)+1), r)
	for _, old := range p.records {
		if old.name != r.name && !old.standIn && len(records) < maxNamesPerAddress {
			records = append(records, old)
		}
	}
	p.records = records
}

// standIn returns an address that maps back to name. It starts from a hash, so that a client that
// kept one over a restart of the node does not find another name behind it.
func (b *book) standIn(name policy.Name, now time.Time) netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	want := record{name: name, standIn: true}
	for n := crc32.ChecksumIEEE([]byte(name)); ; n++ { // ends, as maxRecords is far below standIns
		i := n % standIns
		addr := netip.AddrFrom4([4]byte{198, 18 + byte(i>>16), byte(i >> 8), byte(i)})
		switch p := b.page(addr, now); {
		case byte(i) == 0 || byte(i) == 255: // some clients take these for a network's own
		case p == nil:
			b.pages.Add(addr, &page{[]record{want}, now})
			return addr
		case p.records[0] == want:
			return addr
		}
	}
}
