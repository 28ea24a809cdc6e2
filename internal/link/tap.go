package link

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// TapDevice is what a guest's monitor opens, by name, in the sandbox's namespace.
	TapDevice = "tap0"
	// TapMTU is what a guest assumes when nobody tells it. Segmentation offload still moves TCP in
	// large pieces.
	TapMTU = 1500

	bridgeDevice = "bridge0"
)

// AddTap turns a link that Connect made, with its defaults, into one for a guest. It runs in
// the gateway's namespace. The sandbox's namespace gives up its address and bridges the link to a
// tap, so the monitor that runs there has no network of its own and never sees the gateway's.
func (v Veth) AddTap() error {
	gateway, err := netlink.LinkByName(GatewayDevice)
	if err == nil {
		err = netlink.LinkSetMTU(gateway, TapMTU)
	}
	if err == nil {
		err = visit(v.Namespace, v.bridgeToTap)
	}
	if err != nil {
		return fmt.Errorf("add the tap: %w", err)
	}
	return nil
}

func (v Veth) bridgeToTap() error {
	if err := createTap(); err != nil {
		return err
	}
	h, err := openNetlink()
	if err != nil {
		return err
	}
	defer h.Close()
	snooping := false
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeDevice, TxQLen: -1}, MulticastSnooping: &snooping}
	if err := h.LinkAdd(bridge); err != nil {
		return fmt.Errorf("create a bridge: %w", err)
	}
	for _, name := range []string{bridgeDevice, SandboxDevice, TapDevice} {
		if err := v.joinBridge(h, name, bridge); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return settle(h, bridgeDevice)
}

// joinBridge brings a device up with no address, as the bridge or as one of its ports.
func (v Veth) joinBridge(h *netlink.Handle, name string, bridge netlink.Link) error {
	device, err := h.LinkByName(name)
	if err != nil {
		return err
	}
	if err := v.raise(h, device); err != nil {
		return err
	}
	addrs, err := h.AddrList(device, netlink.FAMILY_V4)
	for _, addr := range addrs {
		err = errors.Join(err, h.AddrDel(device, &addr))
	}
	if err != nil || name == bridgeDevice {
		return err
	}
	return errors.Join(h.LinkSetMTU(device, TapMTU), h.LinkSetMaster(device, bridge))
}

// createTap makes this user the owner, whose monitor then needs no capability. Kernels differ on
// who may open a tap that has none.
func createTap() error {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	request, err := unix.NewIfreq(TapDevice)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return fmt.Errorf("create %s: %w", TapDevice, err)
	}
	return errors.Join(unix.IoctlSetInt(fd, unix.TUNSETOWNER, unix.Geteuid()), unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}
