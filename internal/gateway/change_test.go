package gateway

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

func TestAChangeCutsOnlyWhatItNoLongerAllows(t *testing.T) {
	t.Parallel()
	h, other := lab.NewHost(t).TCP(443, nil), lab.NewHost(t).TCP(443, nil)
	for after, survives := range map[string]bool{
		"allow: ['*']":                 true,
		"allow: [NAME]":                true,
		"allow: [ADDR]":                true,
		"allow: []":                    false,
		"allow: ['NAME:80']":           false,
		"{allow: ['*'], deny: [NAME]}": false,
		"{allow: ['*'], deny: [ADDR]}": false,

		"{allow: [NAME], read_only: [NAME]}":         false,
		"allow: [{host: NAME, requests: ['GET /']}]": false,
	} {
		r := newRig(t, "allow: ['*']")
		conn := r.passes(h.NamePort(443), hello(t, h.Name))
		// This one showed the name while aiming elsewhere, so no rule for the name covers it.
		pretender := r.passes(other.AddrPort(443), hello(t, h.Name))
		r.change(strings.NewReplacer("NAME", h.Name, "ADDR", h.Addr.String()).Replace(after))
		if err := exchange(conn, banner); (err == nil) != survives {
			t.Errorf("after %s: %v", after, err)
		}
		if after == "allow: [NAME]" {
			wantReset(t, exchange(pretender, banner))
		}
	}
}

func TestAConnectionBeingDialledDoesNotSurviveItsRule(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(443, nil)
	r := newRig(t, "allow: ["+h.Name+"]")
	none := compile(t, "")
	r.logMu.Lock()
	r.onDial = func() { _ = r.Update(none, nil) }
	r.logMu.Unlock()
	_, err := r.try(h.NamePort(443), hello(t, h.Name))
	wantReset(t, err)
	if got := h.Received(); len(got) > 0 || len(r.dials()) != 1 {
		t.Fatalf("after the dials %v the origin got %q", r.dials(), got)
	}
}

func TestAChangeCutsAUDPFlow(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).UDP(4000, nil)
	r := newRig(t, "allow: ['"+h.NamePort(4000)+"']")
	conn := r.Connect(t, "udp", h.NamePort(4000))
	lab.Must(t, exchange(conn, banner))
	r.change("")
	if err := exchange(conn, banner); err == nil || len(h.Datagrams()) != 1 {
		t.Fatalf("got %v, and the origin saw %d datagrams", err, len(h.Datagrams()))
	}
	r.refused(policy.ReasonNoRule)
}

func TestAQuestionHoldsItsConnectionsUntilAnswered(t *testing.T) {
	t.Parallel()
	yes, no := lab.NewHost(t).TCP(22, nil), lab.NewHost(t).TCP(22, nil)
	r := newRig(t, "mode: ask")
	conns := []net.Conn{r.Connect(t, "tcp", yes.NamePort(22)), r.Connect(t, "tcp", yes.NamePort(22)), r.Connect(t, "tcp", no.NamePort(22))}
	lab.Eventually(t, "two questions for three connections", func() bool {
		q := r.Questions()
		return len(q) == 2 && q[0].Count+q[1].Count == 3
	})
	if asked := lab.Queries(yes.Domain); len(asked) > 0 {
		t.Fatalf("upstream was asked %v before the answer", asked)
	}
	r.change(fmt.Sprintf("{mode: ask, allow: ['%s'], deny: [%s]}", yes.NamePort(22), no.Name))
	lab.Must(t, exchange(conns[0], banner))
	lab.Must(t, exchange(conns[1], banner))
	wantReset(t, exchange(conns[2], banner))
	r.refused(policy.ReasonDenied)
	no.Untouched(t)
}

func TestAPeerCannotBorrowAHostPort(t *testing.T) {
	t.Parallel()
	onNode := lab.Node.Listen(t, "127.0.0.1:0")
	go lab.Accept(onNode, lab.Echo)
	db := newRig(t, fmt.Sprintf("host_ports: ['9000:%d']", onNode.Addr().(*net.TCPAddr).Port))
	go lab.Accept(db.Listen(t, "127.0.0.1:5432"), lab.Echo)
	agent := newRig(t, "", func(c *Config) {
		c.Peer = func(name policy.Name) *Gateway { return map[policy.Name]*Gateway{"db": db.Gateway}[name] }
	})

	agent.passes("db.:5432", banner)
	_, err := agent.try("db.:9000", banner)
	wantReset(t, err)
	if dials := db.dials(); len(dials) > 0 {
		t.Fatalf("the peer's gateway dialled %v", dials)
	}
	db.passes("127.0.0.1:9000", banner)
}

func TestTheNodesLastDescriptorsGoToModestSandboxes(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(22, nil)
	r := newRig(t, "allow: ['"+h.NamePort(22)+"']")
	r.engine.share.held.Add(r.engine.share.budget) // as if a neighbour held them
	r.engine.share.gateways.Add(1)
	for range modestUse {
		r.passes(h.NamePort(22), banner)
	}
	r.fails(h.NamePort(22), banner, policy.ReasonLimit)
	if h.Conns() != modestUse {
		t.Errorf("the origin saw %d connections", h.Conns())
	}
	r.engine.share.held.Add(-r.engine.share.budget)
	r.passes(h.NamePort(22), banner)
}
