package gateway

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/policy"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

// A rig is a gateway in the test's own process. Its dialer records every address, and lets none
// through but the lab's.
type rig struct {
	*lab.Namespace
	*Gateway
	t *testing.T

	logMu   sync.Mutex
	dialled []netip.AddrPort
	events  []event.Event
	onDial  func()
}

func newRig(t *testing.T, rules string, adjust ...func(*Config)) *rig {
	r := &rig{t: t}
	engine, err := NewEngine(Options{CA: sync.OnceValues(trust.NewCA), Observe: r.observe})
	lab.Must(t, err)
	t.Cleanup(engine.Close)
	dir := filepath.Join(lab.TempDir(t), "link")
	l, err := link.Create(link.Options{Dir: dir})
	lab.Must(t, err)
	t.Cleanup(func() { lab.Must(t, link.Remove(dir)) })
	c := Config{Sandbox: "rig", Sockets: l.Sockets, Inside: l.Inside, Policy: compile(t, rules), Record: r.note}
	for _, f := range adjust {
		f(&c)
	}
	r.Gateway, err = engine.Open(c)
	lab.Must(t, err)
	t.Cleanup(r.Close)
	r.Namespace = lab.OpenNamespace(t, l.NamespacePath, link.GatewayAddr)
	return r
}

func compile(t *testing.T, rules string) *policy.Policy {
	t.Helper()
	spec, err := policy.ParseSpec("rules", []byte(rules))
	lab.Must(t, err)
	p, err := policy.Compile(policy.Layers{Sandbox: spec})
	lab.Must(t, err)
	return p
}

func (r *rig) change(rules string) {
	r.t.Helper()
	lab.Must(r.t, r.Update(compile(r.t, rules), nil))
}

func (r *rig) observe(to netip.AddrPort) error {
	r.logMu.Lock()
	r.dialled = append(r.dialled, to)
	onDial := r.onDial
	r.logMu.Unlock()
	if onDial != nil {
		onDial()
	}
	for _, block := range []string{"198.51.100.0/24", "10.20.0.0/24", "127.0.0.1/32"} {
		if netip.MustParsePrefix(block).Contains(to.Addr()) {
			return nil
		}
	}
	return errors.New("not one of the lab's addresses")
}

func (r *rig) note(e event.Event) {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	r.events = append(r.events, e)
}

func (r *rig) dials() []netip.AddrPort {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	return slices.Clone(r.dialled)
}

// refused checks the reasons of the refusals since it was last called.
func (r *rig) refused(want ...policy.Reason) {
	r.t.Helper()
	r.logMu.Lock()
	defer r.logMu.Unlock()
	var got []policy.Reason
	for _, e := range r.events {
		if !e.Allowed {
			got = append(got, policy.Reason(e.Reason))
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("refusals %v, want %v; events: %+v", got, want, r.events)
	}
	r.events = nil
}

// exchange sends data to an echo server, and returns the error that keeps it from coming back.
func exchange(conn net.Conn, data []byte) error {
	if _, err := conn.Write(data); err != nil {
		return err
	}
	back := make([]byte, len(data))
	if _, err := io.ReadFull(conn, back); err != nil {
		return err
	}
	if string(back) != string(data) {
		return errors.New("other bytes came back")
	}
	return nil
}

// try opens a connection and exchanges data on it.
func (r *rig) try(address string, data []byte) (net.Conn, error) {
	conn, err := r.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	r.t.Cleanup(func() { conn.Close() })
	return conn, exchange(conn, data)
}

func (r *rig) passes(address string, data []byte) net.Conn {
	r.t.Helper()
	conn, err := r.try(address, data)
	lab.Must(r.t, err)
	return conn
}

func (r *rig) fails(address string, data []byte, why policy.Reason) {
	r.t.Helper()
	_, err := r.try(address, data)
	wantReset(r.t, err)
	r.refused(why)
}

func wantReset(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Fatalf("got %v, want a reset", err)
	}
}
