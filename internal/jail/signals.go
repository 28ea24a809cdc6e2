package jail

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// signalLag is how much later than Postern's word of a signal init may notice its own copy.
const signalLag = 100 * time.Millisecond

// passedOn lists the signals that Postern and init outlive, and that are the command's to act on.
func passedOn() []os.Signal {
	return []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH}
}

// catch is signal.Notify, except for a signal that was ignored at start, as under nohup. That
// stays ignored, so that the command inherits it so.
func catch(c chan<- os.Signal, s os.Signal) {
	if !signal.Ignored(s) {
		signal.Notify(c, s)
	}
}

// groupSignals tells a signal sent to Postern's process group, such as Ctrl-C in a pipeline, from
// one sent to Postern alone. A command in that group has had the first kind already, and many
// programs take a second Ctrl-C as "quit at once". Init is in the group, so it gets that kind too.
type groupSignals struct {
	ready chan struct{}
	seen  map[os.Signal]chan os.Signal
}

func watchGroupSignals() *groupSignals {
	g := &groupSignals{ready: make(chan struct{}), seen: map[os.Signal]chan os.Signal{}}
	go func() {
		defer close(g.ready)
		for _, s := range passedOn() {
			g.seen[s] = make(chan os.Signal, 1)
			catch(g.seen[s], s)
		}
	}()
	return g
}

// forget drops the signals that came before there was a command to get them.
func (g *groupSignals) forget() {
	<-g.ready
	for _, c := range g.seen {
		select {
		case <-c:
		default:
		}
	}
}

// saw reports whether init got a signal that Postern says it got.
func (g *groupSignals) saw(s unix.Signal) bool {
	select {
	case <-g.seen[s]:
		return true
	case <-time.After(signalLag):
		return false
	}
}
