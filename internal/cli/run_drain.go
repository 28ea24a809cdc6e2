package cli

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/client"
)

// quietDrain is how long a run may go on after its command before it says why.
const quietDrain = 3 * time.Second

// drain lets the bytes that the command sent last reach their origins, unless a signal comes first.
func (r *run) drain(signals <-chan os.Signal) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	result := make(chan int, 1)
	go func() { result <- r.host.Drain(ctx, client.MaxDrain) }()
	for slow := time.After(quietDrain); ; {
		select {
		case <-slow:
			r.notef("the command has ended, and its last bytes are still being sent; Ctrl-C gives up")
		case caught := <-signals:
			if caught != unix.SIGWINCH {
				r.notef("gave up, and the command's last bytes may be lost")
				return
			}
		case unfinished := <-result:
			if unfinished > 0 {
				r.notef("%d of the command's connections did not finish, and their last bytes may be lost", unfinished)
			}
			return
		}
	}
}
