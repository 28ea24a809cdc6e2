package gateway

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

var banner = []byte("SSH-2.0-test\r\n")

func TestAShownNameDoesNotOpenTheAddressAimedAt(t *testing.T) {
	t.Parallel()
	good, other := lab.NewHost(t).TCP(443, nil), lab.NewHost(t).TCP(443, nil)
	for _, rules := range []string{"allow: [" + good.Name + "]", "{allow: ['*'], deny: [" + other.Name + "]}"} {
		newRig(t, rules).passes(other.AddrPort(443), hello(t, good.Name))
		other.Untouched(t)
	}
	newRig(t, "allow: ['*']").passes(other.AddrPort(443), hello(t, good.Name))
	if other.Conns() != 1 {
		t.Error("under * alone, the address aimed at was not dialled")
	}
}

func TestOtherPortsGoByTheNamesResolved(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(22, nil)
	neighbour := h.Alias("neighbour." + lab.NewDomain())
	r := newRig(t, "allow: ['"+h.NamePort(22)+"']")

	r.fails(h.AddrPort(22), banner, policy.ReasonNoRule)
	r.fails(h.NamePort(23), banner, policy.ReasonPort)
	h.Untouched(t)
	r.fails(h.NamePort(22), hello(t, neighbour), policy.ReasonNoRule)
	if got := h.Received(); len(got) > 0 {
		t.Fatalf("the origin got %q", got)
	}
	r.passes(h.NamePort(22), hello(t, h.Name))
	r.passes(h.AddrPort(22), banner)
}

func TestAStaleAddressIsNeverReached(t *testing.T) {
	t.Parallel()
	old, current := lab.NewHost(t).TCP(5432, nil), lab.NewHost(t).TCP(5432, nil)
	name := "db." + old.Domain
	var moved atomic.Bool
	lab.AnswerAddr(t, name, 1, func() netip.Addr {
		if moved.Swap(true) {
			return current.Addr
		}
		return old.Addr
	})
	r := newRig(t, "allow: ['"+name+":5432']")
	_, err := r.Resolver().LookupNetIP(t.Context(), "ip4", name+".")
	lab.Must(t, err)
	lab.Eventually(t, "the record to expire", func() bool {
		_, fresh := r.engine.upstream.Load().resolver.Cached(policy.Name(name), dns.TypeA)
		return !fresh
	})
	r.passes(old.AddrPort(5432), banner)
	old.Untouched(t)
}

func TestAReadOnlyHostsAddressTakesNothingNameless(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(22, nil).TCP(443, nil)
	alias := h.Alias("alias." + lab.NewDomain())
	r := newRig(t, fmt.Sprintf("{allow: ['*'], read_only: [%s]}", h.Name))

	r.fails(h.NamePort(22), banner, policy.ReasonReadOnly)
	r.fails(alias+":22", banner, policy.ReasonReadOnly)
	r.fails(h.AddrPort(443), hello(t, ""), policy.ReasonNoName)
	if a := r.admit(t.Context(), query{target: policy.Name(alias), port: 22}); a.Allowed {
		t.Fatalf("given to the proxy, the alias passes: %+v", a.decision)
	}
	r.book.mu.Lock()
	r.book.pages.Purge() // as if another sandbox had resolved it
	r.book.mu.Unlock()
	r.fails(h.AddrPort(22), banner, policy.ReasonNoName)
	h.Untouched(t)

	r.change("allow: ['*']")
	r.passes(h.AddrPort(22), banner)
	r.passes(h.AddrPort(443), hello(t, ""))
}

func TestAServerMaySpeakFirstOnAWebPortThatItsAddressOpens(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t)
	h.TCP(443, func(c *lab.Conn) {
		_, _ = c.Write(banner)
		lab.Echo(c)
	})
	r := newRig(t, fmt.Sprintf("{allow: [%s], deny: [%s]}", h.Addr, h.Name))
	conn := r.Connect(t, "tcp", h.AddrPort(443))
	_, err := conn.Read(make([]byte, len(banner)))
	lab.Must(t, err)
	wantReset(t, exchange(conn, hello(t, h.Name))) // waiting is no way round a deny
	r.refused(policy.ReasonDenied)
	if got := h.Received(); len(got) > 0 {
		t.Fatalf("the origin got %q", got)
	}
	r.passes(h.AddrPort(443), banner)
}
