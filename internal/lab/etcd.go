package lab

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// An Etcd is a real etcd of three members, each at an address of its own in the internet.
type Etcd struct {
	Members []*EtcdMember
	// Dir holds the members' data.
	Dir string
	// CtlFlags go to every etcdctl.
	CtlFlags []string

	t T
}

// An EtcdMember is one of the three.
type EtcdMember struct {
	*Process
	// Endpoint is its HOST:PORT for clients.
	Endpoint string

	argv []string
}

// NewEtcd starts an etcd. With an authority it speaks TLS, and takes only clients that it has certified.
func NewEtcd(t T, ca *Authority) *Etcd {
	t.Helper()
	Need(t, "etcd", "etcdctl")
	e := &Etcd{Dir: TempDir(t), t: t}
	hosts, scheme := []*Host{NewHost(t), NewHost(t), NewHost(t)}, "http://"
	if ca != nil {
		cert, key := ca.IssueFiles(t, "root")
		scheme, e.CtlFlags = "https://", []string{"--cacert", ca.File, "--cert", cert, "--key", key}
	}
	var peers []string
	for _, h := range hosts {
		peers = append(peers, h.Name+"=http://"+h.AddrPort(2380))
	}
	for _, h := range hosts {
		clients, peer := scheme+h.AddrPort(2379), "http://"+h.AddrPort(2380)
		argv := []string{
			"etcd", "--name", h.Name, "--data-dir", filepath.Join(e.Dir, h.Name), "--initial-cluster", strings.Join(peers, ","),
			"--listen-client-urls", clients, "--advertise-client-urls", clients, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
			"--pre-vote", "--bcrypt-cost=4", "--logger=zap", "--log-level=error", "--enable-grpc-gateway=false",
		}
		if testing.Testing() { // a sync that a busy disk holds up for a second costs etcd its leader
			argv = append(argv, "--unsafe-no-fsync")
		}
		if ca != nil {
			cert, key := ca.IssueFiles(t, h.Addr.String())
			argv = append(argv, "--cert-file", cert, "--key-file", key, "--trusted-ca-file", ca.File, "--client-cert-auth")
		}
		e.Members = append(e.Members, &EtcdMember{Endpoint: h.AddrPort(2379), argv: argv})
	}
	e.Start()
	return e
}

// Start starts the members that are not running, and waits until all serve.
func (e *Etcd) Start() {
	e.t.Helper()
	for _, m := range e.Members {
		if m.Process == nil || !m.Running() {
			m.Process = Root.In(Internet).Start(e.t, m.argv...)
			e.t.Cleanup(func() { m.Kill() }) // asked nicely, the last one waits for a leader
		}
	}
	for _, m := range e.Members {
		m.Until("etcd serves", func() bool { return e.ctl(m.Endpoint, "get", "any").Code == 0 })
	}
}

// Kill kills every member.
func (e *Etcd) Kill() {
	for _, m := range e.Members {
		m.Kill()
	}
}

// Endpoints returns every member's.
func (e *Etcd) Endpoints() (all []string) {
	for _, m := range e.Members {
		all = append(all, m.Endpoint)
	}
	return all
}

// Ctl runs etcdctl, which must succeed, and returns its output.
func (e *Etcd) Ctl(args ...string) string {
	e.t.Helper()
	return e.ctl(strings.Join(e.Endpoints(), ","), args...).OK(e.t)
}

func (e *Etcd) ctl(endpoints string, args ...string) Result {
	e.t.Helper()
	return Root.Run(e.t, slices.Concat([]string{"etcdctl", "--endpoints", endpoints, "--dial-timeout=20s", "--command-timeout=20s"}, e.CtlFlags, args)...)
}

// Leader returns the member that leads.
func (e *Etcd) Leader() (leader *EtcdMember) {
	e.t.Helper()
	Eventually(e.t, "etcd to have a leader", func() bool {
		i := slices.IndexFunc(e.Members, func(m *EtcdMember) bool {
			return m.Running() && strings.Contains(e.ctl(m.Endpoint, "endpoint", "status").Stdout, ", true, ")
		})
		leader = e.Members[max(i, 0)]
		return i >= 0
	})
	return leader
}

// Compact drops all of etcd's history.
func (e *Etcd) Compact() {
	e.t.Helper()
	_, fields, _ := strings.Cut(e.Ctl("put", "compacted", "now", "--write-out=fields"), `"Revision" :`)
	var revision int
	_, err := fmt.Sscan(fields, &revision)
	Must(e.t, err)
	e.Ctl("compaction", "--physical", fmt.Sprint(revision))
}
