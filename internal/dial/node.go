package dial

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gaissmai/bart"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// IsNode reports whether addr belongs to this node or to another of its cluster.
func (d *Dialer) IsNode(addr netip.Addr) bool {
	addr = addr.Unmap()
	local := d.node.local.Load()
	return local == nil || local.Contains(addr) || d.node.cluster.Load().Contains(addr)
}

// SetCluster replaces the addresses of the cluster's other nodes.
func (d *Dialer) SetCluster(addrs []netip.Addr) {
	set := new(bart.Lite)
	for _, addr := range addrs {
		addr = addr.Unmap()
		set.Insert(netip.PrefixFrom(addr, addr.BitLen()))
	}
	d.node.cluster.Store(set)
}

// nodeAddrs follows what the kernel delivers to the node itself. It reads the local routing table
// and not the interfaces, since a network on the loopback device is local as a whole.
type nodeAddrs struct {
	local   atomic.Pointer[bart.Lite] // nil while it cannot be read, when every address counts
	cluster atomic.Pointer[bart.Lite]
	changes *os.File
	routes  *netlink.Handle // kept open, so that a change is read even with no descriptor to spare
}

func watchNodeAddrs() (*nodeAddrs, error) {
	changes, err := subscribeToRoutes()
	if err != nil {
		return nil, err
	}
	routes, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, errors.Join(err, changes.Close())
	}
	n := &nodeAddrs{changes: changes, routes: routes}
	n.cluster.Store(new(bart.Lite))
	if err := n.load(); err != nil {
		routes.Close()
		return nil, errors.Join(err, changes.Close())
	}
	go n.follow()
	return n, nil
}

func subscribeToRoutes() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_ROUTE}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "route changes"), nil
}

func (n *nodeAddrs) load() error {
	filter := &netlink.Route{Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL}
	routes, err := n.routes.RouteListFiltered(netlink.FAMILY_V4, filter, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return n.load()
	}
	if err != nil {
		n.local.Store(nil)
		return err
	}
	set := new(bart.Lite)
	for _, route := range routes {
		addr, _ := netip.AddrFromSlice(route.Dst.IP)
		bits, _ := route.Dst.Mask.Size()
		set.Insert(netip.PrefixFrom(addr.Unmap(), bits))
	}
	n.local.Store(set)
	return nil
}

func (n *nodeAddrs) follow() {
	defer n.routes.Close()
	buf := make([]byte, 4096)
	for {
		size, err := n.changes.Read(buf)
		if errors.Is(err, os.ErrClosed) {
			return
		}
		// Any other error means that notices were lost, or that it is time to try again.
		if err == nil && !changesLocalRoute(buf[:size]) {
			continue
		}
		var retry time.Time
		if n.load() != nil {
			retry = time.Now().Add(time.Second)
		}
		_ = n.changes.SetReadDeadline(retry)
	}
}

func changesLocalRoute(notice []byte) bool {
	const typeOffset = 7 // of rtm_type in struct rtmsg
	messages, err := syscall.ParseNetlinkMessage(notice)
	return err != nil || slices.ContainsFunc(messages, func(m syscall.NetlinkMessage) bool {
		return len(m.Data) > typeOffset && m.Data[typeOffset] == unix.RTN_LOCAL
	})
}

func (n *nodeAddrs) close() { _ = n.changes.Close() }
