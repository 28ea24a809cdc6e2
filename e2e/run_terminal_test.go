package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/postern-sh/postern/internal/lab"
)

// A terminal is an interactive shell, and the person at it.
type terminal struct {
	t     *testing.T
	pty   *os.File
	shell *lab.Process

	mu     sync.Mutex
	unread string
}

const prompt = "outer> "

func openTerminal(t *testing.T, u lab.User) *terminal {
	t.Helper()
	lab.Need(t, "bash")
	outer, inner, err := pty.Open()
	lab.Must(t, err)
	defer inner.Close()
	// Close must interrupt a read, or the terminal would not hang up.
	fd, err := syscall.Open(os.DevNull, syscall.O_CLOEXEC, 0)
	lab.Must(t, err)
	lab.Must(t, syscall.Dup3(int(outer.Fd()), fd, syscall.O_CLOEXEC))
	lab.Must(t, syscall.SetNonblock(fd, true))
	lab.Must(t, outer.Close())

	cmd := u.With("PS1="+prompt, "TERM=dumb", "HISTFILE=").Command("bash", "--norc", "--noediting", "-b", "-i")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = inner, inner, inner, true
	term := &terminal{t: t, pty: os.NewFile(uintptr(fd), "pty"), shell: u.Launch(t, cmd)}
	go func() { _, _ = io.Copy(term, term.pty) }()
	t.Cleanup(func() {
		_ = term.pty.Close()
		if term.mu.Lock(); t.Failed() {
			t.Logf("on the terminal: %q", term.unread)
		}
		term.mu.Unlock()
	})
	// With no echo, all that shows is what programs print.
	term.expect(prompt).send("stty -echo\n").expect(prompt)
	return term
}

func (term *terminal) Write(b []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.unread += string(b)
	return len(b), nil
}

func (term *terminal) send(keys string) *terminal {
	term.t.Helper()
	_, err := term.pty.WriteString(keys)
	lab.Must(term.t, err)
	return term
}

// expect waits for text, and forgets what came up to it.
func (term *terminal) expect(text string) *terminal {
	term.t.Helper()
	lab.Eventually(term.t, "the terminal shows "+text, func() bool {
		term.mu.Lock()
		defer term.mu.Unlock()
		_, rest, found := strings.Cut(term.unread, text)
		if found {
			term.unread = rest
		}
		return found
	})
	return term
}

// resize makes one signal. stty would make two, by setting rows and columns in turn.
func (term *terminal) resize(rows, columns uint16) *terminal {
	lab.Must(term.t, pty.Setsize(term.pty, &pty.Winsize{Rows: rows, Cols: columns}))
	return term
}

const (
	ctrlC         = "\x03"
	ctrlZ         = "\x1a"
	ctrlBackslash = "\x1c"
)

// signalCounter is a program that says which signals it gets, and fetches a URL for each line typed.
const signalCounter = `import os, signal, sys, urllib.request
counts = {}
def note(number, _):
    counts[number] = counts.get(number, 0) + 1
    os.write(1, b"%s %d\n" % (signal.Signals(number).name.encode(), counts[number]))
for number in signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGUSR1:
    signal.signal(number, note)
print("ready", flush=True)
while (line := sys.stdin.readline().strip()) != "exit":
    print(urllib.request.urlopen(line).read().decode(), flush=True)
print("interrupts:", counts.get(signal.SIGINT), flush=True)
sys.exit(3)
`

func TestCaughtSignalsLeaveTheNetwork(t *testing.T) {
	lab.Need(t, "python3")
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t).Web(nil)
		run := "postern run --allow " + h.Name + " -- python3 " + lab.File(t, "counter.py", signalCounter)
		term := openTerminal(t, u)
		for size, line := range map[uint16]string{50: run, 60: run + " | (trap '' INT QUIT; cat)"} {
			term.send("set -o pipefail; " + line + "\n").expect("ready")
			term.send(ctrlC).expect("SIGINT 1").send(ctrlBackslash).expect("SIGQUIT 1")
			term.resize(size, size).expect("SIGWINCH 1")
			// Postern passes signals on in order, so a repeated Ctrl-C would come before this one.
			lab.Must(t, syscall.Kill(childNamed(t, term.shell.Pid, "postern"), syscall.SIGUSR1))
			term.expect("SIGUSR1 1").send("http://" + h.Name + "\n").expect(strings.TrimSpace(h.Greeting()))
			term.send("exit\n").expect("interrupts: 1").expect(prompt).send("echo status $?\n").expect("status 3")
		}
	})
}

