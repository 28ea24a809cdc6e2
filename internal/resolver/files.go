package resolver

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/policy"
)

const dnsPort = 53

// watched is a file's parsed content, read again whenever the file has changed.
type watched[T any] struct {
	path  string
	parse func(text string) T

	mu    sync.Mutex
	read  os.FileInfo
	value T
}

// get takes a file that is missing as empty, as libc does.
func (w *watched[T]) get() T {
	info, err := os.Stat(w.path)
	if err != nil {
		return w.parse("")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.read != nil && os.SameFile(w.read, info) && w.read.Size() == info.Size() && w.read.ModTime().Equal(info.ModTime()) {
		return w.value
	}
	data, err := os.ReadFile(w.path)
	if err == nil || w.read == nil {
		w.value = w.parse(strings.NewReplacer("\ufeff", "", "\r", "\n").Replace(string(data)))
	}
	if err == nil {
		w.read = info
	}
	return w.value
}

type resolvConf struct {
	servers []netip.AddrPort // never empty
	search  []policy.Name
}

func parseResolvConf(text string) (conf resolvConf) {
	parsed, err := dns.ClientConfigFromReader(strings.NewReader(text))
	if err != nil {
		parsed = new(dns.ClientConfig)
	}
	for _, text := range parsed.Servers {
		if server, err := parseServer(text); err == nil {
			conf.servers = append(conf.servers, server)
		}
	}
	if len(conf.servers) == 0 { // resolv.conf(5): the default is the local machine
		conf.servers = []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), dnsPort)}
	}
	conf.search = validNames(parsed.Search)
	return conf
}

func parseServer(text string) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(addr, dnsPort), nil
	}
	server, err := netip.ParseAddrPort(text)
	if err != nil || server.Port() == 0 {
		return server, fmt.Errorf("upstream_dns: %q is not an address, or an address and a port", text)
	}
	return server, nil
}

// hostsFile holds IPv4 addresses alone, since sandboxes have no others.
type hostsFile map[policy.Name][]netip.Addr

func parseHosts(text string) hostsFile {
	hosts := hostsFile{}
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		addr, _ := netip.ParseAddr(fields[0])
		if addr = addr.Unmap(); !addr.Is4() {
			continue
		}
		for _, name := range validNames(fields[1:]) {
			if !slices.Contains(hosts[name], addr) {
				hosts[name] = append(hosts[name], addr)
			}
		}
	}
	return hosts
}

func validNames(texts []string) (names []policy.Name) {
	for _, text := range texts {
		if name, err := policy.ParseName(text); err == nil {
			names = append(names, name)
		}
	}
	return names
}
