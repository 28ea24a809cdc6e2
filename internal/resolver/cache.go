package resolver

import (
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/miekg/dns"

	"github.com/postern-sh/postern/policy"
)

// cacheBytes holds about 50,000 usual answers. The bound is on size, since one answer can be 64 KiB.
const cacheBytes = 16 << 20

type question struct {
	name  policy.Name
	qtype uint16
}

// cache holds answers until they expire, and drops the least recently used when it is full.
type cache struct {
	mu      sync.Mutex
	answers *simplelru.LRU[question, *Answer]
	free    int
}

func newCache(size int) *cache {
	c := &cache{free: size}
	c.answers, _ = simplelru.NewLRU(math.MaxInt, func(q question, a *Answer) { c.free += weight(q, a) })
	return c
}

func (c *cache) get(q question) (*Answer, bool) {
	c.mu.Lock()
	answer, ok := c.answers.Get(q)
	c.mu.Unlock()
	if !ok || time.Until(answer.Expires) <= 0 {
		return nil, false
	}
	return answer, true
}

func (c *cache) put(q question, answer *Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers.Remove(q)
	c.answers.Add(q, answer)
	c.free -= weight(q, answer)
	for c.free < 0 {
		c.answers.RemoveOldest()
	}
}

// weight estimates the memory that an entry takes.
func weight(q question, a *Answer) int {
	const perEntry, perAddr, perRecord = 256, 24, 96
	size := perEntry + len(q.name) + perAddr*cap(a.Addrs)
	for _, record := range a.Records {
		size += perRecord + dns.Len(record)
	}
	return size
}
