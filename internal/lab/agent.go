package lab

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// AgentArg makes this program the command of a Sandbox. It introduces itself on standard output,
// and then runs each argument list that arrives on standard input.
const AgentArg = "lab-agent"

type introduction struct {
	Namespace string // the link /proc/self/ns/net
	Env       []string
	Roots     []byte // the bundle that programs in the sandbox trust
}

func serveAgent() error {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	namespace, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return err
	}
	roots, _ := os.ReadFile(os.Getenv("SSL_CERT_FILE"))
	err = out.Encode(introduction{Namespace: namespace, Env: os.Environ(), Roots: roots})
	for err == nil {
		var argv []string
		if err = in.Decode(&argv); err == nil {
			err = out.Encode(runForAgent(argv))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func runForAgent(argv []string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Run(); cmd.ProcessState == nil {
		return Result{Args: argv, Stderr: err.Error(), Code: 127}
	}
	return Result{Args: argv, Stdout: stdout.String(), Stderr: stderr.String(),
		Code: exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus))}
}

// Self returns a command line that runs the current top-level test again, wherever it is started.
// There Child returns args, and the test does its part and returns.
func Self(t T, args ...string) []string {
	test, _, _ := strings.Cut(t.Name(), "/")
	return append([]string{Executable(), "-test.run=^" + test + "$", "--"}, args...)
}

// Child reports whether this process was started by Self, and with which arguments.
func Child() (args []string, ok bool) {
	if len(os.Args) < 3 || os.Args[2] != "--" {
		return nil, false
	}
	return os.Args[3:], true
}
