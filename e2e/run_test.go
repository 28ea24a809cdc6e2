package e2e

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

// runShell is the command line that runs a script in a sandbox with these flags.
func runShell(script string, flags ...string) []string {
	return slices.Concat([]string{"postern", "run"}, flags, []string{"--", "sh", "-c", script})
}

func TestRunAllowsAndRefuses(t *testing.T) {
	lab.Need(t, "curl")
	eachUser(t, func(t *testing.T, u lab.User) {
		allowed, other := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
		script := "curl -s https://" + allowed.Name + "; curl -s https://" + other.Name
		result := u.Run(t, runShell(script, "--allow", allowed.Name)...)
		if result.Code != 6 || result.Stdout != allowed.Greeting() {
			t.Fatal(result)
		}
		if !strings.HasPrefix(result.Stderr, "postern: the sandbox blocked 1 host\n") || !strings.Contains(result.Stderr, "allow with: --allow "+other.Name) {
			t.Errorf("the summary is %q", result.Stderr)
		}
		other.Untouched(t)

		result = u.Run(t, runShell(script, "--allow", allowed.Name, "--allow", other.Name)...)
		if result.OK(t) != allowed.Greeting()+other.Greeting() || result.Stderr != "" {
			t.Error(result)
		}
	})
}

func TestRunExplainsAnAllowedConnectionThatFailed(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	h := lab.NewHost(t)
	got := lab.Plain.Run(t, runShell("curl -s https://"+h.Name, "--allow", h.Name)...)
	if !strings.HasPrefix(got.Stderr, "postern: "+h.NamePort(443)+" is allowed, but failed: ") || !strings.Contains(got.Stderr, "refused") {
		t.Error(got)
	}
}

func TestRunVerboseSpeaksWhileTheCommandRuns(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t)
	s := lab.Plain.Sandbox(t, "-v")
	s.Run("getent", "ahostsv4", h.Name)
	s.Postern.WaitFor(h.Name)
}

func TestRunExitStatuses(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		bare := lab.File(t, "bare", "exit 9\n")
		lab.Must(t, os.Chmod(bare, 0o755))
		for _, c := range []struct {
			status int
			stderr string
			args   []string
		}{
			{0, "", []string{"true", "--allow"}}, // what follows the command is the command's
			{42, "", []string{"--", "sh", "-c", "sleep 600 & exit 42"}},
			{137, "", []string{"--", "sh", "-c", "kill -KILL $$"}},
			{9, "", []string{"--", bare}},
			{125, "no command", nil},
			{125, "--no-such-flag", []string{"--no-such-flag", "--", "true"}},
			{125, "--publish", []string{"--publish", "70000", "--", "true"}},
			{125, "--socket", []string{"--socket", bare, "--", "true"}},
			{125, "--events", []string{"--events", "/no/such/dir/events", "--", "true"}},
			{125, "NOT_SET", []string{"--secret", "NOT_SET=example.com", "--", "true"}},
			{126, "cannot execute", []string{"--", lab.File(t, "data", "")}},
			{126, "cannot execute", []string{"--", "/"}},
			{127, "not found", []string{"--", "no-such-program"}},
		} {
			result := u.Run(t, append([]string{"postern", "run"}, c.args...)...)
			if result.Code != c.status || !strings.Contains(result.Stderr, c.stderr) || (c.stderr == "") != (result.Stderr == "") {
				t.Errorf("want exit %d and %q: %v", c.status, c.stderr, result)
			}
		}
	})
}

func TestRunWithAnEmptyOrMissingPolicy(t *testing.T) {
	lab.Need(t, "curl")
	eachUser(t, func(t *testing.T, u lab.User) {
		u = u.Fresh(t)
		h := lab.NewHost(t).Web(nil)
		script := "curl -sf http://" + h.Name + " || curl -sf http://" + h.Addr.String() + " || echo refused"
		allowing := "allow: [" + h.Name + "]\n"
		for _, name := range []string{"policy.yaml", "postern.yaml", ".postern.yaml"} {
			lab.Must(t, os.WriteFile(filepath.Join(u.Home, name), []byte(allowing), 0o644))
		}
		for _, flags := range [][]string{
			nil, // a policy in the working directory is never picked up
			{"--policy", lab.File(t, "empty.yaml", "")},
			{"--policy", lab.File(t, "comments.yaml", "# nothing yet\n\n")},
			{"--policy", "policy.yaml", "--offline"},
		} {
			if got := u.Run(t, runShell(script, flags...)...).OK(t); got != "refused\n" {
				t.Errorf("%q: got %q", flags, got)
			}
		}
		missing := u.Run(t, runShell("echo ran", "--policy", "missing.yaml")...)
		if missing.Code != 125 || missing.Stdout != "" || !strings.Contains(missing.Stderr, "missing.yaml") {
			t.Error(missing)
		}
		h.Untouched(t)
		if got := u.Run(t, runShell(script, "--policy", "policy.yaml")...).OK(t); got != h.Greeting() {
			t.Errorf("once allowed: %q", got)
		}
	})
}

