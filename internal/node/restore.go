package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/store"
)

// Restore brings back the sandboxes of the node's last run, and removes what that run left behind.
// Call it once, after the node's own ports are reserved and before the API answers.
func (n *Node) Restore(ctx context.Context) error {
	if n.opts.ProxyAddress != "" {
		if err := n.openProxy(); err != nil {
			return err
		}
	}
	if err := stampFormat(ctx, n.opts.Local, localFormatKey); err != nil {
		return err
	}
	entries, err := n.opts.Local.List(ctx, sandboxPrefix)
	if err != nil {
		return err
	}
	states, err := decodeSandboxes(entries)
	if err != nil {
		return err
	}
	for _, st := range states {
		if err := n.restore(ctx, st); err != nil {
			return fmt.Errorf("sandbox %s: %w", st.Name, err)
		}
	}
	return n.sweepLinks()
}

// decodeSandboxes returns the oldest first, which is the order in which they joined their groups.
func decodeSandboxes(entries []store.Entry) ([]*state, error) {
	states := make([]*state, len(entries))
	for i, entry := range entries {
		states[i] = &state{revision: entry.Revision, restored: true}
		if err := json.Unmarshal(entry.Value, &states[i].record); err != nil {
			return nil, fmt.Errorf("the record %s: %w", entry.Key, err)
		}
	}
	slices.SortFunc(states, func(a, b *state) int { return a.Created.Compare(b.Created) })
	return states, nil
}

// restore keeps a sandbox that cannot be connected, with the cause, rather than stop the others.
func (n *Node) restore(ctx context.Context, st *state) error {
	s, err := n.claim(Owner(), &st.record)
	if err != nil {
		return err
	}
	defer s.mu.Unlock()
	inUse, err := n.reopen(st)
	if !inUse {
		n.opts.Log.Info("removing a sandbox that ended while the node was down", "sandbox", st.Name)
		return n.remove(ctx, s, &st.record)
	}
	n.swap.RLock()
	defer n.swap.RUnlock()
	known := len(st.Placeholders)
	if err := n.compile(n.shared.Load(), st, st.Layer.Spec); err != nil {
		n.failClosed(st, err)
	}
	if err == nil {
		err = n.connect(s, st)
	}
	if err != nil {
		n.opts.Log.Error("cannot reconnect a sandbox", "sandbox", st.Name, "cause", err)
		st.lost = err.Error()
	}
	s.state.Store(st)
	if len(st.Placeholders) > known {
		return n.resave(ctx, s, *st)
	}
	return nil
}

// reopen finds a sandbox's link again. After a reboot there is none: a sandbox that lived in
// another's namespace or process has ended, and the others get a new link from connect.
func (n *Node) reopen(st *state) (inUse bool, err error) {
	if !st.pinned() {
		return st.Kind != client.KindRun || !st.Owner.gone(), nil
	}
	st.link, err = link.Reopen(n.linkDir(st.Name))
	if errors.Is(err, link.ErrGone) {
		return st.Netns == "", nil
	}
	return true, err
}

// sweepLinks removes the links of creates and removes that a crash cut short.
func (n *Node) sweepLinks() error {
	dirs, err := os.ReadDir(n.linksDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, dir := range dirs {
		if _, st, err := n.find(Owner(), client.ScopeRead, dir.Name()); err != nil || !st.pinned() {
			n.unpin(&record{Name: dir.Name(), Kind: client.KindNetns})
		}
	}
	return nil
}
