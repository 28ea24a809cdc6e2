package main

import (
	"crypto/tls"
	"fmt"

	"github.com/postern-sh/postern/internal/lab"
)

func memoryRows() []row {
	return []row{
		{name: "idle", about: "Memory for each of 4,000 idle connections", unit: "KiB",
			setup: afresh(idleCost, "postern", "squid", "haproxy")},
		{name: "inspect-idle", about: "Memory for each of 1,000 idle inspected connections", unit: "KiB",
			setup: afresh(idleInspectedCost, "postern", "squid")},
		{name: "inspect-memory", about: "Peak memory during a 2 GiB inspected download", unit: "MiB",
			setup: afresh(downloadPeak, "postern")},
	}
}

// afresh gives each measurement a new side, since a process keeps the memory that it has used.
func afresh(measure func(*bench, *site, side) sample, names ...string) func(*bench) []contender {
	return func(b *bench) (contenders []contender) {
		site := newSite(b, fewRules)
		for _, name := range names {
			contenders = append(contenders, contender{name, func() (s sample) {
				if !lab.Do(name, func(t lab.T) { b := &bench{t, b.options}; s = measure(b, site, startSide(b, name, site)) }) {
					b.Fatalf("%s failed", name)
				}
				return s
			}})
		}
		return contenders
	}
}

func idleCost(b *bench, site *site, s side) sample {
	const count = 4000
	resident := func(pid int) int { return lab.Status(pid, "VmRSS") }
	memory, descriptors := s.sum(resident), s.sum(lab.Descriptors)
	hello := clientHello(site.echo.Name)
	for range count {
		lab.Must(b, greet(s.sandbox.Connect(b, "tcp", site.echo.AddrPort(443)), hello))
	}
	return sample{value: float64(s.sum(resident)-memory) / count,
		note: fmt.Sprintf("%.1f descriptors", float64(s.sum(lab.Descriptors)-descriptors)/count)}
}

func idleInspectedCost(b *bench, site *site, s side) sample {
	const count = 1000
	open := func() {
		conn := tls.Client(s.sandbox.Connect(b, "tcp", site.inspected.AddrPort(443)), &tls.Config{InsecureSkipVerify: true, ServerName: site.inspected.Name})
		_, _ = fmt.Fprintf(conn, "HEAD /0 HTTP/1.1\r\nHost: %s\r\n\r\n", site.inspected.Name)
		_, err := conn.Read(make([]byte, 1024))
		lab.Must(b, err)
	}
	resident := func(pid int) int { return lab.Status(pid, "VmRSS") }
	open() // which loads the roots and issues the certificate
	memory := s.sum(resident)
	for range count {
		open()
	}
	return sample{value: float64(s.sum(resident)-memory) / count}
}

func downloadPeak(b *bench, site *site, s side) sample {
	load{Kind: request, TLS: true, Size: 2 << 30, Workers: 1}.aimedAt(site.inspected, 443).runIn(b, s.sandbox)
	return sample{value: float64(lab.Status(s.pid, "VmHWM")) / 1024}
}
