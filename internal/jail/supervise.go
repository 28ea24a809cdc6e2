package jail

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/jail/launch"
)

// A supervisor is the part of init that starts commands, reports on them and reaps orphans.
type supervisor struct {
	spawner      *spawner
	awaitNetwork func() error
	signals      *groupSignals
	mainStarted  chan struct{}

	mu       sync.Mutex // held across a fork, so that the reaper knows every child that it finds
	sessions map[int]*wire
	mainPID  int
	mainEnv  []string
	ended    bool
}

func newSupervisor(s *spawner, awaitNetwork func() error) *supervisor {
	return &supervisor{
		spawner: s, awaitNetwork: awaitNetwork, signals: watchGroupSignals(),
		mainStarted: make(chan struct{}), sessions: map[int]*wire{},
	}
}

// serve runs one command for whoever is at the other end of fd. The sandbox ends with its main one.
func (s *supervisor) serve(fd int, main bool) {
	session, err := newWire(fd)
	if err != nil {
		return
	}
	defer session.close()
	request, stdio, err := session.receive()
	if err != nil {
		return
	}
	pid, err := s.start(session, request, stdio, main)
	// A pipe must be the command's alone, to end when it closes it. A terminal is needed to resume.
	terminal := -1
	if err == nil && request.has("group") {
		terminal, stdio = stdio[0], stdio[1:]
		defer unix.Close(terminal)
	}
	closeAll(stdio)
	if err != nil {
		_ = session.send(report(err))
		return
	}
	s.obey(session, request, pid, terminal)
}

func (s *supervisor) start(session *wire, request message, stdio []int, main bool) (int, error) {
	if len(stdio) != 3 || !request.has("arg") {
		return 0, errors.New("a command needs a name and three descriptors")
	}
	if err := s.awaitNetwork(); err != nil {
		return 0, err
	}
	if !main {
		<-s.mainStarted
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return 0, errInitGone
	}
	if main {
		s.signals.forget()
	} else {
		request["env"] = overlay(slices.Clone(s.mainEnv), request["env"])
	}
	pid, err := s.spawner.spawn(request, stdio)
	if err != nil {
		return 0, err
	}
	s.sessions[pid] = session
	if main {
		s.mainPID, s.mainEnv = pid, request["env"]
		close(s.mainStarted)
		go s.reap()
	}
	return pid, nil
}

// obey passes a session's orders on to its command, and hangs the command up when the session ends.
func (s *supervisor) obey(session *wire, request message, pid, terminal int) {
	for {
		order, fds, err := session.receive()
		closeAll(fds)
		signal := unix.Signal(order.getInt("signal"))
		switch {
		case err != nil:
			s.kill(pid, true, unix.SIGHUP)
			return
		case order.get("op") == opResume:
			if order.has("foreground") {
				giveTerminal(terminal, pid)
			}
			s.kill(pid, true, unix.SIGCONT)
		case request.has("session"):
			s.kill(pid, true, signal)
		case !s.signals.saw(signal):
			s.kill(pid, false, signal)
		case request.has("group"):
			s.kill(pid, true, signal)
		}
	}
}

// kill signals a command or its group, unless it has ended and its number may be another's.
func (s *supervisor) kill(pid int, group bool, signal unix.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[pid] == nil {
		return
	}
	if group {
		pid = -pid
	}
	_ = unix.Kill(pid, signal)
}

// reap collects children until none is left, and only then reports the main command's status: when
// Postern exits, nothing of the sandbox runs any more.
func (s *supervisor) reap() {
	var last func()
	for {
		pid, status, err := launch.Wait(-1, unix.WUNTRACED)
		if err != nil {
			last()
			return
		}
		session, main := s.note(pid, status)
		switch {
		case session == nil:
		case main:
			_ = unix.Kill(-1, unix.SIGKILL)
			last = func() { _ = session.send(statusMessage(status)) }
		default:
			_ = session.send(statusMessage(status))
		}
	}
}

// note returns the session that waits to hear of a child, and whether the main command has ended.
func (s *supervisor) note(pid int, status syscall.WaitStatus) (session *wire, mainEnded bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session = s.sessions[pid]
	if status.Stopped() {
		return session, false
	}
	delete(s.sessions, pid)
	s.ended = s.ended || pid == s.mainPID
	return session, pid == s.mainPID
}

func statusMessage(status syscall.WaitStatus) message {
	switch {
	case status.Stopped():
		return message{"op": {opStopped}}.withInt("signal", int(status.StopSignal()))
	case status.Signaled():
		return message{"op": {opExited}}.withInt("status", statusSignalled+int(status.Signal())).withInt("signal", int(status.Signal()))
	default:
		return message{"op": {opExited}}.withInt("status", status.ExitStatus())
	}
}
