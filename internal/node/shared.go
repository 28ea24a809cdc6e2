package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/policy"
)

// A change to a shared record goes: edit the snapshot, check the result, commit on condition that
// no other node got in between, apply. A change that another node made goes: Refresh, apply.

// A change that keeps losing to other nodes' gives up after this many tries, each after a longer
// random pause.
const (
	maxTries  = 20
	pauseStep = 5 * time.Millisecond
)

// openShared reads the shared records, and gives a new store its CA.
func (n *Node) openShared(ctx context.Context) error {
	n.shared.Store(newShared(n.opts.Config))
	if err := stampFormat(ctx, n.opts.Shared, HeadKey); err != nil {
		return err
	}
	if err := n.Refresh(ctx); err != nil || n.opts.Lone {
		return err
	}
	if sh := n.shared.Load(); sh.ca != nil {
		return n.checkLayers(sh, sh, impact{defaults: true})
	}
	_, err := n.changeShared(ctx, Owner(), caKey, nil, func(sh *shared) (any, error) {
		if sh.ca != nil { // another node was first
			return n.seal(caKey, string(sh.ca.Marshal())), nil
		}
		ca, err := trust.NewCA()
		if err != nil {
			return nil, err
		}
		return n.seal(caKey, string(ca.Marshal())), nil
	})
	return err
}

// SharedRevision returns the revision of HeadKey up to which this node has the shared records.
func (n *Node) SharedRevision() int64 { return n.shared.Load().revisions[HeadKey] }

// Refresh reads the shared records again. When it returns, what changed in them is in force for
// every sandbox. Whoever shares the store with other nodes calls it after their writes.
func (n *Node) Refresh(ctx context.Context) error {
	n.sharing.Lock()
	defer n.sharing.Unlock()
	return n.refresh(ctx)
}

func (n *Node) refresh(ctx context.Context) error {
	listing, err := n.opts.Shared.List(ctx, SharedPrefix)
	if err != nil {
		return err
	}
	old := n.shared.Load()
	head := slices.IndexFunc(listing, func(e store.Entry) bool { return e.Key == HeadKey })
	if head < 0 || listing[head].Revision <= old.revisions[HeadKey] {
		return nil // nothing new, or a copy that has yet to see this node's own last write
	}
	if err := checkFormat(listing[head]); err != nil {
		return err
	}
	next, err := n.advance(old, old.changesTo(listing)...)
	if err == nil {
		n.apply(ctx, old, next)
	}
	return err
}

// Reload puts a new config file in force, or on an error keeps the old one.
func (n *Node) Reload(ctx context.Context, file policy.Config) error {
	n.sharing.Lock()
	defer n.sharing.Unlock()
	old := n.shared.Load()
	next := *old
	next.file, next.config = file, overlay(file, old.defaults.value.Spec, old.sets)
	if err := n.check(old, &next); err != nil {
		return err
	}
	if err := n.engine.Reload(file); err != nil {
		return err
	}
	n.apply(ctx, old, &next)
	return nil
}

// changeShared is the one path by which this node changes a shared record. From the latest
// snapshot, edit returns the key's new value, or nil to delete it. It may be called again.
func (n *Node) changeShared(ctx context.Context, c Caller, key string, match Match, edit func(*shared) (any, error)) (*shared, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	n.sharing.Lock()
	defer n.sharing.Unlock()
	var next *shared
	err := n.untilCommitted(ctx, func(old *shared) error {
		entry, err := n.propose(old, key, match, edit)
		if err == nil && entry.Revision == 0 {
			err = n.setLeaving(key)
			defer n.clearLeaving()
		}
		if err == nil {
			next, err = n.commitShared(ctx, old, entry)
		}
		return err
	})
	return next, err
}

// setLeaving keeps sandboxes from coming to need a record while its removal is stored. It checks
// once more that none does, since the earlier check could not see a create or a change under way.
func (n *Node) setLeaving(key string) error {
	n.swap.Lock()
	defer n.swap.Unlock()
	if user := n.SandboxNeeding(key); user != "" {
		return fail(client.CodeConflict, "%s is in use by %s", recordName(key), user)
	}
	n.leaving = key
	return nil
}

func (n *Node) clearLeaving() {
	n.swap.Lock()
	defer n.swap.Unlock()
	n.leaving = ""
}

// untilCommitted gives commit the latest snapshot, for as long as other nodes get in before it.
func (n *Node) untilCommitted(ctx context.Context, commit func(old *shared) error) error {
	for try := 1; try <= maxTries; try++ {
		if err := commit(n.shared.Load()); !errors.Is(err, store.ErrConflict) {
			return err
		}
		time.Sleep(rand.N(time.Duration(try) * pauseStep))
		if err := n.refresh(ctx); err != nil {
			return err
		}
	}
	return fail(client.CodeUnavailable, "other nodes keep changing the shared records: try again")
}

// propose returns the entry that edit makes, once it is known to leave a sound snapshot.
func (n *Node) propose(old *shared, key string, match Match, edit func(*shared) (any, error)) (store.Entry, error) {
	entry := store.Entry{Key: key}
	if err := match.check(old.revisions[key]); err != nil {
		return entry, err
	}
	value, err := edit(old)
	if err == nil && value != nil {
		entry.Revision = old.revisions[HeadKey] + 1 // stands in until the commit
		entry.Value, err = json.Marshal(value)
	}
	if err != nil {
		return entry, err
	}
	next, err := n.advance(old, entry)
	if err != nil {
		return entry, invalid(err)
	}
	return entry, n.check(old, next)
}

func (n *Node) commitShared(ctx context.Context, old *shared, entries ...store.Entry) (*shared, error) {
	head := store.Entry{Key: HeadKey, Value: formatValue()}
	txn := store.Txn{If: map[string]int64{HeadKey: old.revisions[HeadKey]}, Put: map[string][]byte{HeadKey: head.Value}}
	for _, entry := range entries {
		if entry.Revision == 0 {
			txn.Delete = append(txn.Delete, entry.Key)
		} else {
			txn.Put[entry.Key] = entry.Value
		}
	}
	var err error
	if head.Revision, err = n.opts.Shared.Commit(ctx, txn); err != nil {
		return nil, err
	}
	changes := []store.Entry{head}
	for _, entry := range entries {
		if entry.Revision != 0 {
			entry.Revision = head.Revision
		}
		changes = append(changes, entry)
	}
	next, err := n.advance(old, changes...)
	if err == nil {
		n.apply(ctx, old, next)
	}
	return next, err
}

// removeShared deletes a record, unless user names something that still needs it.
func (n *Node) removeShared(ctx context.Context, c Caller, kind, prefix, name string, match Match, user func(*shared) string) error {
	var elsewhere string
	if prefix != tokenPrefix && c.Can(client.ScopeAdmin) {
		// The removal outlasts a caller who hangs up, so the question must: no answer counts as no.
		elsewhere = n.opts.Cluster.SandboxNeeding(context.WithoutCancel(ctx), prefix+name)
	}
	_, err := n.changeShared(ctx, c, prefix+name, match, func(sh *shared) (any, error) {
		if sh.revisions[prefix+name] == 0 {
			return nil, notFound(kind, name)
		}
		if user := cmp.Or(user(sh), elsewhere); user != "" {
			return nil, fail(client.CodeConflict, "the %s %s is in use by %s", kind, name, user)
		}
		return nil, nil
	})
	return err
}
