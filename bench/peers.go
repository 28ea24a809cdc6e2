package main

import (
	"embed"
	"maps"
	"runtime"
	"strings"
	"text/template"

	"github.com/postern-sh/postern/internal/lab"
)

//go:embed peers
var peerConfigs embed.FS

// peerConfig fills in one of the files in peers/, and returns its path.
func peerConfig(b *bench, file string, s *site, more map[string]any) string {
	data := map[string]any{
		"Names": s.names, "NamesFile": lab.File(b, "names", strings.Join(s.names, "\n")+"\n"),
		"Hosts": s.allowed(), "Inspected": s.inspected.Name, "DNS": lab.DNSAddr, "Cores": runtime.NumCPU(),
	}
	maps.Copy(data, more)
	config, err := template.ParseFS(peerConfigs, "peers/"+file)
	lab.Must(b, err)
	var text strings.Builder
	lab.Must(b, config.Execute(&text, data))
	return lab.File(b, file, text.String())
}

// startPeer runs a proxy to which the sandbox's traffic is steered as Postern's is: by TPROXY, with
// no connection tracking. It must listen on 8080 for HTTP and on 8443 for TLS.
func startPeer(b *bench, argv ...string) (side, *lab.Process) {
	lab.Need(b, argv[0])
	s := linkedSide(b)
	shell(b, s.node, `ip rule add iif inner lookup 100; ip route add local default dev lo table 100
		nft 'table ip steer { chain in { type filter hook prerouting priority mangle
			iifname inner tcp dport 80 tproxy to :8080
			iifname inner tcp dport 443 tproxy to :8443; }; }'`)
	p := lab.Root.In(s.node).Start(b, argv...)
	s.pid = p.Pid
	return s, p
}

func startSquid(b *bench, s *site) side {
	dir := lab.TempDir(b)
	lab.Root.Run(b, "sh", "-ec", `cd "$0"; mkdir -p -m 777 /run/squid
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=squid -keyout key.pem -out ca.pem
		/usr/lib/squid/security_file_certgen -c -s certificates -M 16MB; chmod -R a+rwX .`, dir).OK(b)
	config := peerConfig(b, "squid.conf", s, map[string]any{"Dir": dir, "OriginCA": lab.CA.File})
	side, p := startPeer(b, "squid", "--foreground", "-d1", "-n", lab.Unique("bench"), "-f", config)
	p.Until("Squid's workers to listen", func() bool {
		return strings.Count(p.Stderr(), "Accepting TPROXY intercepted SSL") == runtime.NumCPU()
	})
	return side
}

func startHAProxy(b *bench, s *site, splice bool) side {
	side, p := startPeer(b, "haproxy", "-db", "-f", peerConfig(b, "haproxy.cfg", s, map[string]any{"Splice": splice}))
	p.WaitForPort(side.node, "127.0.0.1:8443")
	return side
}

func startDnsmasq(b *bench, s *site) side {
	side, p := startPeer(b, "dnsmasq", "--keep-in-foreground", "--conf-file="+peerConfig(b, "dnsmasq.conf", s, nil))
	p.WaitFor("started")
	return side
}
