package main

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"time"

	api "github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/internal/store"
)

const (
	manySandboxes   = 2000
	openConnections = 1000
)

func nodeRows() []row {
	return []row{
		{name: "node-idle", about: "Memory for each of 2,000 idle sandboxes that allow `dev`", unit: "KiB", setup: idleSandboxes},
		{name: "node-create", about: "Creating the 2,000th sandbox, beside the first", unit: "ms",
			targets: map[string]float64{"first": 0.5}, setup: creates},
		{name: "node-revoke", about: "A revoke that cuts 1,000 connections, less the disk sync", unit: "ms", setup: revokes},
		{name: "node-project", about: "A change to the project of 2,000 sandboxes", unit: "ms", setup: onFullNode(changeProject)},
		{name: "node-list", about: "Listing 2,000 sandboxes", unit: "ms", setup: onFullNode(listSandboxes)},
		{name: "node-restart", about: "Restarting a node with 2,000 sandboxes", unit: "ms", setup: onFullNode(restartNode)},
	}
}

// startNode starts a node with a project, and one sandbox made and removed to warm it up.
func startNode(b *bench) *lab.Served {
	n := lab.Root.Serve(b)
	n.CLI("project", "set", "web").OK(b)
	lab.Must(b, n.Remove(context.Background(), addSandbox(b, n)))
	return n
}

func addSandbox(b *bench, n *lab.Served) string {
	s, err := n.Create(context.Background(), api.CreateRequest{Project: "web", Given: api.Given{Network: api.RulesText("allow: [dev]")}})
	lab.Must(b, err)
	return s.Name
}

func fill(b *bench, n *lab.Served, count int) *lab.Served {
	for range count {
		addSandbox(b, n)
	}
	return n
}

func milliseconds(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds() * 1000
}

// idleSandboxes measures once: filling a node takes long, and the figure hardly varies.
func idleSandboxes(b *bench) []contender {
	n := startNode(b)
	memory, descriptors := n.Postern.Status("VmRSS"), n.Postern.Descriptors()
	fill(b, n, manySandboxes)
	return []contender{{"postern", func() sample {
		return sample{value: float64(n.Postern.Status("VmRSS")-memory) / manySandboxes,
			note: fmt.Sprintf("%.1f descriptors", float64(n.Postern.Descriptors()-descriptors)/manySandboxes)}
	}}}
}

func creates(b *bench) []contender {
	creating := func(name string, n *lab.Served) contender {
		return contender{name, func() sample {
			var times []float64
			for begin := time.Now(); len(times) == 0 || time.Since(begin) < b.duration; {
				var made string
				times = append(times, milliseconds(func() { made = addSandbox(b, n) }))
				lab.Must(b, n.Remove(context.Background(), made))
			}
			return sample{value: median(times)}
		}}
	}
	// What the kernel holds for the 2,000 may slow any node, so the first is measured before they exist.
	n := startNode(b)
	var firsts []sample
	for range b.rounds {
		firsts = append(firsts, creating("first", n).measure())
	}
	return []contender{creating("postern", fill(b, n, manySandboxes-1)), {"first", func() (s sample) {
		s, firsts = firsts[0], firsts[1:]
		return s
	}}}
}

func revokes(b *bench) []contender {
	ctx, n, h := context.Background(), startNode(b), lab.NewHost(b).TCP(7000, nil)
	box, rule := n.Box("box"), api.RulesText("allow: ['"+h.AddrPort(7000)+"']")
	disk, err := store.OpenBolt(filepath.Join(n.State, "bench.db"))
	lab.Must(b, err)
	b.Cleanup(func() { _ = disk.Close() })
	return []contender{{"postern", func() sample {
		_, err := n.Merge(ctx, "box", rule)
		lab.Must(b, err)
		conns := make([]net.Conn, openConnections)
		for i := range conns {
			conns[i], err = box.Dial("tcp", h.AddrPort(7000))
			lab.Must(b, err)
		}
		lab.Eventually(b, "the origin to have them all", func() bool { return h.Open() == openConnections })
		sync := timed(b, "sync", func() {
			_, err := disk.Commit(ctx, store.Txn{Put: map[string][]byte{"box": rule}})
			lab.Must(b, err)
		}).measure().value
		whole := milliseconds(func() { _, err = n.Revoke(ctx, "box", rule) })
		lab.Must(b, err)
		for _, conn := range conns {
			_ = conn.Close()
		}
		lab.Eventually(b, "the origin's connections to end", func() bool { return h.Open() == 0 })
		return sample{value: whole - sync, note: fmt.Sprintf("and %.1f ms for the sync", sync)}
	}}}
}

func onFullNode(do func(*bench, *lab.Served)) func(*bench) []contender {
	return func(b *bench) []contender {
		n := fill(b, startNode(b), manySandboxes)
		return []contender{timed(b, "postern", func() { do(b, n) })}
	}
}

func changeProject(b *bench, n *lab.Served) {
	_, err := n.SetProject(context.Background(), "web", api.RulesText("allow: ["+lab.Unique("host")+".example]"))
	lab.Must(b, err)
}

func listSandboxes(b *bench, n *lab.Served) {
	_, err := n.Sandboxes(context.Background(), api.Filter{})
	lab.Must(b, err)
}

func restartNode(_ *bench, n *lab.Served) {
	n.Postern.Stop()
	n.Start()
}
