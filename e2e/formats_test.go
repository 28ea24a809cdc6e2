package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/lab"
)

// example copies another platform's example, with lab hosts in place of its own. It takes pairs of old
// and new text.
func example(t *testing.T, file string, pairs ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(lab.Repo, "policy/dialect/testdata", file))
	lab.Must(t, err)
	return lab.File(t, file, strings.NewReplacer(pairs...).Replace(string(text)))
}

func TestOpenDSecPolicyCarriesTraffic(t *testing.T) {
	t.Parallel()
	site, other := lab.NewHost(t).Web(nil).TCP(22, nil).UDP(443, nil), lab.NewHost(t).TCP(22, nil)
	db, mirror := lab.NewPrivateHost(t).TCP(5432, nil), lab.NewPrivateHost(t).TCP(7, nil)
	config := example(t, "opendsec-config.json", "10.30.0.10:443", mirror.AddrPort(7), "198.51.100.53", lab.DNSAddr.String())
	s := lab.Plain.Sandbox(t, "--config", config, "--policy", example(t, "opendsec.json", "example.com", site.Domain, "10.20.0.15", db.Addr.String()))
	wantGreeting(t, s.Client(t), "https://"+site.Name, site)
	wantEcho(t, s, "tcp", site.NamePort(22))
	wantEcho(t, s, "udp", site.NamePort(443))
	wantEcho(t, s, "tcp", db.AddrPort(5432))
	wantEcho(t, s, "tcp", mirror.AddrPort(7))

	// The policy took the node's default of * back.
	wantReset(t, s, other.AddrPort(22), []byte("hello"))
	other.Untouched(t)
	wantEcho(t, lab.Plain.Sandbox(t, "--config", config), "tcp", other.AddrPort(22))
}

func TestLoamPolicyCarriesTraffic(t *testing.T) {
	t.Parallel()
	git, byDefault, gist := lab.NewHost(t).TCP(22, nil), lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	allowed, denied := byDefault.Alias(lab.Unique("www")+".hex.pm"), gist.Alias(lab.Unique("gist")+".hex.pm")
	s := lab.Plain.Sandbox(t, "--policy", example(t, "loam.json", "gist.github.com", denied, "github.com", git.Name))
	wantEcho(t, s, "tcp", git.NamePort(22))
	wantGreeting(t, s.Client(t), "https://"+allowed, byDefault)

	if reply := query(t, s, "udp", denied, dns.TypeA); reply.Rcode != dns.RcodeRefused {
		t.Errorf("a denied name gets %s", dns.RcodeToString[reply.Rcode])
	}
	wantReset(t, s, gist.AddrPort(443), []byte("hello\r\n"))
	gist.Untouched(t)
	wantGreeting(t, lab.Plain.Sandbox(t, "--policy", lab.File(t, "empty.json", `{"egress": []}`)).Client(t), "https://"+denied, gist)
}

func TestFabrikPolicyCarriesTraffic(t *testing.T) {
	t.Parallel()
	api, registry := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	search, numbered, inner := lab.NewPrivateHost(t).TCP(9200, nil), lab.NewPrivateHost(t).Web(nil), lab.NewPrivateHost(t).Web(nil)
	file := example(t, "fabrik.yaml", "api.stripe.com", api.Name, "internal.example.com", inner.Domain, "search.example.com", search.Name, "10.20.0.15", numbered.Addr.String())
	s := lab.Plain.Sandbox(t, "--policy", file, "--writable", "npm")
	client, packages := s.Client(t), "https://"+registry.Alias(lab.Unique("mock")+".npmjs.org")
	wantGreeting(t, client, "https://"+api.Name, api)
	wantGreeting(t, client, "http://"+numbered.Addr.String(), numbered)
	wantGreeting(t, client, packages, registry)
	wantEcho(t, s, "tcp", search.NamePort(9200))

	reply, err := client.Post(packages, "text/plain", strings.NewReader("publish"))
	lab.Must(t, err)
	if reply.Body.Close(); reply.StatusCode != http.StatusForbidden || len(registry.Requests()) != 1 {
		t.Errorf("publishing gets %s, and the registry saw %v", reply.Status, registry.Requests())
	}
	// Only an exact name may resolve to a private address.
	if _, _, err := lab.Get(client, "https://"+inner.Name); err == nil {
		t.Error("a wildcard reaches a private address")
	}
	inner.Untouched(t)
	wantGreeting(t, lab.Plain.Sandbox(t, "--policy", example(t, "fabrik.yaml", "api.stripe.com", inner.Name)).Client(t), "https://"+inner.Name, inner)
}

func TestE2BPolicyCarriesTraffic(t *testing.T) {
	t.Parallel()
	site, numbered, other := lab.NewHost(t).Web(nil), lab.NewHost(t).TCP(22, nil), lab.NewHost(t).TCP(22, nil)
	s := lab.Plain.Sandbox(t, "--policy", example(t, "e2b.json", "example.com", site.Domain, "198.51.100.0/24", numbered.Addr.String()+"/32"))
	wantGreeting(t, s.Client(t), "https://"+site.Name, site)
	wantEcho(t, s, "tcp", numbered.AddrPort(22))

	wantReset(t, s, other.AddrPort(22), []byte("hello"))
	other.Untouched(t)
	wantEcho(t, lab.Plain.Sandbox(t, "--policy", lab.File(t, "open.json", `{"allow_internet_access": true}`)), "tcp", other.AddrPort(22))
}

func TestCheckAnswersAsTheNodeWould(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t, "--config", example(t, "opendsec-config.json", "198.51.100.53", lab.DNSAddr.String()))
	node := "--node=" + regexp.MustCompile(`/\S+\.sock`).FindString(n.Postern.Stderr())
	n.CLI("check", node, "10.30.0.10:443").OK(t)
	if got := n.CLI("sets", node, "mirror").OK(t); !strings.Contains(got, "10.30.0.10:443/tcp") {
		t.Errorf("the node's set reads %q", got)
	}
	if got := n.CLI("check", node, "--without", "mirror", "10.30.0.10:443"); got.Code != 1 {
		t.Error(got)
	}
}
