package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// MTU is the most that a veth or tap carries, rounded down to whole fragments. The link never
	// leaves the host, and fewer, larger packets are what make it fast.
	MTU = 65520
	// GatewayDevice names the link's end in the gateway namespace.
	GatewayDevice = "gateway0"
	// SandboxDevice is the usual name of the link's end in the sandbox.
	SandboxDevice = "eth0"
	// PrefixBits is the length of the network that holds GatewayAddr and SandboxAddr.
	PrefixBits = 29

	// congestion replaces the host's default on both ends: nothing is lost or queued on this leg,
	// and the pacing that BBR does costs a third of its speed.
	congestion = "reno"
	// loopbackIndex is the same in every namespace.
	loopbackIndex = 1
)

// A Veth describes the sandbox's end of a link.
type Veth struct {
	// Namespace is a descriptor for the sandbox's network namespace.
	Namespace int
	// Name is the device's name there. The default is SandboxDevice.
	Name string
	// Address is the sandbox's. The default is SandboxAddr. Whatever its network, all traffic is
	// routed by way of GatewayAddr.
	Address netip.Prefix

	// proc, if set, is a procfs to use in place of /proc.
	proc string
}

// Connect joins the calling thread's namespace, as the gateway, to a sandbox's. When it returns,
// both ends are configured and carry traffic. The thread must be a spare one.
func (v Veth) Connect() error {
	if v.Name == "" {
		v.Name = SandboxDevice
	}
	if !v.Address.IsValid() {
		v.Address = netip.PrefixFrom(SandboxAddr, PrefixBits)
	}
	// Without a queue count the kernel makes one for each CPU, then waits out an RCU grace period
	// to drop the extra ones.
	attrs := netlink.LinkAttrs{Name: GatewayDevice, MTU: MTU, TxQLen: -1, NumTxQueues: 1, NumRxQueues: 1}
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = v.Name, netlink.NsFd(v.Namespace)
	h, err := openNetlink()
	if err != nil {
		return err
	}
	defer h.Close()
	if err := h.LinkAdd(pair); err != nil {
		return fmt.Errorf("create the veth pair: %w", err)
	}
	if err := v.configureGateway(h, pair); err != nil {
		return fmt.Errorf("configure the gateway's link: %w", err)
	}
	if err := visit(v.Namespace, v.configureSandbox); err != nil {
		return fmt.Errorf("configure the sandbox's link: %w", err)
	}
	return settle(h, GatewayDevice)
}

// openNetlink returns a handle on the calling thread's namespace.
func openNetlink() (*netlink.Handle, error) {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	return h, nil
}

func (v Veth) configureSandbox() error {
	h, err := openNetlink()
	if err != nil {
		return err
	}
	defer h.Close()
	device, err := h.LinkByName(v.Name)
	if err != nil {
		return fmt.Errorf("find %s: %w", v.Name, err)
	}
	if err := v.raise(h, device); err != nil {
		return err
	}
	if err := h.AddrAdd(device, &netlink.Addr{IPNet: ipNet(v.Address), Flags: unix.IFA_F_NOPREFIXROUTE}); err != nil {
		return fmt.Errorf("add %s: %w", v.Address, err)
	}
	err = h.RouteAdd(&netlink.Route{
		LinkIndex: device.Attrs().Index, Gw: GatewayAddr.AsSlice(), Flags: unix.RTNH_F_ONLINK, Congctl: congestion,
	})
	if err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	return settle(h, v.Name)
}

// configureGateway makes the calling thread's namespace, which must hold GatewayDevice, take every
// address but the sandbox's as its own.
func (v Veth) configureGateway(h *netlink.Handle, device netlink.Link) error {
	// A new namespace copies some of the host's settings, so even defaults are spelled out.
	for _, setting := range [][2]string{
		{"ipv4/conf/" + GatewayDevice + "/forwarding", "0"},
		{"ipv4/conf/all/arp_ignore", "0"},
		{"ipv4/conf/" + GatewayDevice + "/arp_ignore", "0"},
		{"ipv4/icmp_echo_ignore_all", "1"}, // or the kernel answers pings for every address
		{"ipv4/tcp_congestion_control", congestion},
	} {
		if err := sysctl(v.proc, setting[0], setting[1]); err != nil {
			return err
		}
	}
	if err := v.raise(h, device); err != nil {
		return err
	}
	if err := h.AddrAdd(device, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(GatewayAddr, 32))}); err != nil {
		return fmt.Errorf("add %s: %w", GatewayAddr, err)
	}
	// The local route goes in the main table, where the longer route to the sandbox beats it.
	for _, route := range []*netlink.Route{
		{LinkIndex: device.Attrs().Index, Dst: ipNet(netip.PrefixFrom(v.Address.Addr(), 32)), Scope: unix.RT_SCOPE_LINK},
		{
			LinkIndex: loopbackIndex, Dst: ipNet(netip.PrefixFrom(netip.IPv4Unspecified(), 0)),
			Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_MAIN,
		},
	} {
		if err := h.RouteAdd(route); err != nil {
			return fmt.Errorf("add a route to %s: %w", route.Dst, err)
		}
	}
	return nil
}

// raise brings up loopback and a device, the latter without IPv6.
func (v Veth) raise(h *netlink.Handle, device netlink.Link) error {
	name := device.Attrs().Name
	// The setting is missing from a kernel that has no IPv6 at all.
	if err := sysctl(v.proc, "ipv6/conf/"+name+"/disable_ipv6", "1"); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := errors.Join(h.LinkSetUp(loopback()), h.LinkSetUp(device)); err != nil {
		return fmt.Errorf("bring up %s: %w", name, err)
	}
	return nil
}

// settle reads a device back, which makes the kernel act on its carrier now. Left alone it does so
// up to a second later, and drops packets until then.
func settle(h *netlink.Handle, name string) error {
	if _, err := h.LinkByName(name); err != nil {
		return fmt.Errorf("read %s back: %w", name, err)
	}
	return nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
