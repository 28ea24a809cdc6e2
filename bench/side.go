package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/internal/link"
)

// tuning applies to every namespace. With it a result depends neither on the machine's choice of
// congestion control, nor on the closed connections of the round before.
var tuning = []string{
	"net.ipv4.tcp_congestion_control=reno",
	"net.ipv4.tcp_max_tw_buckets=0",
	"net.ipv4.ip_local_port_range=10000 65000",
}

// The addresses at which a sandbox finds its explicit proxy and its resolver, on every side.
var (
	proxyAddress = fmt.Sprintf("%s:%d", link.GatewayAddr, link.ProxyPort)
	dnsAddress   = fmt.Sprintf("%s:%d", link.GatewayAddr, link.DNSPort)
)

// A side is one contender's sandbox, the node that it is behind, and the process between them.
type side struct {
	sandbox, node *lab.Namespace
	pid           int // 0 for the kernel
}

func startSide(b *bench, name string, s *site) side {
	start := map[string]func(*bench, *site) side{
		"postern": func(b *bench, s *site) side { return startPostern(b, s) },
		"kernel":  startForwarding, "squid": startSquid, "dnsmasq": startDnsmasq,
		"haproxy":        func(b *bench, s *site) side { return startHAProxy(b, s, false) },
		"haproxy-splice": func(b *bench, s *site) side { return startHAProxy(b, s, true) },
	}
	side := start[name](b, s)
	if name != "kernel" && name != "dnsmasq" {
		side.checkPolicy(b, s)
	}
	return side
}

// checkPolicy shows that the side does the work for which it is measured: it tells names apart.
func (s side) checkPolicy(b *bench, site *site) {
	reaches := func(h *lab.Host) bool {
		conn := s.sandbox.Connect(b, "tcp", h.AddrPort(443))
		defer conn.Close()
		return greet(conn, clientHello(h.Name)) == nil
	}
	if allowed, unlisted := reaches(site.echo), reaches(site.unlisted); !allowed || unlisted {
		b.Fatalf("reaches an allowed name: %v; an unlisted one: %v", allowed, unlisted)
	}
}

func tunedNode(b *bench) *lab.Namespace {
	node := lab.NewNode(b)
	lab.Must(b, node.Sysctl(tuning...))
	return node
}

// postern is the command line's start. The binary is the one that outlasts the lab, so that a
// profile can be read afterwards.
func (b *bench) postern(args ...string) []string {
	return slices.Concat(strings.Fields(b.wrap), []string{filepath.Join(lab.Repo, ".tools", "lab", "postern")}, args)
}

func policyText(names []string) string { return "allow:\n  - " + strings.Join(names, "\n  - ") + "\n" }

func policyFile(b *bench, names []string) string {
	return lab.File(b, "policy.yaml", policyText(names))
}

func startPostern(b *bench, s *site, flags ...string) side {
	node := tunedNode(b)
	argv := b.postern("run", "--policy", policyFile(b, s.names),
		"--read-only", s.inspected.Name+","+s.inspected2.Name, "--allow", s.echo.NamePort(echoPort)+"/udp")
	sandbox := lab.Root.In(node).SandboxBy(b, slices.Concat(argv, flags, []string{"--"})...)
	b.Cleanup(func() { sandbox.Close() })
	lab.Must(b, sandbox.Sysctl(tuning...))
	_, err := sandbox.Resolver().LookupHost(context.Background(), s.echo.Name) // UDP is judged by this.
	lab.Must(b, err)
	return side{sandbox.Namespace, node, sandbox.Postern.Pid}
}

// linkedSide is a sandbox behind a node, on a link with the settings of Postern's own.
func linkedSide(b *bench) side {
	lab.Need(b, "ip", "nft")
	s := side{sandbox: lab.NewNamespace(b), node: tunedNode(b)}
	lab.Must(b, s.sandbox.Sysctl(tuning...))
	shell(b, s.node, `ip link add inner mtu %d type veth peer name eth0 mtu %[1]d netns %s
		ip address add %s/%d dev inner; ip link set inner up`, link.MTU, s.sandbox.Path(), link.GatewayAddr, link.PrefixBits)
	shell(b, s.sandbox, `ip address add %s/%d dev eth0; ip link set eth0 up; ip link show eth0
		ip route add default via %s`, link.SandboxAddr, link.PrefixBits, link.GatewayAddr)
	shell(b, s.node, "ip link show inner")
	return s
}

// startForwarding is the fastest that a sandbox can be connected: routed, with no NAT or filter.
func startForwarding(b *bench, _ *site) side {
	s := linkedSide(b)
	lab.Must(b, s.node.Sysctl("net.ipv4.ip_forward=1"))
	shell(b, lab.Internet, "ip route replace %s via %s", link.SandboxAddr, s.node.Addr)
	return s
}

func shell(b *bench, ns *lab.Namespace, format string, args ...any) {
	lab.Root.In(ns).Run(b, "sh", "-ec", fmt.Sprintf(format, args...)).OK(b)
}

// family lists a process and its descendants.
func family(pid int) []int {
	pids := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(field)
			pids = append(pids, family(child)...)
		}
	}
	return pids
}

// sum adds up a figure over the side's processes.
func (s side) sum(of func(pid int) int) (total int) {
	if s.pid != 0 {
		for _, pid := range family(s.pid) {
			total += of(pid)
		}
	}
	return total
}

// cpu returns the processor time that the side's processes have used.
func (s side) cpu() time.Duration {
	return time.Duration(s.sum(func(pid int) int { return int(lab.CPU(pid)) }))
}
