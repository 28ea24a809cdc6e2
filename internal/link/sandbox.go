package link

import (
	"fmt"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
)

// RaiseLoopback brings up loopback in the calling thread's namespace, for a sandbox with no link.
func RaiseLoopback() error {
	if err := netlink.LinkSetUp(loopback()); err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	return nil
}

func loopback() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}
}

// Unprivilege lets every program in the calling thread's namespace bind low ports and ping. A
// confined command has no capability over its network, even as root.
func Unprivilege() error { return unprivilege("") }

func unprivilege(proc string) error {
	if err := sysctl(proc, "ipv4/ip_unprivileged_port_start", "0"); err != nil {
		return err
	}
	// Both ends of the range must be groups that exist in this user namespace.
	groups, err := os.ReadFile("/proc/self/gid_map")
	if err != nil {
		return err
	}
	var first, outside, size int64
	if _, err := fmt.Fscan(strings.NewReader(string(groups)), &first, &outside, &size); err != nil {
		return fmt.Errorf("read the map of groups: %w", err)
	}
	const highest = 1<<31 - 1 // the most that older kernels take
	return sysctl(proc, "ipv4/ping_group_range", fmt.Sprint(first, min(first+size-1, highest)))
}
