package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/link"
)

const (
	// ownerPoll is how often a detached run is checked for having died.
	ownerPoll = time.Second
	// unseenGrace is how long a run in another PID namespace has to attach. Others may take any
	// time, as one that is suspended does.
	unseenGrace = time.Minute
)

// An Attachment is a command's hold on its sandbox.
type Attachment struct {
	// Ended is closed when the sandbox is removed or the node stops.
	Ended <-chan struct{}

	node    *Node
	sandbox *sandbox
}

// MayAttach returns the error that Attach would, before any socket is handed over.
func (n *Node) MayAttach(c Caller, name string) error {
	_, st, err := n.find(c, client.ScopeOperate, name)
	if err != nil {
		return err
	}
	return st.awaits(c)
}

// awaits lets only the process that made a sandbox attach to it.
func (st *state) awaits(c Caller) error {
	if st.Kind != client.KindRun || st.gateway != nil || !c.Local || c.PID != st.Owner.PID {
		return fail(client.CodeConflict, "the sandbox %s is not waiting for this process", st.Name)
	}
	return nil
}

// Attach starts the gateway of a sandbox of the kind run, on the sockets that its command's jail
// made. The node owns them from then on. It also gives each event to watch, which must not block.
func (n *Node) Attach(c Caller, name string, sockets *link.Sockets, inside link.Inside, watch func(event.Event)) (*Attachment, error) {
	var attachment *Attachment
	record := func(e event.Event) {
		n.record(e)
		watch(e)
	}
	err := n.locked(c, name, nil, func(s *sandbox, st state) error {
		if err := st.awaits(c); err != nil {
			return err
		}
		config := gateway.Config{Sockets: sockets, Inside: inside, Record: record}
		sockets = nil
		if err := n.openGateway(&st, config); err != nil {
			return err
		}
		s.state.Store(&st)
		attachment = &Attachment{Ended: s.ended, node: n, sandbox: s}
		return nil
	})
	if sockets != nil {
		sockets.Close()
	}
	return attachment, err
}

// Close removes the sandbox, unless it has ended already. No event follows it.
func (a *Attachment) Close() {
	var group string
	_, err := a.sandbox.with(nil, func(s *sandbox, st state) error {
		group = st.Group
		return a.node.remove(context.Background(), s, &st.record)
	})
	a.node.regroup(group)
	if err != nil {
		a.node.opts.Log.Error("cannot remove the sandbox of a run that has ended", "sandbox", a.sandbox.name, "cause", err)
	}
}

// await removes a sandbox of the kind run if its process dies before it attaches.
func (n *Node) await(s *sandbox) {
	if n.opts.Lone {
		return
	}
	since := time.Now()
	var check func()
	check = func() {
		_, err := s.with(nil, func(s *sandbox, st state) error {
			if st.gateway != nil {
				return nil
			}
			if st.Owner.gone() || st.Owner.PID == 0 && time.Since(since) > unseenGrace {
				return n.remove(context.Background(), s, &st.record)
			}
			time.AfterFunc(ownerPoll, check)
			return nil
		})
		if err != nil {
			n.opts.Log.Error("cannot remove the sandbox of a run that has died", "sandbox", s.name, "cause", err)
		}
	}
	time.AfterFunc(ownerPoll, check)
}

// A process is told from a later one with its number by when it started. PID 0 is one that the
// node cannot see.
type process struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
}

func identify(pid int) process {
	if pid == 0 {
		return process{}
	}
	started, _ := startTime(pid) // a process that has died already is found gone later
	return process{PID: pid, Started: started}
}

func (p process) gone() bool {
	if p.PID == 0 {
		return false
	}
	started, err := startTime(p.PID)
	return errors.Is(err, fs.ErrNotExist) || err == nil && started != p.Started
}

// startTime returns field 22 of /proc/PID/stat. A zombie counts as not existing.
func startTime(pid int) (string, error) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return "", err
	}
	// Field 2 is the command's name, in parentheses, and may hold anything.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	const first, state, started = 3, 3, 22
	if len(fields) <= started-first || fields[state-first] == "Z" {
		return "", fs.ErrNotExist
	}
	return fields[started-first], nil
}
