package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// The lab's fixed addresses.
var (
	// DNSAddr is the DNS server in the node's resolv.conf.
	DNSAddr = public(53)
	// SilentAddr is a public address that drops every packet.
	SilentAddr = public(63)

	routerAddr = public(1)
	publicNet  = netip.PrefixFrom(public(0), 24)
	privateNet = netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 20, 0, 0}), 24)
)

var nodeAddrs, publicAddrs, privateAddrs pool

func public(last byte) netip.Addr { return netip.AddrFrom4([4]byte{198, 51, 100, last}) }

// A pool lends addresses, the longest unused first.
type pool chan netip.Addr

func newPool(first netip.Addr, count int) pool {
	p := make(pool, count)
	for a := first; len(p) < count; a = a.Next() {
		p <- a
	}
	return p
}

func (p pool) take(t T) (a netip.Addr) {
	t.Helper()
	select {
	case a = <-p:
		t.Cleanup(func() { p <- a })
	case <-time.After(Patience):
		t.Fatalf("all %d addresses of this kind are in use", cap(p))
	}
	return a
}

func buildNetwork() error {
	nodeAddrs, publicAddrs = newPool(public(11), 40), newPool(public(64), 191)
	privateAddrs = newPool(privateNet.Addr().Next(), 254)
	handle, err := netns.Get()
	if err != nil {
		return err
	}
	Node = &Namespace{Addr: public(10), DNS: DNSAddr, handle: handle}
	if Internet, err = newNamespace(); err != nil {
		return err
	}
	Internet.Addr = routerAddr
	if err := Internet.Sysctl("net.ipv4.ip_forward=1", "net.ipv4.icmp_ratemask=0"); err != nil {
		return err
	}
	return errors.Join(linkUp("lo"), Internet.Do(claimAddresses), Node.join())
}

// claimAddresses makes every host's address the internet's own, so that any can be bound at once.
func claimAddresses() error {
	err := netlink.RouteAdd(&netlink.Route{Dst: ipNet(single(SilentAddr)), Type: unix.RTN_BLACKHOLE})
	for _, p := range []netip.Prefix{
		single(DNSAddr), netip.PrefixFrom(public(64), 26), netip.PrefixFrom(public(128), 25), privateNet,
	} {
		err = errors.Join(err, netlink.RouteAdd(&netlink.Route{Dst: ipNet(p), LinkIndex: 1,
			Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST}))
	}
	return err
}

// NewNode joins another node to the internet, until the test ends. It shares the lab's files.
func NewNode(t T) *Namespace {
	t.Helper()
	addr := nodeAddrs.take(t)
	ns := NewNamespace(t)
	ns.Addr = addr
	Must(t, ns.join())
	t.Cleanup(func() { Must(t, ns.onUplink(netlink.LinkDel)) })
	return ns
}

// Cut drops all of a node's traffic, until Heal.
func (ns *Namespace) Cut(t T) { Must(t, ns.onUplink(netlink.LinkSetDown)) }

// Heal undoes Cut.
func (ns *Namespace) Heal(t T) { Must(t, ns.onUplink(ns.routeBack)) }

// join links a node to the internet. It has routes to the lab's two networks and no default
// route, so that a packet for any other address is never even sent.
func (ns *Namespace) join() error {
	pingGroups := "0 0"
	if RealRoot() {
		pingGroups = "0 2147483647"
	}
	if err := ns.Sysctl("net.ipv4.ping_group_range="+pingGroups, "net.ipv4.tcp_tw_reuse=1"); err != nil {
		return err
	}
	eth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0", Flags: net.FlagUp, TxQLen: -1},
		PeerName: ns.uplinkName(), PeerNamespace: netlink.NsFd(Internet.handle)}
	err := ns.Do(func() error {
		err := errors.Join(netlink.LinkAdd(eth), netlink.AddrAdd(eth, &netlink.Addr{IPNet: ipNet(single(ns.Addr))}))
		for _, p := range []netip.Prefix{publicNet, privateNet} {
			err = errors.Join(err, netlink.RouteAdd(&netlink.Route{Dst: ipNet(p), LinkIndex: eth.Index,
				Gw: routerAddr.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("linking a node: %w", err)
	}
	return ns.onUplink(func(l netlink.Link) error {
		return errors.Join(netlink.AddrAdd(l, &netlink.Addr{IPNet: ipNet(single(routerAddr))}), ns.routeBack(l))
	})
}

func (ns *Namespace) routeBack(uplink netlink.Link) error {
	return errors.Join(linkUp(uplink.Attrs().Name), ns.Do(func() error { return linkUp("eth0") }),
		Internet.Do(func() error {
			return netlink.RouteReplace(&netlink.Route{Dst: ipNet(single(ns.Addr)), LinkIndex: uplink.Attrs().Index,
				Scope: netlink.SCOPE_LINK})
		}))
}

func (ns *Namespace) uplinkName() string { return fmt.Sprint("node", ns.Addr.As4()[3]) }

// onUplink calls f in the internet, with the internet's end of the node's link.
func (ns *Namespace) onUplink(f func(netlink.Link) error) error {
	return Internet.Do(func() error {
		l, err := netlink.LinkByName(ns.uplinkName())
		if err != nil {
			return err
		}
		return f(l)
	})
}

// linkUp raises a link in this thread's namespace. Looking it up again makes the kernel apply a
// pending change of carrier, without which the first packet can be lost.
func linkUp(name string) error {
	l, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(l); err != nil {
		return err
	}
	_, err = netlink.LinkByName(name)
	return err
}

func single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, 32) }

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), 32)}
}
