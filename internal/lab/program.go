package lab

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
)

// A program is the T of code that is not a test, such as a benchmark.
type program struct {
	name string

	mu       sync.Mutex
	failed   bool
	cleanups []func()
}

// Do calls f as `go test` calls a test, cleans up after it, and reports whether it passed.
func Do(name string, f func(T)) bool {
	p := &program{name: name}
	apart(func() { f(p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		apart(cleanup)
	}
	return !p.Failed()
}

// apart calls f on a goroutine of its own, which Fatalf may end.
func apart(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

func (p *program) Name() string { return p.name }

func (p *program) Helper() {}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

func (p *program) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed
}

func (p *program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", p.name, fmt.Sprintf(format, args...))
}

func (p *program) Errorf(format string, args ...any) {
	p.Logf(format, args...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed = true
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }
