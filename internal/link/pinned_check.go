package link

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var errNotNetns = errors.New("not a network namespace")

func (o Options) check() error {
	addr := o.Address.Addr()
	switch {
	case o.Netns != "" && !filepath.IsAbs(o.Netns):
		return fmt.Errorf("the namespace path %q is not absolute", o.Netns)
	case !addr.Is4() || !addr.IsGlobalUnicast() || addr == GatewayAddr:
		return fmt.Errorf("%s is not an IPv4 address that a sandbox can have", addr)
	case len(o.Interface) >= unix.IFNAMSIZ || strings.ContainsAny(o.Interface, "/:% \t\r\n\x00") ||
		slices.Contains([]string{".", "..", "lo", "all", "default"}, o.Interface):
		return fmt.Errorf("%q cannot name an interface", o.Interface)
	case o.Tap && (o.Netns != "" || addr != SandboxAddr || o.Interface != SandboxDevice):
		return errors.New("a tap comes with its own namespace and address")
	}
	return nil
}

// openNetns looks before it opens, since opening a device or a pipe has effects of its own.
func openNetns(path string) (int, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return -1, fmt.Errorf("%s: %w", path, err)
	}
	if stat.Type != unix.NSFS_MAGIC {
		return -1, fmt.Errorf("%s is %w", path, errNotNetns)
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("%s: %w", path, err)
	}
	if kind, err := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("%s is %w", path, errNotNetns)
	}
	return fd, nil
}

// borrow opens a namespace that is fit to become a sandbox.
func borrow(path string) (int, error) {
	fd, err := openNetns(path)
	if err != nil {
		return -1, fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	if err = checkNotOwn(fd); err == nil {
		err = InNamespace(fd, func() error { return checkAlone("") })
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("%w: %s: %w", ErrUnfit, path, err)
	}
	return fd, nil
}

func checkNotOwn(fd int) error {
	var theirs, ours unix.Stat_t
	if err := errors.Join(unix.Fstat(fd, &theirs), unix.Stat("/proc/thread-self/ns/net", &ours)); err != nil {
		return os.NewSyscallError("stat", err)
	}
	if theirs.Dev == ours.Dev && theirs.Ino == ours.Ino {
		return errors.New("it is the node's own network namespace")
	}
	return nil
}

// CheckAlone reports an error unless the named device is the one way out of the namespace at path.
func CheckAlone(path, device string) error {
	fd, err := openNetns(path)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return InNamespace(fd, func() error {
		if _, err := netlink.LinkByName(device); err != nil {
			return fmt.Errorf("it has no %s: %w", device, err)
		}
		return checkAlone(device)
	})
}

// checkAlone counts a device that is down too, since root inside could bring it up.
func checkAlone(own string) error {
	devices, err := netlink.LinkList()
	if err != nil {
		return fmt.Errorf("list the devices: %w", err)
	}
	// The kernel puts these in every namespace once their modules are loaded. They only wrap
	// packets for another device of the same namespace.
	everywhere := []string{"lo", "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"}
	for _, device := range devices {
		a := device.Attrs()
		if a.Name != own && (a.NetNsID >= 0 || !slices.Contains(everywhere, a.Name)) {
			return fmt.Errorf("it has another network, on %q", a.Name)
		}
	}
	return nil
}

// checkPeer runs in a gateway's namespace. A path such as /proc/PID/ns/net comes to name another
// namespace when its process ends, so the link itself is asked where it leads.
func checkPeer(sandbox int) error {
	device, err := netlink.LinkByName(GatewayDevice)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return ErrGone
	}
	if err != nil {
		return err
	}
	id, err := netlink.GetNetNsIdByFd(sandbox)
	if err == nil && (id < 0 || id != device.Attrs().NetNsID) {
		return fmt.Errorf("%w: its path now names another namespace", ErrGone)
	}
	return err
}

// disconnect runs in a gateway's namespace, and deletes both ends of the link.
func disconnect() error {
	err := netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: GatewayDevice}})
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// introduce runs in the gateway's namespace, and gives each end of the link the other's hardware
// address for good. Learned ones share one table across the machine, which by default overflows
// at 1,024: about 500 busy sandboxes.
func (o Options) introduce(sandbox int) error {
	near, err := netlink.LinkByName(GatewayDevice)
	if err != nil {
		return err
	}
	var far netlink.Link
	err = visit(sandbox, func() (err error) {
		if far, err = netlink.LinkByName(o.Interface); err != nil {
			return err
		}
		return addNeighbour(far, GatewayAddr, near)
	})
	if err != nil {
		return err
	}
	return addNeighbour(near, o.Address.Addr(), far)
}

func addNeighbour(device netlink.Link, addr netip.Addr, peer netlink.Link) error {
	err := netlink.NeighSet(&netlink.Neigh{
		LinkIndex: device.Attrs().Index, State: netlink.NUD_PERMANENT,
		IP: addr.AsSlice(), HardwareAddr: peer.Attrs().HardwareAddr,
	})
	if err != nil {
		return fmt.Errorf("add the neighbour %s: %w", addr, err)
	}
	return nil
}
