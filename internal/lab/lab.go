// Package lab is the sealed network in which tests and benchmarks move traffic.
//
//	Node (this process)          Internet
//	198.51.100.10 ──── veth ──── 198.51.100.1    router
//	more by NewNode ── veth ──── 198.51.100.53   DNS
//	                             198.51.100.64+  public hosts
//	                             10.20.0.0/24    private hosts
//
// Main runs the program again in new network, mount and process namespaces. No route leads out of
// them, and no process outlives them.
package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// The lab's fixtures. Main sets them before any test runs.
var (
	// Node is where this process and Postern run.
	Node *Namespace
	// Internet holds the mock servers.
	Internet *Namespace
	// Root runs programs as root.
	Root User
	// Plain runs them with no privileges.
	Plain User
	// CA signs the mock servers' certificates. It is one of the system's roots in the lab.
	CA *Authority
	// Dir is readable by every user, and is removed with the lab.
	Dir string
	// Repo is the checkout.
	Repo string
)

// T is the part of testing.TB that the lab uses, so that benchmarks can be plain programs.
type T interface {
	Name() string
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

const (
	stageVar = "LAB_STAGE"
	dirVar   = "LAB_DIR"
	repoVar  = "LAB_REPO"
	// rootVar is set when the lab's root is the machine's, rather than a user namespace's.
	rootVar = "LAB_REAL_ROOT"
)

// Main calls run inside a new lab, and exits with its status. Call it from TestMain with m.Run.
// The commands that match the package patterns in build are compiled first, and put on PATH.
func Main(run func() int, build ...string) {
	code, err := runStage(run, build)
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		code = 1
	}
	os.Exit(code)
}

func runStage(run func() int, build []string) (int, error) {
	Dir, Repo = os.Getenv(dirVar), os.Getenv(repoVar)
	if len(os.Args) > 1 && os.Args[1] == AgentArg {
		return 0, serveAgent()
	}
	switch os.Getenv(stageVar) {
	case "":
		return enter(build)
	case "init":
		return runInit()
	case "inside":
		if err := furnish(); err != nil {
			return 0, err
		}
	}
	return run(), nil
}

// enter runs outside the lab, where the Go tool can still fetch modules.
func enter(build []string) (code int, err error) {
	// A short path, since Unix sockets are made below it.
	if Dir, err = os.MkdirTemp("/tmp", "lab"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(Dir)
	if err := prepare(build); err != nil {
		return 0, err
	}
	cmd := again("init", dirVar+"="+Dir, repoVar+"="+Repo)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Pdeathsig: syscall.SIGKILL,
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
	}
	if os.Geteuid() == 0 {
		cmd.Env = append(cmd.Env, rootVar+"=1")
	} else {
		mapSelf(cmd.SysProcAttr, 0)
	}
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process.
	if err := startRelayingSignals(cmd); err != nil {
		return 0, fmt.Errorf("cannot make namespaces (allow user namespaces, or run as root): %w", err)
	}
	var exit *exec.ExitError
	if err := cmd.Wait(); err != nil && !errors.As(err, &exit) {
		return 0, err
	}
	return exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), reportRaces()
}

// runInit is process 1 of the lab. It reaps orphans, and its exit ends whatever is left.
func runInit() (int, error) {
	if err := mountFiles(); err != nil {
		return 0, err
	}
	cmd := again("inside")
	if err := startRelayingSignals(cmd); err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == cmd.Process.Pid {
			return exitCode(status), nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, err
		}
	}
}

func furnish() error {
	for _, step := range []func() error{buildNetwork, trustCA, addUsers, serveDNS} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func again(stage string, env ...string) *exec.Cmd {
	cmd := exec.Command(Executable(), os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(append(os.Environ(), env...), stageVar+"="+stage, "GORACE="+raceOptions)
	return cmd
}

// mapSelf asks for a user namespace in which this process's user and group are id.
func mapSelf(attr *syscall.SysProcAttr, id int) {
	attr.Cloneflags |= syscall.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}}
}

func startRelayingSignals(cmd *exec.Cmd) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	return nil
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
