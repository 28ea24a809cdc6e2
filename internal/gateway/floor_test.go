package gateway

import (
	"net/netip"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

// No socket in these tests is ever aimed at a closed address: only names lead there.
func TestANameCannotLeadToAClosedAddress(t *testing.T) {
	t.Parallel()
	for addr, why := range map[string]policy.Reason{
		"169.254.169.254": policy.ReasonMetadata, "169.254.170.2": policy.ReasonMetadata, "169.254.170.23": policy.ReasonMetadata,
		"100.100.100.200": policy.ReasonMetadata, "168.63.129.16": policy.ReasonMetadata,
		"127.0.0.1": policy.ReasonNode, "0.0.0.0": policy.ReasonNode, lab.Node.Addr.String(): policy.ReasonNode,
		"10.20.0.250": policy.ReasonPrivate, "192.0.0.1": policy.ReasonPrivate, "198.18.0.1": policy.ReasonPrivate,
	} {
		t.Run(addr, func(t *testing.T) {
			h := lab.NewHost(t).TCP(443, nil)
			name := "trap." + h.Domain
			lab.Records(t, name, "60 A "+addr)
			r := newRig(t, "allow: ['*."+h.Domain+":*', 169.254.0.0/16]")

			r.fails(h.AddrPort(443), hello(t, name), why)
			for _, proto := range []policy.Proto{policy.TCP, policy.UDP, policy.ICMP} {
				named := r.admit(t.Context(), query{target: policy.Name(name), port: 8080, proto: proto})
				aimed := r.admit(t.Context(), query{aimed: netip.MustParseAddr(addr), port: 8080, proto: proto})
				if named.Allowed || aimed.Allowed || named.Reason != why || aimed.Reason != why {
					t.Errorf("%v: by name %+v, by address %+v, want %s", proto, named.Verdict, aimed.Verdict, why)
				}
			}
			if addrs, _ := r.Resolver().LookupNetIP(t.Context(), "ip4", name+"."); len(addrs) > 0 {
				t.Errorf("DNS answered %v", addrs)
			}
			if dials := r.dials(); len(dials) > 0 {
				t.Fatalf("the dialer was called for %v", dials)
			}
			h.Untouched(t)
			r.passes(h.AddrPort(443), hello(t, h.Name))
		})
	}
}

func TestOnlyTheCheckedAddressesOfANameAreDialled(t *testing.T) {
	t.Parallel()
	closed, h, private := lab.NewHost(t), lab.NewHost(t).TCP(443, nil), lab.NewPrivateHost(t).TCP(443, nil)
	name := "mixed." + h.Domain
	lab.Records(t, name, "60 A "+private.Addr.String(), "60 A "+closed.Addr.String(), "60 A "+h.Addr.String())
	r := newRig(t, "allow: ["+name+"]")

	r.passes(private.AddrPort(443), hello(t, name))
	private.Untouched(t)
	if dials := r.dials(); len(dials) != 2 || dials[0].Addr() != closed.Addr || dials[1].Addr() != h.Addr {
		t.Errorf("dialled %v, want the closed port and then the open one", dials)
	}
}
