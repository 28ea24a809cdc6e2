package policy_test

import (
	"net/netip"
	"testing"

	"github.com/postern-sh/postern/policy"
)

// The policy of manyRules allows the first three of these.
var manyConns = []policy.Conn{
	{Name: "host50002.team2.test", Addr: netip.MustParseAddr("198.51.100.7"), Port: 443},
	{Name: "a.b.c.zone77777.test", Port: 80},
	{Addr: netip.MustParseAddr("11.1.2.4"), Port: 22},
	{Name: "host50002.team2.test", Port: 22},
	{Name: "www.unlisted.example", Addr: netip.MustParseAddr("198.51.100.7"), Port: 443},
}

func TestDecidingAmongTheMostRulesDoesNotAllocate(t *testing.T) {
	p := sandbox(t, manyRules(policy.MaxRules))
	for i, c := range manyConns {
		allocations := testing.AllocsPerRun(10, func() {
			if c.Name != "" {
				c.Name, _ = policy.ParseName(string(c.Name))
			}
			if p.Decide(c).Allowed != (i < 3) {
				t.Fatal("wrong verdict for", c.Name)
			}
			p.DecideName(c.Name)
			p.Guards(c.Name, c.Port)
		})
		if allocations != 0 {
			t.Errorf("%+v: %v allocations", c, allocations)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, size := range [][2]string{{"dev", "allow: [dev]"}, {"100000", manyRules(policy.MaxRules)}} {
		b.Run(size[0], func(b *testing.B) {
			p := sandbox(b, size[1])
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				p.Decide(manyConns[i%len(manyConns)])
			}
		})
	}
}

func BenchmarkDecideRequest(b *testing.B) {
	p := sandbox(b, "allow: [dev]")
	r := request("github.com", "GET /acme/app/archive/refs/tags/v1.2.3.tar.gz", "", "Accept: */*", "User-Agent: curl", "Accept-Encoding: gzip")
	b.ReportAllocs()
	for b.Loop() {
		p.DecideRequest(r)
	}
}

func BenchmarkLoad(b *testing.B) {
	for _, size := range [][2]string{{"dev", "allow: [dev]"}, {"100000", manyRules(policy.MaxRules)}} {
		b.Run(size[0], func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				sandbox(b, size[1])
			}
		})
	}
}
