package main

import (
	"encoding/json"
	"fmt"
	"os"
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
}

// A tally is the work that a load got done.
type tally struct {
	Steps, Bytes int64
	Seconds      float64
}

// A step does one piece of work, and returns the size of its payload.
type step func() (int, error)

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

// run opens every worker's connection before the clock starts. Any failure fails the whole run.
func (l load) run() (tally, error) {
	c := newClient(l)
	steps := make([]step, l.Workers)
	for i := range steps {
		var err error
		if steps[i], err = c.worker(); err != nil {
			return tally{}, err
		}
	}
	var count, bytes atomic.Int64
	var over atomic.Bool
	var group errgroup.Group
	start := time.Now()
	time.AfterFunc(l.Duration, func() { over.Store(true) })
	for _, step := range steps {
		group.Go(func() error {
			for first := true; first || !over.Load(); first = false {
				n, err := step()
				if err != nil {
					return err
				}
				count.Add(1)
				bytes.Add(int64(n))
			}
			return nil
		})
	}
	err := group.Wait()
	return tally{count.Load(), bytes.Load(), time.Since(start).Seconds()}, err
}
