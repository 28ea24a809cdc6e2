package e2e

import (
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestExecJoinsARun(t *testing.T) {
	lab.Need(t, "curl", "python3")
	eachUser(t, func(t *testing.T, u lab.User) {
		u = u.Fresh(t)
		allowed, other := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
		const server = `import socket; s = socket.socket(socket.AF_UNIX); s.bind("/run/made-inside"); s.listen(); print("ready", flush=True); s.accept()`
		run := u.With("FROM=run", "KEY=the-real-value").Start(t, "postern", "run", "--name", "job", "--allow", allowed.Name,
			"--secret", "KEY=example.com", "--", "python3", "-c", server)
		run.WaitFor("ready")
		exec := func(flags, script string) lab.Result {
			return u.With("FROM=exec", "KEY=the-real-value").Run(t, "sh", "-c", `echo input | postern exec job `+flags+` -- sh -c "$0"`, script)
		}

		if got := exec("", `cat; echo $FROM; pwd; env | grep -c the-real-value; ls -A .local/share/postern; exit 4`); got.Code != 4 || got.Stdout != "input\nrun\n"+u.Home+"\n0\n" {
			t.Error(got)
		}
		fetch := "curl -s https://" + allowed.Name + " || curl -s http://" + allowed.Addr.String()
		if got := exec("--offline", fetch); got.Code != 7 {
			t.Error(got)
		}
		allowed.Untouched(t)
		if got := exec("", fetch+"; curl -s https://"+other.Name); got.Code != 6 || got.Stdout != allowed.Greeting() {
			t.Error(got)
		}
		other.Untouched(t)
		for status, args := range map[int][]string{127: {"job", "--", "no-such-program"}, 125: {"no-such-run", "--", "true"}} {
			if got := u.Run(t, append([]string{"postern", "exec"}, args...)...); got.Code != status || got.Stderr == "" {
				t.Error(got)
			}
		}

		sleeper := u.Start(t, "postern", "exec", "job", "--", "sh", "-c", "echo ready; exec sleep 600")
		sleeper.WaitFor("ready")
		exec("", `python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("/run/made-inside")'`) // which ends the run
		if got := run.Wait(); got.Code != 0 || !strings.Contains(got.Stderr, other.Name) {
			t.Error(got)
		}
		if got := sleeper.Wait(); got.Code != 137 {
			t.Errorf("a command that the run's end cut short: %v", got)
		}
	})
}

func TestExecWithATerminal(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		name := lab.Unique("job")
		u.Sandbox(t, "--name", name)
		term := openTerminal(t, u).resize(40, 90)
		term.send("postern exec " + name + " -- env PS1='inner> ' bash --norc --noediting -i\n").expect("inner> ")
		term.send("stty size\n").expect("40 90").resize(41, 91)
		term.send(`until [ "$(stty size)" = "41 91" ]; do sleep 0.01; done; echo resized` + "\n").expect("resized")
		checkInnerShell(term)
		term.send("postern exec " + name + " -- seq 20000\n").expect("\n20000\r\n")
	})
}

func TestExecJoinsASandboxThatTheNodeMade(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	h, n := lab.NewHost(t).Web(nil), lab.Root.Serve(t)
	n.Box("box", "--allow", h.Name, "--read-only", h.Name)
	if got := n.CLI("exec", "box", "--offline", "--", "curl", "-s", "http://"+h.Addr.String()); got.Code != 7 {
		t.Error(got)
	}
	h.Untouched(t)
	// The host is inspected, so this also shows that the command trusts the node's CA.
	script := "curl -s https://" + h.Name + `; find "$XDG_STATE_HOME/postern" "$XDG_RUNTIME_DIR" -type f -o -type s; exit 4`
	if got := n.CLI("exec", "box", "--", "sh", "-c", script); got.Code != 4 || got.Stdout != h.Greeting() {
		t.Error(got)
	}
}

func TestRunUnderANode(t *testing.T) {
	lab.Need(t, "curl")
	eachUser(t, func(t *testing.T, u lab.User) {
		h, other, n := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil), u.Serve(t)
		n.CLI("project", "set", "web", "--allow", h.Name, "--read-only", h.Name).OK(t)
		s := n.User.Sandbox(t, "--node", n.Socket(), "--name", "job", "--project", "web")
		if got := n.CLI("exec", "job", "--", "curl", "-s", "https://"+h.Name).OK(t); got != h.Greeting() {
			t.Errorf("got %q", got)
		}
		if got := s.Run("postern", "--node", n.Socket(), "allow", "job", other.Name); got.Code == 0 {
			t.Errorf("the sandbox reached its own node: %v", got)
		}
		s.Run("curl", "-s", "https://"+other.Name)
		other.Untouched(t)

		n.CLI("rm", "job").OK(t)
		got := s.Postern.Wait()
		if got.Code != 137 || !strings.Contains(got.Stderr, "job was removed") || !strings.Contains(got.Stderr, "--allow "+other.Name) {
			t.Error(got)
		}
	})
}
