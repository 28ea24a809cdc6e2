package cli

import (
	"context"
	"fmt"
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
	warning := make(chan string, 1)
	go func() { warning <- lossWarning(r.host.Drain(ctx, client.MaxDrain)) }()
	for slow := time.After(quietDrain); ; {
		select {
		case <-slow:
			r.notef("the command has ended, and its last bytes are still being sent; Ctrl-C gives up")
		case caught := <-signals:
			if caught != unix.SIGWINCH {
				r.notef("gave up, and the command's last bytes may be lost")
				return
			}
		case text := <-warning:
			if text != "" {
				r.notef("%s", text)
			}
			return
		}
	}
}

// lossWarning returns what to say of a drain, or "".
func lossWarning(drained client.Drained, err error) string {
	switch {
	case drained.Unfinished > 0:
		return fmt.Sprintf("%d of the command's connections did not finish, and their last bytes may be lost", drained.Unfinished)
	case err != nil && !client.IsCode(err, client.CodeNotFound): // else a removal ended the command
		return fmt.Sprintf("the command's last bytes may be lost: %v", err)
	}
	return ""
}
