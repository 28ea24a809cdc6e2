// Command soak keeps a node busy in the lab, with sandboxes that come and go, mixed traffic, rule
// changes and failing peers. It fails on one wrong verdict, or if the node's use of memory,
// goroutines or descriptors does not level off.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

const project = "soak"

type soak struct {
	duration, pause time.Duration
	sandboxes       int
	seed            uint64

	node *lab.Served
	hosts
	done, failed atomic.Int64
}

func main() {
	s := new(soak)
	flag.DurationVar(&s.duration, "time", 20*time.Minute, "how long to run")
	flag.DurationVar(&s.pause, "pause", 2*time.Second, "each sandbox's mean pause between actions")
	flag.IntVar(&s.sandboxes, "sandboxes", 200, "sandboxes at a time")
	flag.Uint64Var(&s.seed, "seed", 1, "seed for the choice of actions")
	flag.Parse()
	if s.duration < time.Second || s.pause <= 0 || s.sandboxes < 1 {
		fmt.Fprintln(os.Stderr, "soak: -time must be a second or more, and -pause and -sandboxes above zero")
		os.Exit(2)
	}
	lab.Main(func() int {
		if !lab.Do("soak", s.run) {
			return 1
		}
		fmt.Println("passed")
		return 0
	}, "./cmd/...")
}

func (s *soak) run(t lab.T) {
	s.hosts, s.node = newHosts(t), lab.Root.Attached().Serve(t)
	lab.Must(t, s.setProject(0))
	ctx, cancel := context.WithTimeout(context.Background(), s.duration)
	defer cancel()
	var group sync.WaitGroup
	for i := range s.sandboxes {
		group.Go(func() { s.keepSandbox(ctx, i%4 == 0, rand.New(rand.NewPCG(s.seed, uint64(i)))) })
	}
	group.Go(func() { s.keepChangingProject(ctx, t) })
	readings := s.watch(ctx, t)
	group.Wait()

	checkLevel(t, readings)
	s.checkOrigins(t)
	last := s.read(t)
	fmt.Printf("%d actions, %d failed; with every sandbox removed: %v\n", s.done.Load(), s.failed.Load(), last)
	if s.failed.Load() > 0 || s.done.Load() == 0 {
		t.Errorf("not every action had the right result")
	}
}

// keepSandbox makes one sandbox after another. A lasting one would show what a sandbox leaks. The
// others are brief, so that the node's bounded memory of removed sandboxes fills early in the run.
func (s *soak) keepSandbox(ctx context.Context, lasting bool, random *rand.Rand) {
	for s.rest(ctx, random) {
		name := lab.Unique("box")
		lived := lab.Do(name, func(t lab.T) {
			b := s.newBox(t, name, random)
			for left := random.IntN(20); (lasting || left > 0) && s.rest(ctx, random); left-- {
				b.act()
				s.done.Add(1)
			}
		})
		if !lived {
			s.failed.Add(1)
		}
	}
}

// rest pauses, and reports whether the soak goes on.
func (s *soak) rest(ctx context.Context, random *rand.Rand) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(time.Duration(random.Int64N(2 * int64(s.pause)))):
		return true
	}
}

// keepChangingProject swaps every sandbox's policy now and then, for one with the same verdicts.
func (s *soak) keepChangingProject(ctx context.Context, t lab.T) {
	for turn := 1; ; turn++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
			lab.Must(t, s.setProject(turn))
		}
	}
}

func (s *soak) setProject(turn int) error {
	rules := fmt.Sprintf("allow: ['%s:7,80,443', %s, '%s:7', '.%s', unused%d.test]\nread_only: [%[2]s]",
		s.open.Name, s.readOnly.Name, s.resets.Name, s.flaky.Domain, turn)
	_, err := s.node.SetProject(context.Background(), project, client.RulesText(rules))
	return err
}