func TestRunKeepsUserDirectoryAndEnvironment(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		const value = "sk-the-real-value"
		u = u.With("KEPT=caf\xe9", "ftp_proxy=http://proxy.test", "NO_PROXY=x", "POSTERN_TOKEN=token", "KEY="+value, "COPY=Bearer "+value)
		const about = `id -u; id -g; pwd; umask; ulimit -n; echo "$KEPT"; `
		outside := u.Run(t, "sh", "-c", about).OK(t)
		inside := u.Run(t, runShell(about+`env; echo `+value+`; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true`, "--secret", "KEY=example.com")...).OK(t)
		if !strings.HasPrefix(inside, outside) {
			t.Errorf("outside:\n%s\ninside:\n%s", outside, inside)
		}
		for _, unwanted := range []string{value, "ftp_proxy", "NO_PROXY", "POSTERN_TOKEN"} {
			if strings.Contains(inside, unwanted) {
				t.Errorf("%s is in the sandbox", unwanted)
			}
		}
		key := regexp.MustCompile(`(?m)^KEY=(.+)$`).FindStringSubmatch(inside)
		if key == nil || !strings.Contains(inside, "COPY=Bearer "+key[1]) {
			t.Errorf("no placeholders in:\n%s", inside)
		}
	})
}

func TestRunWithProxyVariables(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	h := lab.NewHost(t).Web(nil)
	got := lab.Plain.Run(t, runShell(`curl -sw '%{remote_ip}:%{remote_port}' https://`+h.Name, "--proxy-env", "--allow", h.Name)...).OK(t)
	if got != h.Greeting()+"192.0.0.1:3128" {
		t.Errorf("got %q", got)
	}
}

func TestServersInsideNeedNoRule(t *testing.T) {
	if _, ok := lab.Child(); ok {
		for _, host := range []string{"127.0.0.1", "::1"} {
			for _, port := range []string{"53", "80", "443", "3128", "8080"} {
				l, err := net.Listen("tcp", net.JoinHostPort(host, port))
				lab.Must(t, err)
				go lab.Accept(l, func(conn net.Conn) { _, _ = conn.Write([]byte("!")) })
				conn, err := net.Dial("tcp", l.Addr().String())
				lab.Must(t, err)
				_, err = conn.Read(make([]byte, 1))
				lab.Must(t, err)
			}
		}
		return
	}
	self := lab.Self(t)
	eachUser(t, func(t *testing.T, u lab.User) {
		if result := u.Run(t, append([]string{"postern", "run", "--"}, self...)...); result.Code != 0 || result.Stderr != "" {
			t.Error(result)
		}
	})
}

func TestRunPublishesPorts(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		node := lab.NewNode(t)
		s := u.In(node).Sandbox(t, "--publish", "8080:80", "--publish", "3000", "--offline")
		for hostPort, address := range map[int]string{8080: "127.0.0.1:80", 3000: "[::1]:3000"} {
			server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(address)) })}
			go server.Serve(s.Listen(t, address)) //nolint:errcheck // it ends with the listener
			if _, body, err := lab.Get(node.Client(t), "http://127.0.0.1:"+strconv.Itoa(hostPort)); body != address {
				t.Errorf("port %d: %q, %v", hostPort, body, err)
			}
		}
		taken := u.In(node).Run(t, runShell("echo ran", "--publish", "8080:80")...)
		if taken.Code != 125 || taken.Stdout != "" || !strings.Contains(taken.Stderr, "8080") {
			t.Error(taken)
		}
	})
}

func TestKillingPosternLeavesNoProcess(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		p := u.Start(t, runShell(`trap '' HUP TERM; setsid sleep 600 & readlink /proc/self/ns/pid; sleep 600`)...)
		p.WaitFor("]\n")
		namespace := strings.TrimSpace(p.Stdout())
		if len(livingIn(namespace)) < 3 {
			t.Fatalf("%s holds only %v", namespace, livingIn(namespace))
		}
		p.Signal(os.Kill)
		lab.Eventually(t, "the sandbox's processes end", func() bool { return len(livingIn(namespace)) == 0 })
	})
}

// livingIn lists the processes of a PID namespace that are not zombies.
func livingIn(namespace string) (living []string) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		stat, _ := os.ReadFile(dir + "/stat")
		if target, _ := os.Readlink(dir + "/ns/pid"); target == namespace && !strings.Contains(string(stat), ") Z ") {
			living = append(living, string(stat))
		}
	}
	return living
}
