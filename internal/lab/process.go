package lab

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Result is how a program ended.
type Result struct {
	Args           []string
	Stdout, Stderr string
	// Code is the exit status, or 128 and the number of a fatal signal.
	Code int
}

// String gives all of a result, for a test's message.
func (r Result) String() string {
	return fmt.Sprintf("%q: exit %d\nstdout: %s\nstderr: %s", r.Args, r.Code, r.Stdout, r.Stderr)
}

// OK ends the test unless the program succeeded. It returns the standard output.
func (r Result) OK(t T) string {
	t.Helper()
	if r.Code != 0 {
		t.Fatalf("%v", r)
	}
	return r.Stdout
}

// A Process is a running program. It is stopped when the test ends.
type Process struct {
	Pid int

	t              T
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

// Run runs a program to its end.
func (u User) Run(t T, argv ...string) Result { t.Helper(); return u.Start(t, argv...).Wait() }

// Start starts a program.
func (u User) Start(t T, argv ...string) *Process { t.Helper(); return u.Launch(t, u.Command(argv...)) }

// Launch starts what Command returned. It captures the output that cmd does not send elsewhere.
func (u User) Launch(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 5 * time.Second // An orphan may hold the output open.
	Must(t, u.ns.Do(cmd.Start))
	p.Pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		if p.Running() {
			if result := p.Stop(); t.Failed() {
				t.Logf("still running: %v", result)
			}
		}
	})
	if u.capMiB > 0 {
		p.enforce(u.capMiB)
	}
	return p
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Running reports whether the program has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Until waits for a condition, and ends the test if the program ends first.
func (p *Process) Until(what string, ok func() bool) {
	p.t.Helper()
	Eventually(p.t, what, func() bool {
		ended := !p.Running()
		if ok() {
			return true
		}
		if ended {
			p.t.Fatalf("ended before %s: %v", what, p.result())
		}
		return false
	})
}

// WaitFor waits until the program has printed text.
func (p *Process) WaitFor(text string) {
	p.t.Helper()
	p.Until(fmt.Sprintf("printing %q", text), func() bool { return strings.Contains(p.Stdout()+p.Stderr(), text) })
}

// WaitForPort waits until a TCP address takes connections from ns.
func (p *Process) WaitForPort(ns *Namespace, address string) {
	p.t.Helper()
	p.Until("listening on "+address, func() bool {
		conn, err := ns.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

// Signal sends a signal to the program alone.
func (p *Process) Signal(s os.Signal) { _ = p.cmd.Process.Signal(s) }

// Wait waits for the program's end, and ends the test if that does not come.
func (p *Process) Wait() Result {
	p.t.Helper()
	if !p.endsWithin(Patience) {
		p.Signal(syscall.SIGQUIT) // A Go program then says where it hangs.
		p.endsWithin(time.Second)
		p.t.Fatalf("did not end: %v", p.Stop())
	}
	return p.result()
}

// Stop asks the program to end, and kills its process group if it does not.
func (p *Process) Stop() Result {
	p.Signal(syscall.SIGTERM)
	if !p.endsWithin(10 * time.Second) {
		_ = syscall.Kill(-p.Pid, syscall.SIGKILL)
	}
	return p.Kill()
}

// Kill ends the program at once.
func (p *Process) Kill() Result {
	p.Signal(syscall.SIGKILL)
	<-p.done
	return p.result()
}

// Descriptors counts the program's open descriptors.
func (p *Process) Descriptors() int { return Descriptors(p.Pid) }

// Status is the function of that name, for the program.
func (p *Process) Status(field string) int { return Status(p.Pid, field) }

// Descriptors counts a process's open descriptors. One that has ended has none.
func Descriptors(pid int) int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return len(entries)
}

// Status returns a number from /proc/PID/status, such as VmRSS or VmHWM in KiB, or else 0.
func Status(pid int, field string) (n int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, value, _ := strings.Cut(string(status), "\n"+field+":")
	_, _ = fmt.Sscan(value, &n)
	return n
}

func (p *Process) endsWithin(d time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(d):
		return false
	}
}

func (p *Process) result() Result {
	code := exitCode(p.cmd.ProcessState.Sys().(syscall.WaitStatus))
	return Result{Args: p.cmd.Args, Stdout: p.Stdout(), Stderr: p.Stderr(), Code: code}
}

// output can be read while a program writes it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// CPU returns the processor time that a process has used.
func CPU(pid int) time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &used) // The clock that clock_getcpuclockid(3) names.
	return time.Duration(used.Nano())
}
