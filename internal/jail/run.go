package jail

import (
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Command is a program to run in a jail.
type Command struct {
	Args []string
	// Env is the whole environment of the main command. For any other it is laid over that one.
	Env []string
	// Stdio holds standard input, output and error.
	Stdio [3]*os.File
	// Signals, from CatchSignals, are passed on to the command. It may be nil.
	Signals <-chan os.Signal
}

// CatchSignals keeps this process alive through the signals that are meant for a command, from now
// until it exits.
func CatchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, s := range passedOn() {
		catch(signals, s)
	}
	// A reader of Postern's messages that goes away must not take the network with it.
	signal.Ignore(unix.SIGPIPE)
	return signals
}

// Run runs the jail's main command and returns its exit status. By then no process of the sandbox
// is left. On a terminal the command is a job of its own, and Postern stops and continues with it.
func (j *Jail) Run(c Command) (int, error) {
	conn, theirs, err := wirePair()
	if err != nil {
		return 0, err
	}
	defer conn.close()
	err = j.tell(message{"op": {opSession}}.withFlag("main", true), theirs)
	_ = unix.Close(theirs)
	if err != nil {
		return 0, err
	}

	s := session{wire: conn, terminal: descriptor(c.Stdio[0])}
	s.ownGroup = controls(s.terminal) && controls(descriptor(c.Stdio[1]))
	defer reclaimTerminal(s.terminal)
	status, err := s.run(c, message{}.withFlag("group", s.ownGroup).withFlag("foreground", s.ownGroup && inForeground(s.terminal)))
	if err != nil {
		return 0, explain(err)
	}
	j.signalled = s.fatal != 0
	j.interrupted = s.ownGroup && s.fatal == unix.SIGINT && !s.passedInterrupt.Load()
	return status, nil
}

// Signalled reports whether a signal ended the main command.
func (j *Jail) Signalled() bool { return j.signalled }

// ShareInterrupt does not return if Ctrl-C ended the main command. The key reached the command's
// group alone; a script that started Postern stops only if it gets the signal too, and sees Postern
// die of it.
func (j *Jail) ShareInterrupt() {
	if j.interrupted {
		signal.Reset(unix.SIGINT)
		raise(unix.SIGINT)
	}
}

// descriptor is f.Fd without its side effect, which is to make the file blocking for all who share it.
func descriptor(f syscall.Conn) int {
	n := -1
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n = int(fd) })
	}
	return n
}

// A session is the outside end of one command.
type session struct {
	terminal int
	ownGroup bool // the command is a job of its own on Postern's terminal

	fatal           unix.Signal // what ended the command, if a signal did
	passedInterrupt atomic.Bool // Postern got a SIGINT itself

	mu   sync.Mutex // orders come from two goroutines
	wire *wire
}

// run starts c, with the further settings in request, and waits for it to end.
func (s *session) run(c Command, request message) (int, error) {
	request["arg"], request["env"] = c.Args, c.Env
	if err := s.wire.send(request, descriptor(c.Stdio[0]), descriptor(c.Stdio[1]), descriptor(c.Stdio[2])); err != nil {
		return 0, err
	}
	done := make(chan struct{})
	defer close(done)
	go s.passSignals(c.Signals, done)
	for {
		news, _, err := s.wire.receive()
		if err != nil {
			return 0, err
		}
		if news.get("op") != opStopped {
			s.fatal = unix.Signal(news.getInt("signal"))
			return news.getInt("status"), news.failure()
		}
		if s.ownGroup {
			s.stopWith(unix.Signal(news.getInt("signal")))
		}
	}
}

func (s *session) passSignals(signals <-chan os.Signal, done <-chan struct{}) {
	for {
		select {
		case caught := <-signals:
			if number, ok := caught.(unix.Signal); ok {
				s.passedInterrupt.CompareAndSwap(false, number == unix.SIGINT)
				s.order(message{"op": {opSignal}}.withInt("signal", int(number)))
			}
		case <-done:
			return
		}
	}
}

// stopWith shows the user's shell that the command has stopped, and then resumes it as the shell
// resumes Postern: in the foreground or the background.
func (s *session) stopWith(signal unix.Signal) {
	switch {
	case signal != unix.SIGTTIN && signal != unix.SIGTTOU:
		raise(unix.SIGTSTP)
	case !inForeground(s.terminal):
		raise(signal)
	default:
		// `fg` gave Postern the terminal while the command ran, and the command now wants it.
	}
	// With no shell to take it, the terminal is still the command's.
	s.order(message{"op": {opResume}}.withFlag("foreground", inForeground(s.terminal)))
}

// order needs no result: if init is gone, run learns of it.
func (s *session) order(m message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.wire.send(m)
}