func TestJobControl(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		const echo = `postern run -- sh -c 'echo ready; while read line; do echo got $line; done'`
		term := openTerminal(t, u)
		for _, line := range []string{echo, echo + " | cat", `sh -c "` + strings.ReplaceAll(echo, "$", `\$`) + `; true"`} {
			term.send(line + "\n").expect("ready")
			term.send(ctrlZ).expect("Stopped").expect(prompt)
			term.send("bg\n").expect("Stopped") // for reading in the background
			term.send("fg\none\n").expect("got one")
			term.send(ctrlC).expect(prompt).send("echo status $?\n").expect("status 130")
		}
		term.send(echo + " &\n").expect("Stopped").send("fg\ntwo\n").expect("got two").send(ctrlC).expect(prompt)

		// A script has the terminal again once the sandbox has ended.
		term.send(`sh -c 'postern run -- true; echo ready; read line; echo got $line'` + "\n").expect("ready").send("three\n").expect("got three")
	})
}

func TestAnInteractiveShellInside(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		term := openTerminal(t, u)
		term.send("PS1='inner> ' postern run -- bash --norc --noediting -i\n").expect("inner> ")
		checkInnerShell(term)
	})
}

// checkInnerShell tries job control in a shell whose prompt is "inner> ", and leaves it.
func checkInnerShell(term *terminal) {
	term.t.Helper()
	term.send("sh -c 'echo ready; exec sleep 600'\n").expect("ready").send(ctrlZ).expect("Stopped").expect("inner> ")
	term.send("kill -KILL %1; wait\n").expect("inner> ")
	term.send("sh -c 'echo ready; exec sleep 600'\n").expect("ready").send(ctrlC).expect("inner> ")
	term.send("exit 5\n").expect(prompt).send("echo status $?\n").expect("status 5")
}

func TestAHangUpEndsTheSandbox(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		for _, how := range []string{"", "exec "} {
			file := lab.TempDir(t) + "/namespace"
			term := openTerminal(t, u)
			term.send(how + "postern run -- sh -c 'readlink /proc/self/ns/pid > " + file + "; echo ready; exec sleep 600'\n").expect("ready")
			namespace, err := os.ReadFile(file)
			lab.Must(t, err)
			lab.Must(t, term.pty.Close())
			lab.Eventually(t, "the sandbox ends", func() bool { return len(livingIn(strings.TrimSpace(string(namespace)))) == 0 })
		}
	})
}

func TestSignalsToPosternReachTheCommand(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			p := u.Start(t, runShell("trap 'exit 7' INT TERM HUP; echo ready; sleep 600 & wait")...)
			p.WaitFor("ready")
			p.Signal(signal)
			if result := p.Wait(); result.Code != 7 {
				t.Errorf("%v: %v", signal, result)
			}
		}
		u.Run(t, append([]string{"nohup"}, runShell("kill -HUP $$")...)...).OK(t)
	})
}

func TestRunInAPipeline(t *testing.T) {
	t.Parallel()
	got := lab.Plain.Run(t, "sh", "-c", "yes | postern run -- tr y n | postern run -- head -n 2").OK(t)
	if got != "n\nn\n" {
		t.Errorf("got %q", got)
	}
}

// childNamed returns the child of a process that runs the given program.
func childNamed(t *testing.T, parent int, program string) int {
	t.Helper()
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		var pid, ppid int
		var name, state string
		stat, _ := os.ReadFile(path)
		if _, err := fmt.Sscan(string(stat), &pid, &name, &state, &ppid); err == nil && ppid == parent && name == "("+program+")" {
			return pid
		}
	}
	t.Fatalf("%d has no child %s", parent, program)
	return 0
}
