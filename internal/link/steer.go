package link

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// ErrNoTPROXY reports a kernel that cannot steer a sandbox's traffic.
var ErrNoTPROXY = errors.New("this kernel lacks nftables TPROXY")

// Steer sends all TCP and UDP that enters the calling thread's namespace to the ports on which
// OpenSockets listens. The rules last as long as the namespace. While nothing listens, the kernel
// refuses the traffic.
func Steer() error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return steerError(err)
	}
	// Closing waits out an RCU grace period, which is longer than all the rest of the set-up.
	defer func() { go func() { _ = conn.CloseLasting() }() }()

	table := conn.AddTable(&nftables.Table{Name: "postern", Family: nftables.TableFamilyIPv4})
	chain := conn.AddChain(&nftables.Chain{
		Name: "steer", Table: table, Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: tproxy(unix.IPPROTO_TCP, ProxyPort)})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: tproxy(unix.IPPROTO_UDP, DNSPort)})
	if err := conn.Flush(); err != nil {
		return steerError(err)
	}
	return nil
}

// tproxy is the rule `meta l4proto PROTOCOL tproxy to :PORT accept`.
func tproxy(protocol byte, port uint16) []expr.Any {
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.TProxy{Family: byte(nftables.TableFamilyIPv4), RegPort: 1},
		&expr.Verdict{Kind: expr.VerdictAccept},
	}
}

func steerError(err error) error {
	// The kernel's answers for an unknown expression, no nf_tables, and no netfilter netlink.
	for _, missing := range []error{unix.ENOENT, unix.EOPNOTSUPP, unix.EPROTONOSUPPORT} {
		if errors.Is(err, missing) {
			return fmt.Errorf("%w (%w)", ErrNoTPROXY, missing)
		}
	}
	return fmt.Errorf("install the steering rules: %w", err)
}
