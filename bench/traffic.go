package main

import (
	"cmp"
	"fmt"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/internal/link"
)

const (
	fewRules  = 10
	manyRules = 99_990 // The limit is 100,000, and a side adds a few of its own.
)

// A traffic is a load that Postern and some peers each carry from a sandbox to an origin.
type traffic struct {
	about string
	load  load
	to    func(*site) *lab.Host
	port  uint16
	peers []string
	rules int
}

func trafficRows() []row {
	source, sink := func(s *site) *lab.Host { return s.source }, func(s *site) *lab.Host { return s.sink }
	echo, web := func(s *site) *lab.Host { return s.echo }, func(s *site) *lab.Host { return s.web }
	readOnly, readOnly2 := func(s *site) *lab.Host { return s.inspected }, func(s *site) *lab.Host { return s.inspected2 }
	relays, squid := []string{"kernel", "squid", "haproxy"}, []string{"squid"}
	splicers, bumpers := []string{"kernel", "squid", "haproxy", "haproxy-splice"}, []string{"kernel", "squid"}
	var (
		bulk      = traffic{about: "Download, name checked", load: load{Kind: download}, to: source, peers: splicers}
		bulkUp    = traffic{about: "Upload, name checked", load: load{Kind: upload}, to: sink, peers: splicers}
		conns     = traffic{about: "New connections, name checked", load: load{Kind: connect}, to: echo, peers: relays}
		messages  = traffic{about: "64-byte round trips", load: load{Kind: roundTrip, Size: 64}, to: echo, peers: relays}
		plain     = traffic{about: "Plain HTTP requests", load: load{Kind: request}, to: web, port: 80, peers: relays}
		inspected = traffic{about: "Inspected HTTP/1.1 requests", load: load{Kind: request, TLS: true}, to: readOnly, peers: bumpers}
		h2        = traffic{about: "Inspected HTTP/2 requests", load: load{Kind: request2}, to: readOnly2, peers: []string{"kernel"}}
		fresh     = traffic{about: "New inspected connections", load: load{Kind: newRequest, TLS: true}, to: readOnly, peers: bumpers}
		udp       = traffic{about: "UDP round trips", load: load{Kind: datagram}, to: echo, port: echoPort, peers: []string{"kernel"}}
		names     = traffic{about: "Cached DNS answers", load: load{Kind: lookup}, to: web, peers: []string{"dnsmasq"}}
		tunnel    = traffic{about: "Download through CONNECT", load: load{Kind: download, Proxy: proxyAddress}, to: source, peers: squid}
		tunnels   = traffic{about: "New connections through CONNECT", load: load{Kind: connect, Proxy: proxyAddress}, to: echo, peers: squid}
	)
	const small, large = 1 << 10, 1 << 20
	return []row{
		bulk.row("bulk", 1).headline(map[string]float64{"kernel": 0.8, "squid": 2.5, "haproxy": 2.5}),
		bulk.row("bulk-256", 256), bulkUp.row("bulk-up", 1),
		conns.row("connect", 32).headline(map[string]float64{"squid": 2, "haproxy": 1}),
		conns.row("connect-1", 1), conns.row("connect-256", 256), conns.crowded().row("connect-100k", 32),
		messages.row("echo-1", 1), messages.row("echo-256", 256),
		tunnel.row("proxy-bulk", 1), tunnel.row("proxy-bulk-256", 256),
		tunnels.row("proxy-connect-1", 1), tunnels.row("proxy-connect-256", 256),
		plain.sized(small).row("http-1", 1), plain.sized(small).row("http-256", 256),
		plain.sized(large).row("http-large", 1), plain.sized(large).row("http-large-256", 256),
		inspected.sized(small).row("inspect", 32).headline(map[string]float64{"squid": 2}),
		inspected.sized(small).row("inspect-1", 1), inspected.sized(small).row("inspect-256", 256),
		inspected.sized(large).row("inspect-large", 1), inspected.sized(large).row("inspect-large-256", 256),
		inspected.sized(small).crowded().row("inspect-100k", 32),
		fresh.sized(small).row("inspect-new", 32).headline(map[string]float64{"squid": 5}),
		h2.sized(small).row("inspect-h2-1", 1), h2.sized(small).row("inspect-h2-256", 256), h2.sized(large).row("inspect-h2-large", 1),
		udp.sized(64).row("udp-1", 1), udp.sized(64).row("udp-256", 256), udp.sized(1400).row("udp-large", 32),
		names.row("dns", 32).headline(map[string]float64{"dnsmasq": 1}),
		names.row("dns-1", 1), names.row("dns-256", 256), names.crowded().row("dns-100k", 32),
		publishedRow("publish-bulk", "Download from a published port", load{Kind: download, Workers: 1}),
		publishedRow("publish-connect", "New connections to a published port, 32 at once", load{Kind: connect, Workers: 32}),
	}
}

