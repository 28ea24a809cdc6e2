package lab

import (
	"sync"
	"syscall"
	"time"
)

const (
	// raceFactor allows for the race detector's shadow of the heap, and its state for each goroutine.
	raceFactor = 6
	// capInterval lets a program that runs away take a few dozen MiB more before it is seen.
	capInterval = 10 * time.Millisecond
)

// Capped returns the user with programs that are killed, and fail the test, once their resident
// memory has passed a cap. Their children are not counted.
//
// A watchdog does it. A control group would be the machine's, and an rlimit counts address space,
// of which the race detector takes terabytes.
func (u User) Capped(mib int) User {
	if u.capMiB = mib; Race() {
		u.capMiB *= raceFactor
	}
	return u
}

func (p *Process) enforce(capMiB int) {
	var peakMiB int
	var watchdog sync.WaitGroup
	stop := make(chan struct{})
	watchdog.Go(func() {
		for watching := true; watching && peakMiB <= capMiB; {
			select {
			case <-p.done:
				return
			case <-stop:
				watching = false
			case <-time.After(capInterval):
			}
			peakMiB = max(peakMiB, p.Status("VmHWM")>>10)
		}
		if peakMiB > capMiB {
			p.t.Errorf("%.200q took %d MiB, and was killed at its cap of %d", p.cmd.Args, peakMiB, capMiB)
			p.Signal(syscall.SIGKILL)
		}
	})
	p.t.Cleanup(func() {
		close(stop)
		watchdog.Wait()
		if peakMiB > capMiB/4 {
			p.t.Logf("%.60q took %d of its %d MiB", p.cmd.Args[:min(2, len(p.cmd.Args))], peakMiB, capMiB)
		}
	})
}
