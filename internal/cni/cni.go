// Package cni is Postern as a CNI plugin: it asks the node to link a pod's network namespace, and
// keeps no state of its own. A sandbox's labels say which attachment it serves.
package cni

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/link"
)

const (
	networkLabel   = "cni.network"
	containerLabel = "cni.container"
	interfaceLabel = "cni.interface"

	// timeout is inside the two minutes that the kubelet gives a pod's set-up.
	timeout = time.Minute
	// errNotAvailable is the specification's answer to STATUS from a plugin that cannot serve ADD.
	errNotAvailable = 50
)

// A call is one run of the plugin.
type call struct {
	*skel.CmdArgs
	config
	node *client.Client
}

// Main serves the request in the process's environment and stdin, answers on stdout, and reports
// whether it succeeded.
func Main(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	verb := func(f func(*call, context.Context) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			c, err := newCall(args)
			if err != nil {
				return err
			}
			defer c.node.Close()
			return withCode(f(c, ctx))
		}
	}
	err := skel.PluginMainFuncsWithError(skel.CNIFuncs{
		Add: verb((*call).add), Del: verb((*call).del), Check: verb((*call).check),
		GC: verb((*call).gc), Status: verb((*call).status),
	}, version.VersionsStartingFrom("0.3.0"), "Postern's CNI plugin")
	if err != nil {
		_ = err.Print() // the exit status still tells
	}
	return err == nil
}

func withCode(err error) error {
	if errors.As(err, new(*client.UnreachableError)) {
		return types.NewError(types.ErrTryAgainLater, err.Error(), "")
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		code := types.ErrInternal
		if refusal.Code == client.CodeUnavailable { // the node is stopping, or its cluster has lost etcd
			code = types.ErrTryAgainLater
		}
		return types.NewError(code, refusal.Message, refusal.Hint)
	}
	return err
}

func (c *call) add(ctx context.Context) error {
	request, err := c.request()
	if err != nil {
		return err
	}
	if request.Address, err = c.allocate(ctx); err != nil {
		return err
	}
	// The runtime calls DEL after a failed ADD, which gives the address back.
	sandbox, err := c.node.Create(ctx, request)
	if err != nil {
		return err
	}
	address, err := types.ParseCIDR(sandbox.Address)
	if err != nil {
		return err
	}
	gateway := net.IP(link.GatewayAddr.AsSlice())
	return types.PrintResult(&current.Result{
		CNIVersion: current.ImplementedSpecVersion,
		Interfaces: []*current.Interface{{Name: c.IfName, Sandbox: c.Netns, Mtu: sandbox.MTU}},
		IPs:        []*current.IPConfig{{Interface: current.Int(0), Address: *address, Gateway: gateway}},
		Routes:     []*types.Route{{Dst: net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}, GW: gateway}},
		DNS:        types.DNS{Nameservers: []string{sandbox.DNS}},
	}, c.CNIVersion)
}

// allocate returns the pod's address, or "" for the usual one if the network has no IPAM plugin.
func (c *call) allocate(ctx context.Context) (string, error) {
	if c.IPAM.Type == "" {
		return "", nil
	}
	answer, err := invoke.DelegateAdd(ctx, c.IPAM.Type, c.StdinData, nil)
	if err != nil {
		return "", err
	}
	result, err := current.NewResultFromResult(answer)
	if err != nil {
		return "", err
	}
	for _, ip := range result.IPs {
		if p, err := netip.ParsePrefix(ip.Address.String()); err == nil && p.Addr().Is4() {
			return p.String(), nil
		}
	}
	return "", invalidConfig("%s gave no IPv4 address, and sandboxes have IPv4 only", c.IPAM.Type)
}

func (c *call) del(ctx context.Context) error {
	return errors.Join(c.remove(ctx, c.isAttachment), c.delegate(ctx, invoke.DelegateDel))
}

func (c *call) gc(ctx context.Context) error {
	stale := func(a types.GCAttachment) bool { return !slices.Contains(c.ValidAttachments, a) }
	return errors.Join(c.remove(ctx, stale), c.delegate(ctx, invoke.DelegateGC))
}

func (c *call) check(ctx context.Context) error {
	found, err := c.sandboxes(ctx, c.isAttachment)
	switch {
	case err != nil:
		return err
	case len(found) == 0:
		return types.NewError(types.ErrUnknownContainer, "the node has no sandbox for this container", "")
	case found[0].State == client.StateDetached || found[0].Namespace != c.Netns:
		return fmt.Errorf("the sandbox %s is not linked to %s", found[0].Name, c.Netns)
	}
	if err := link.CheckAlone(c.Netns, c.IfName); err != nil {
		return fmt.Errorf("%s: %w", c.Netns, err)
	}
	return c.delegate(ctx, invoke.DelegateCheck)
}

func (c *call) status(ctx context.Context) error {
	if err := c.validate(); err != nil {
		return err
	}
	if _, err := c.node.Node(ctx); err != nil {
		return types.NewError(errNotAvailable, err.Error(), "")
	}
	return c.delegate(ctx, invoke.DelegateStatus)
}

func (c *call) delegate(ctx context.Context, verb func(context.Context, string, []byte, invoke.Exec) error) error {
	if c.IPAM.Type == "" {
		return nil
	}
	return verb(ctx, c.IPAM.Type, c.StdinData, nil)
}

func (c *call) isAttachment(a types.GCAttachment) bool {
	return a == types.GCAttachment{ContainerID: c.ContainerID, IfName: c.IfName}
}

// sandboxes lists the chosen attachments of this network, leaving out a cluster's other nodes.
func (c *call) sandboxes(ctx context.Context, chosen func(types.GCAttachment) bool) ([]client.Sandbox, error) {
	node, err := c.node.Node(ctx)
	if err != nil {
		return nil, err
	}
	all, err := c.node.Sandboxes(ctx, client.Filter{Node: node.Name})
	return slices.DeleteFunc(all, func(s client.Sandbox) bool {
		attachment := types.GCAttachment{ContainerID: s.Labels[containerLabel], IfName: s.Labels[interfaceLabel]}
		return s.Labels[networkLabel] != c.Name || !chosen(attachment)
	}), err
}

func (c *call) remove(ctx context.Context, chosen func(types.GCAttachment) bool) error {
	found, err := c.sandboxes(ctx, chosen)
	for _, s := range found {
		_, _ = c.node.Drain(ctx, s.Name, client.ContainerDrain) // Remove meets the same errors
		if failed := c.node.Remove(ctx, s.Name); !client.IsCode(failed, client.CodeNotFound) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
