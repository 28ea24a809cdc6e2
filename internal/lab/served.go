package lab

import (
	"context"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/link"
)

// A Served is a `postern serve` with a home of its own. Its Client is the owner's.
type Served struct {
	*client.Client
	// Postern is the process, which Start replaces.
	Postern *Process
	// User finds this node, and no other test's, without --node.
	User User
	// State is its state directory.
	State string

	t    T
	argv []string
}

// Serve starts `postern serve` with these flags, and waits until it is ready.
func (u User) Serve(t T, flags ...string) *Served {
	t.Helper()
	u = u.Fresh(t)
	s := &Served{User: u, State: filepath.Join(u.Home, ".local", "state", "postern"), t: t, argv: slices.Concat([]string{"postern", "serve"}, flags)}
	var err error
	s.Client, err = client.New(filepath.Join(u.Runtime, "postern", "node.sock"), client.Options{})
	Must(t, err)
	t.Cleanup(s.Close)
	s.Start()
	return s
}

// Start starts the node again, after the test has stopped or killed it.
func (s *Served) Start() {
	s.t.Helper()
	s.Close()
	s.Postern = s.User.Start(s.t, s.argv...)
	s.Postern.WaitFor("msg=ready")
}

// URL returns the address of the node's first TCP listener.
func (s *Served) URL() string {
	return regexp.MustCompile(`https?://\S+`).FindString(s.Postern.Stderr())
}

// CLI runs a postern command as the node's user.
func (s *Served) CLI(args ...string) Result {
	s.t.Helper()
	return s.User.Run(s.t, append([]string{"postern"}, args...)...)
}

// Box runs `postern create NAME` with these flags, and returns the sandbox's namespace.
func (s *Served) Box(name string, flags ...string) *Namespace {
	s.t.Helper()
	s.CLI(append([]string{"create", name}, flags...)...).OK(s.t)
	return s.Enter(name)
}

// Enter returns the namespace of a sandbox that the node made.
func (s *Served) Enter(name string) *Namespace { s.t.Helper(); return s.EnterFor(s.t, name) }

// EnterFor is Enter for a test that ends before the node's does.
func (s *Served) EnterFor(t T, name string) *Namespace {
	t.Helper()
	sandbox, err := s.Sandbox(context.Background(), name)
	Must(t, err)
	ns := OpenNamespace(t, sandbox.Namespace, link.GatewayAddr)
	ns.Addr = netip.MustParsePrefix(sandbox.Address).Addr()
	return ns
}