// headline makes a row one of those that run by default and are in the chart.
func (r row) headline(targets map[string]float64) row {
	r.quick, r.targets = true, targets
	return r
}

func (t traffic) sized(size int) traffic {
	text := fmt.Sprint(size, " bytes")
	if size >= 1<<20 {
		text = fmt.Sprint(size>>20, " MiB")
	} else if size%1024 == 0 {
		text = fmt.Sprint(size>>10, " KiB")
	}
	t.load.Size, t.about = size, t.about+", "+text
	return t
}

func (t traffic) crowded() traffic {
	t.rules, t.about = manyRules, t.about+", 100,000 rules"
	return t
}

func (t traffic) row(name string, workers int) row {
	t.load.Workers = workers
	if workers > 1 {
		t.about += fmt.Sprintf(", %d at once", workers)
	}
	return row{name: name, about: t.about, unit: t.load.unit(), setup: func(b *bench) (contenders []contender) {
		site := newSite(b, cmp.Or(t.rules, fewRules))
		l := t.load.aimedAt(t.to(site), cmp.Or(t.port, 443))
		for _, name := range append([]string{"postern"}, t.peers...) {
			if b.wants(name) {
				side := startSide(b, name, site)
				contenders = append(contenders, l.contender(b, name, side, side.sandbox))
			}
		}
		return contenders
	}}
}

func (l load) aimedAt(h *lab.Host, port uint16) load {
	l.Name, l.Address = h.Name, h.AddrPort(port)
	if l.Kind == lookup {
		l.Address = dnsAddress
	}
	return l
}

// publishedRow measures the way in, beside a node that routes to its sandbox.
func publishedRow(name, about string, l load) row {
	return row{name: name, about: about, unit: l.unit(), setup: func(b *bench) []contender {
		site := newSite(b, fewRules)
		postern, kernel := startPostern(b, site, "--publish", "8000"), startForwarding(b, site)
		serve := lab.Echo
		if l.Kind == download {
			serve = pour
		}
		go serveRaw(postern.sandbox.Listen(b, ":8000"), serve)
		go serveRaw(kernel.sandbox.Listen(b, ":8000"), serve)
		published, routed := l.aimedAt(site.echo, 0), l.aimedAt(site.echo, 0)
		published.Address, routed.Address = "127.0.0.1:8000", link.SandboxAddr.String()+":8000"
		return []contender{published.contender(b, "postern", postern, postern.node), routed.contender(b, "kernel", kernel, kernel.node)}
	}}
}

func (l load) bulky() bool { return l.Kind == download || l.Kind == upload || l.Size >= 1<<20 }

func (l load) unit() string {
	switch {
	case l.bulky():
		return "MB/s"
	case l.Kind == connect || l.Kind == newRequest:
		return "conn/s"
	default:
		return "req/s"
	}
}

// contender measures the rate at which a side carries the load from a namespace, once it is warm.
func (l load) contender(b *bench, name string, s side, from *lab.Namespace) contender {
	l.runIn(b, from)
	l.Duration, l.Carrier = b.duration, s.pid
	return contender{name, func() sample {
		done := l.runIn(b, from)
		if done.Steps+done.Bytes == 0 {
			b.Fatalf("%s got nothing done in %v: raise -time", name, b.duration)
		}
		work := float64(done.Steps)
		if l.bulky() {
			work = float64(done.Bytes) / 1e6
		}
		return sample{value: work / done.Elapsed.Seconds(), cpu: float64(done.CPU.Microseconds()) / work}
	}}
}
