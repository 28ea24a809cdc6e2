package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

func TestSandboxesOutliveTheNode(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	h, address := echoHost(t)
	refused, _ := echoHost(t)
	box, adopted := n.Box("box", "--group", "task"), lab.NewNamespace(t)
	n.CLI("create", "db", "--group", "task", "--netns", adopted.Path()).OK(t)
	n.CLI("allow", "box", address).OK(t)
	go lab.Accept(n.Enter("db").Listen(t, "127.0.0.1:5432"), lab.Echo)
	published := strings.TrimSpace(n.CLI("port", "db", "0:5432").OK(t))
	wantClosedTo(t, box, refused)
	for _, stop := range []func() lab.Result{func() lab.Result { return n.Postern.Stop() }, func() lab.Result { return n.Postern.Kill() }} {
		stream := liveStream(t, box, address)
		stop()
		if echoes(stream, "ping") == nil {
			t.Error("a stream outlived the node")
		}
		wantSilence(t, box, h)
		n.Start()
		wantAlive(t, liveStream(t, box, address), liveStream(t, box, "db:5432"), liveStream(t, lab.Node, published))
		wantClosedTo(t, box, refused)
	}
	n.CLI("rm", "box").OK(t)
	if out := n.CLI("events", "box", "--refused").OK(t); !strings.Contains(out, refused.Name) {
		t.Errorf("the events did not outlive the restarts and the sandbox:\n%s", out)
	}
}

func TestAKilledNodesStreamsDoNotLookComplete(t *testing.T) {
	t.Parallel()
	n, atOrigin, inside := lab.Root.Serve(t), make(sink, 1), make(sink, 1)
	h := lab.NewHost(t).TCP(9000, func(c *lab.Conn) { _, _ = c.Write([]byte("?")); atOrigin.take(c) })
	conn := n.Box("box", "--allow", h.NamePort(9000)).Connect(t, "tcp", h.NamePort(9000))
	_, err := conn.Read(make([]byte, 1))
	lab.Must(t, err)
	go inside.take(conn)
	n.Postern.Kill()
	atOrigin.wantCut(t)
	inside.wantCut(t)
}

// wantSilence checks that a sandbox whose node is down gets no answer from a host that it may reach.
func wantSilence(t *testing.T, ns *lab.Namespace, h *lab.Host) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	before := h.Conns()
	if conn, err := ns.DialContext(ctx, "tcp", h.AddrPort(echoPort)); err == nil {
		defer conn.Close()
		lab.Must(t, conn.SetDeadline(time.Now().Add(200*time.Millisecond)))
		if echoes(conn, "ping") == nil {
			t.Error("a sandbox has a network without its node")
		}
	}
	if h.Conns() != before {
		t.Error("a connection got out without the node")
	}
}

// A ledger holds what the node has acknowledged: each sandbox, with the hosts that it allows.
type ledger map[string][]string

// step makes one random change, and notes it if the node acknowledges it. It returns the sandbox.
func (l ledger) step(ctx context.Context, c *client.Client, random *rand.Rand) (name string, err error) {
	name, host := fmt.Sprint("box", random.IntN(12)), lab.Unique("host")+".example"
	hosts, exists := l[name]
	switch choice := random.IntN(6); {
	case !exists:
		_, err = c.Create(ctx, client.CreateRequest{Name: name, Given: client.Given{Network: allowing(host)}})
		hosts = []string{host}
	case choice < 3:
		if err = c.Remove(ctx, name); err == nil {
			delete(l, name)
		}
		return name, err
	case choice == 3 && len(hosts) > 0:
		_, err = c.Revoke(ctx, name, allowing(hosts[0]))
		hosts = hosts[1:]
	default:
		_, err = c.Merge(ctx, name, allowing(host))
		hosts = append(hosts, host)
	}
	if err == nil {
		l[name] = hosts
	}
	return name, err
}

// audit compares the node with the ledger. The change that got no answer may have gone either way.
func (l ledger) audit(t *testing.T, n *lab.Served, unanswered string) {
	t.Helper()
	found := ledger{}
	all, err := n.Sandboxes(t.Context(), client.Filter{})
	lab.Must(t, err)
	for _, s := range all {
		if s, err = n.Sandbox(t.Context(), s.Name); err != nil || s.State != client.StateRunning {
			t.Fatalf("%+v, %v", s, err)
		}
		found[s.Name] = nil
		for _, rule := range s.Effective {
			found[s.Name] = append(found[s.Name], rule.Rule)
		}
	}
	delete(l, unanswered)
	if hosts, ok := found[unanswered]; ok {
		l[unanswered] = hosts
	}
	if !maps.EqualFunc(l, found, slices.Equal) {
		t.Fatalf("the node has %v\nbut acknowledged %v", found, l)
	}
	links, _ := os.ReadDir(filepath.Join(n.State, "links"))
	if mounts := pinsOf(t, n); len(links) != len(all) || mounts != 2*len(all) {
		t.Fatalf("%d sandboxes have %d link directories and %d pinned namespaces", len(all), len(links), mounts)
	}
}

