package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/store/etcd"
)

const (
	leaseTTL = 10 * time.Second
	// beatEvery lets two heartbeats fail before the lease does. After a failure it is retryEvery.
	beatEvery  = 3 * time.Second
	retryEvery = 500 * time.Millisecond
	// resolveEvery is how often the names of etcd's members are looked up again.
	resolveEvery = time.Minute
	briefly      = time.Second
)

// presence is what keeps this node on the roster. One goroutine at a time uses it.
type presence struct {
	settings settings
	instance string
	lease    etcd.Lease // 0 if there is none

	hosts    map[string][]netip.Addr
	resolved time.Time
	failure  string // the last one logged
}

func (c *Cluster) keepBeating(ctx context.Context) {
	for {
		every := beatEvery
		if !c.online.Load() {
			every = retryEvery
		}
		if !pause(ctx, every) {
			return
		}
		c.beat(ctx)
	}
}

// beat renews the lease, and makes up for a watch that has stalled and for names not yet stored.
func (c *Cluster) beat(ctx context.Context) {
	err := c.shared.catchUp(ctx)
	if err == nil {
		err = c.attend(ctx)
	}
	if err == nil {
		err = c.settleNames(ctx)
	}
	wasOnline, p := c.online.Swap(err == nil), &c.presence
	switch {
	case err == nil && !wasOnline:
		c.log.Info("etcd is back")
		p.failure = ""
	case err != nil && ctx.Err() == nil && err.Error() != p.failure:
		c.log.Error("going on with the last records that this node saw", "cause", err)
		p.failure = err.Error()
	}
}

// attend renews the lease, or registers if that is lost or the node's record is not as it should be.
func (c *Cluster) attend(ctx context.Context) error {
	self, err := c.describe(ctx)
	if err != nil {
		return err
	}
	record, _ := json.Marshal(self) // strings and addresses
	if c.presence.lease != 0 && bytes.Equal(record, c.nodes.current.Load().entries[knownPrefix+c.name].Value) {
		if held, err := c.etcd.Renew(ctx, c.presence.lease); held || err != nil {
			return err
		}
	}
	if err := c.register(ctx, record); err != nil {
		return err
	}
	c.names.unsettled.Store(true) // the node may have been removed, and its names with it
	return c.nodes.sync(ctx)
}

// register takes the node's name, unless another node that is alive has it.
func (c *Cluster) register(ctx context.Context, record []byte) error {
	knownKey, aliveKey := knownPrefix+c.name, alivePrefix+c.name
	known, err := c.etcd.Get(ctx, knownKey)
	if err != nil {
		return err
	}
	txn := store.Txn{If: map[string]int64{knownKey: known.Revision}, Put: map[string][]byte{knownKey: record}}
	var before member
	if json.Unmarshal(known.Value, &before) == nil && before.Instance != c.presence.instance {
		alive, err := c.etcd.Get(ctx, aliveKey)
		if err != nil {
			return err
		}
		if alive.Revision != 0 {
			return &client.Error{Code: client.CodeConflict, Message: "the node at " + before.Address + " is named " + c.name + " already", Hint: "give this one another --name"}
		}
	}
	lease, err := c.etcd.Hold(ctx, aliveKey, leaseTTL, txn)
	if err == nil {
		c.presence.lease = lease
	}
	return err
}

// leave lets the others know at once, if etcd is there to be told.
func (c *Cluster) leave() {
	if c.presence.lease != 0 {
		ctx, cancel := context.WithTimeout(context.Background(), briefly)
		defer cancel()
		_ = c.etcd.Release(ctx, c.presence.lease) // else it runs out
	}
}

// describe returns the node's record as it should be now.
func (c *Cluster) describe(ctx context.Context) (member, error) {
	p := &c.presence
	own, err := interfaceAddrs()
	if err != nil {
		return member{}, err
	}
	p.resolve(ctx)
	self := member{Instance: p.instance, Own: sortedAddrs(slices.Concat(own, p.hosts[p.settings.advertiseHost]))}
	for _, host := range p.etcdHosts() {
		self.Etcd = append(self.Etcd, p.hosts[host]...)
	}
	self.Etcd = sortedAddrs(self.Etcd)
	host := c.listener.Addr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	if host.IsUnspecified() {
		host = addrTowards(self.Etcd, own)
	}
	self.Address = net.JoinHostPort(cmp.Or(p.settings.advertiseHost, host.String()), cmp.Or(p.settings.advertisePort, strconv.Itoa(int(c.port()))))
	return self, nil
}

func (p *presence) etcdHosts() (hosts []string) {
	for _, endpoint := range p.settings.etcd.Endpoints {
		host, _, _ := net.SplitHostPort(endpoint) // it was joined from the two
		hosts = append(hosts, host)
	}
	return hosts
}

// resolve looks up the hosts in the flags. One that fails keeps the addresses that it had.
func (p *presence) resolve(ctx context.Context) {
	if time.Since(p.resolved) < resolveEvery {
		return
	}
	p.resolved = time.Now()
	for _, host := range append(p.etcdHosts(), p.settings.advertiseHost) {
		ctx, cancel := context.WithTimeout(ctx, briefly)
		if addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host); err == nil {
			p.hosts[host] = addrs
		}
		cancel()
	}
}

func interfaceAddrs() (addrs []netip.Addr, err error) {
	networks, err := net.InterfaceAddrs()
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return sortedAddrs(addrs), err
}

// sortedAddrs returns, once each, the addresses that another node's sandbox could aim at.
func sortedAddrs(addrs []netip.Addr) (kept []netip.Addr) {
	for _, addr := range addrs {
		if addr = addr.Unmap(); addr.Is4() && addr.IsGlobalUnicast() {
			kept = append(kept, addr)
		}
	}
	slices.SortFunc(kept, netip.Addr.Compare)
	return slices.Compact(kept)
}

// addrTowards returns the node's address on the way to the first of targets that has a route, or
// else any of its own. Connecting a UDP socket sends nothing.
func addrTowards(targets, own []netip.Addr) netip.Addr {
	for _, target := range targets {
		if conn, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(target, 1))); err == nil {
			defer conn.Close()
			return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
		}
	}
	return cmp.Or(cmp.Or(own...), netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}
