package main

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern-sh/postern/internal/lab"
)

// loadArg makes this program the client. It runs as a process of its own in a contender's sandbox,
// and is the same for all of them.
const loadArg = "load"

// A load is what the client does.
type load struct {
	Kind kind
	// Address is where to connect, and Name the host to show there.
	Address, Name string
	// Proxy, if set, is asked to CONNECT to Name.
	Proxy string
	TLS   bool
	// Size is that of a body or a datagram.
	Size int
	// Workers repeat the work until Duration has passed, and do it at least once.
	Workers  int
	Duration time.Duration
	// Carrier is the process whose processor time is counted, with its descendants'.
	Carrier int
}

// ramp is the time that windows and queues get to fill before counting starts.
const ramp = 100 * time.Millisecond

// A tally is the work that a load got done.
type tally struct {
	Steps, Bytes int64
	CPU, Elapsed time.Duration
}

// A step does one piece of work.
type step func() error

// runIn runs the client in a namespace.
func (l load) runIn(t lab.T, ns *lab.Namespace) (done tally) {
	spec, err := json.Marshal(l)
	lab.Must(t, err)
	lab.Must(t, json.Unmarshal([]byte(lab.Root.In(ns).Run(t, lab.Executable(), loadArg, string(spec)).OK(t)), &done))
	return done
}

func runLoad(spec string) int {
	var l load
	var done tally
	err := json.Unmarshal([]byte(spec), &l)
	if err == nil {
		done, err = l.run()
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(done)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// run counts only what is done while every worker is under way. Any failure fails the whole run.
func (l load) run() (tally, error) {
	c := newClient(l)
	var count atomic.Int64
	var over atomic.Bool
	var opened sync.WaitGroup
	var group errgroup.Group
	opened.Add(l.Workers)
	for range l.Workers {
		group.Go(func() error {
			step, err := c.worker()
			opened.Done()
			opened.Wait()
			for first := true; err == nil && (first || !over.Load()); first = false {
				err = step()
				count.Add(1)
			}
			return err
		})
	}
	now := func() tally { return tally{count.Load(), c.moved.Load(), side{pid: l.Carrier}.cpu(), 0} }
	opened.Wait()
	time.Sleep(ramp)
	before, start := now(), time.Now()
	time.Sleep(l.Duration)
	after, elapsed := now(), time.Since(start)
	over.Store(true)
	return tally{after.Steps - before.Steps, after.Bytes - before.Bytes, after.CPU - before.CPU, elapsed}, group.Wait()
}