// pinsOf counts a node's mounts. Only they, and its descriptors, keep a namespace alive.
func pinsOf(t *testing.T, n *lab.Served) int {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	lab.Must(t, err)
	return strings.Count(string(mounts), n.State+"/")
}

func TestKillAtRandomPointsLosesAndLeaksNothing(t *testing.T) {
	t.Parallel()
	n, acknowledged := lab.Root.Serve(t), ledger{}
	random := rand.New(rand.NewPCG(4, 200))
	kills := 0
	for steps := 0; steps < 200; kills++ {
		doomed, countdown, delay := n.Postern, random.IntN(12), time.Duration(random.IntN(8000))*time.Microsecond
		for ; ; steps++ {
			if countdown--; countdown == -1 {
				time.AfterFunc(delay, func() { doomed.Signal(syscall.SIGKILL) })
			}
			name, err := acknowledged.step(t.Context(), n.Client, random)
			if _, down := errors.AsType[*client.UnreachableError](err); down {
				doomed.Wait()
				n.Start()
				acknowledged.audit(t, n, name)
				break
			}
			lab.Must(t, err)
		}
	}
	t.Logf("%d kills", kills)
	for name := range acknowledged {
		lab.Must(t, n.Remove(t.Context(), name))
	}
	ledger{}.audit(t, n, "")
	n.Close()
	used := n.Postern
	fresh := lab.Root.Serve(t)
	fresh.CLI("create", "once").OK(t) // whatever a node opens on first use
	fresh.CLI("rm", "once").OK(t)
	used.Until("its descriptors to be a new node's", func() bool { return used.Descriptors() <= fresh.Postern.Descriptors() })
}

func TestRunOnANodeOutlivesItsRestart(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		n := u.Serve(t)
		h, address := echoHost(t)
		n.CLI("project", "set", "web").OK(t)
		kept := n.User.Sandbox(t, "--node", n.Socket(), "--name", "kept", "--project", "web", "--publish", "0:3000")
		dying := n.User.Sandbox(t, "--node", n.Socket(), "--name", "dying")
		go lab.Accept(kept.Listen(t, "127.0.0.1:3000"), lab.Echo)
		wantClosedTo(t, kept.Namespace, h)
		n.CLI("allow", "kept", address).OK(t)
		liveStream(t, kept.Namespace, address)

		n.Postern.Kill()
		wantSilence(t, kept.Namespace, h)
		dying.Postern.Kill()
		n.Start()
		lab.Eventually(t, "the run to attach again", func() bool { return reaches(kept.Namespace, address) })
		all, err := n.Sandboxes(t.Context(), client.Filter{})
		if err != nil || len(all) != 1 || len(all[0].Ports) != 1 {
			t.Fatalf("the node has %+v, %v; want the run that lives, with its port", all, err)
		}
		liveStream(t, lab.Node, fmt.Sprint("127.0.0.1:", all[0].Ports[0].HostPort))
		if summary := kept.Close().Stderr; !strings.Contains(summary, h.Name) {
			t.Errorf("the summary lacks the blocked host: %q", summary)
		}
		if out := n.CLI("ls", "--json").OK(t); out != "[]\n" {
			t.Errorf("the sandbox outlived its run: %s", out)
		}
	})
}

func TestHostPortTakenWhileTheNodeWasDownCanBeMended(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	h, address := echoHost(t)
	box := n.Box("box", "--allow", address, "--host-port", "5432")
	n.Postern.Kill()
	box.Listen(t, "127.0.0.1:5432")
	n.Start()
	wantOutput(t, n.CLI("show", "box"), 0, "offline", "host port 5432")
	wantClosedTo(t, box, h)
	n.CLI("revoke", "box", "--host-port", "5432").OK(t)
	liveStream(t, box, address)
}

func TestRestartAfterARebootKeepsOnlyWhatCanLiveOn(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	_, address := echoHost(t)
	n.CLI("create", "own", "--allow", address).OK(t)
	n.CLI("create", "adopted", "--netns", lab.NewNamespace(t).Path()).OK(t)
	n.Postern.Kill()
	pins, _ := filepath.Glob(filepath.Join(n.State, "links", "*", "*"))
	for _, pin := range pins {
		_ = syscall.Unmount(pin, syscall.MNT_DETACH) // as a reboot does; not every file is a mount
	}
	n.Start()
	liveStream(t, n.Enter("own"), address)
	wantOutput(t, n.CLI("show", "adopted"), 1, "there is no sandbox")
}
