package e2e

import (
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestADroppedPortStaysDropped(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	n.Box("old")
	go lab.Accept(n.Box("new").Listen(t, "127.0.0.1:3000"), lab.Echo)
	// Outside the range of ports that the kernel hands out, so that no other test takes it.
	const address, ports = "127.0.0.1:18437", "18437:3000"
	n.CLI("port", "old", ports).OK(t)
	n.Postern.Stop()
	other := lab.Node.Listen(t, address)
	n.Start()
	lab.Must(t, other.Close())
	// A process that another test is starting may hold a copy of the listener for a moment.
	lab.Eventually(t, "the port to be free", func() bool { return n.CLI("port", "new", ports).Code == 0 })

	n.Postern.Stop()
	n.Start()
	if out := n.CLI("port", "old").OK(t); strings.Contains(out, address) {
		t.Fatalf("the port went back to the sandbox that had lost it: %s", out)
	}
	liveStream(t, lab.Node, address)
}
