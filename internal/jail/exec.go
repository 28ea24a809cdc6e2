package jail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/postern-sh/postern/internal/unixsock"
)

const (
	// acceptPause keeps a lack of descriptors from becoming a busy loop.
	acceptPause = 100 * time.Millisecond
	// maxHeldOutput is more than the kernel buffers for a terminal.
	maxHeldOutput = 1 << 20
)

// ServeExec lets whoever connects to the Unix socket l run a command in the jail, until l is closed.
// Each connection is handed to init, so Postern carries none of a command's input or output.
func (j *Jail) ServeExec(l net.Listener) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		if unixConn, ok := conn.(*net.UnixConn); ok {
			_ = j.tell(message{"op": {opSession}}, descriptor(unixConn))
		}
		_ = conn.Close()
	}
}

// Exec runs a further command in the jail that serves socket, and returns its exit status. An
// offline command gets a network namespace of its own, with loopback alone.
func Exec(ctx context.Context, socket string, c Command, offline bool) (int, error) {
	conn, err := unixsock.Dial(ctx, socket)
	if err != nil {
		return 0, fmt.Errorf("reach the sandbox at %s: %w", socket, err)
	}
	s := session{wire: &wire{conn}}
	defer s.wire.close()
	request := message{}.withFlag("session", true).withFlag("offline", offline)
	if dir, err := os.Getwd(); err == nil {
		request.add("dir", dir)
	}
	if term.IsTerminal(descriptor(c.Stdio[0])) && term.IsTerminal(descriptor(c.Stdio[1])) {
		return s.runOnPTY(c, request.withFlag("terminal", true))
	}
	return s.run(c, request)
}

// runOnPTY gives c a terminal of its own, joined to the user's. The user's belongs to another
// session than the sandbox's, so it could not be the command's controlling terminal.
func (s *session) runOnPTY(c Command, request message) (int, error) {
	in, out := c.Stdio[0], c.Stdio[1]
	outer, inner, err := openPTY(in)
	if err != nil {
		return 0, fmt.Errorf("open a terminal: %w", err)
	}
	defer outer.Close()
	defer inner.Close()
	before, err := term.MakeRaw(descriptor(in))
	if err != nil {
		return 0, fmt.Errorf("set up the terminal: %w", err)
	}
	defer func() { _ = term.Restore(descriptor(in), before) }()
	defer followSize(in, outer)()

	stopped := make(chan struct{})
	go func() { _, _ = io.Copy(outer, in) }()
	go func() {
		defer close(stopped)
		_, _ = io.Copy(out, outer)
	}()
	for i, f := range c.Stdio {
		if term.IsTerminal(descriptor(f)) {
			c.Stdio[i] = inner
		}
	}
	status, err := s.run(c, request)
	_ = outer.SetReadDeadline(time.Now())
	<-stopped
	drain(out, descriptor(outer))
	return status, err
}

// openPTY returns the two ends of a new terminal with the settings of another.
func openPTY(like *os.File) (outer, inner *os.File, err error) {
	blocking, inner, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	if settings, err := unix.IoctlGetTermios(descriptor(like), unix.TCGETS); err == nil {
		_ = unix.IoctlSetTermios(descriptor(inner), unix.TCSETS, settings)
	}
	// Only a non-blocking file takes deadlines, but programs expect their terminal to block.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.SetNonblock(fd, true), unix.SetNonblock(descriptor(inner), false))
	}
	if err != nil {
		return nil, nil, errors.Join(err, inner.Close())
	}
	return os.NewFile(uintptr(fd), "terminal"), inner, nil
}

// followSize keeps one terminal the size of another, until stop is called.
func followSize(from, to *os.File) (stop func()) {
	resize := func() {
		if size, err := unix.IoctlGetWinsize(descriptor(from), unix.TIOCGWINSZ); err == nil {
			_ = unix.IoctlSetWinsize(descriptor(to), unix.TIOCSWINSZ, size)
		}
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	resize()
	go func() {
		for range resized {
			resize()
		}
	}()
	return func() {
		signal.Stop(resized)
		close(resized)
	}
}

// drain copies what a non-blocking terminal still holds. It does not wait for its end, since what
// the command left running may keep it open.
func drain(to io.Writer, terminal int) {
	b := make([]byte, 4096)
	for left := maxHeldOutput; left > 0; {
		n, _ := unix.Read(terminal, b)
		if n <= 0 {
			return
		}
		_, _ = to.Write(b[:n])
		left -= n
	}
}
