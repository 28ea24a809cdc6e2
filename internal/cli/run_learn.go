package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/policy"
)

// maxSeen bounds a learning run's memory. Each distinct host, port and inspected path takes one.
const maxSeen = 500_000

// A learner notes what passed during a run, and writes the policy that allows just that.
type learner struct {
	file      string
	overwrite bool

	mu   sync.Mutex
	seen map[policy.Seen]struct{}
}

// newLearner checks now that the file can be written, and not after a job of an hour.
func newLearner(file string, overwrite bool) (*learner, error) {
	info, err := os.Lstat(file)
	switch {
	case err == nil && info.IsDir():
		return nil, fmt.Errorf("--learn: %s is a directory", file)
	case err == nil && !overwrite:
		return nil, withHint(fmt.Errorf("--learn: %s exists already", file), "choose another name, or add --overwrite")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("--learn: %w", err)
	}
	if err := unix.Access(filepath.Dir(file), unix.W_OK); err != nil {
		return nil, fmt.Errorf("--learn: cannot write in %s: %w", filepath.Dir(file), err)
	}
	return &learner{file: file, overwrite: overwrite, seen: map[policy.Seen]struct{}{}}, nil
}

func (l *learner) record(e event.Event) {
	conn, ok := eventConn(cmp.Or(e.Host, e.Address.String()), e.Port, e.Protocol)
	if !ok || !e.Allowed || e.Search || e.Stage == event.DNS && e.Error != "" {
		return
	}
	if e.Stage == event.DNS {
		conn.Port, conn.Proto = 0, policy.TCP
	} else if e.Address.IsValid() {
		conn.Addr = e.Address
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.seen) <= maxSeen {
		l.seen[policy.Seen{Conn: conn, Method: e.Method, Path: e.Path, Wrote: e.Reason == string(policy.ReasonReadOnly)}] = struct{}{}
	}
}

func (l *learner) write(a *app, layers policy.Layers) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.seen) > maxSeen {
		return fmt.Errorf("--learn: the command made more than %d different requests, so no policy was written", maxSeen)
	}
	spec, err := policy.Learn(layers, slices.Collect(maps.Keys(l.seen)))
	if err != nil {
		return fmt.Errorf("--learn: %w", err)
	}
	if err := l.save(spec.YAML()); err != nil {
		a.notef("this is the policy that was learned:\n%s", spec.YAML())
		return fmt.Errorf("--learn: %w", err)
	}
	a.notef("wrote %s; read it, then run with --policy %[1]s", l.file)
	return nil
}

// save never writes through the file's name, where the command may have left a symlink by now.
func (l *learner) save(content []byte) error {
	name := l.file
	if l.overwrite {
		name += "." + rand.Text()[:8]
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err == nil && l.overwrite {
		err = os.Rename(name, l.file)
	}
	if err != nil {
		_ = os.Remove(name)
	}
	return err
}
