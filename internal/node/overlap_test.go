package node

import (
	"context"
	"errors"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
)

// busyElsewhere is a cluster in which another node has a sandbox that needs every record.
type busyElsewhere struct{ alone }

func (busyElsewhere) SandboxNeeding(ctx context.Context, _ string) string {
	if ctx.Err() != nil {
		return "" // as for any node that does not answer
	}
	return "the sandbox box on the node b"
}

func TestACallerWhoHangsUpRemovesNothingThatAnotherNodeNeeds(t *testing.T) {
	n := open(t, new(store.Memory))
	setProject(t, n, "web", "")
	n.opts.Cluster = busyElsewhere{}
	ctx, hangUp := context.WithCancel(t.Context())
	hangUp()
	if err := n.RemoveProject(ctx, Owner(), "web", nil); !client.IsCode(err, client.CodeConflict) {
		t.Errorf("got %v, want a conflict", err)
	}
}

// interrupted is a store that lets something happen just before each commit, or fail it.
type interrupted struct {
	store.Store
	before func() error
}

func (s interrupted) Commit(ctx context.Context, txn store.Txn) (int64, error) {
	if err := s.before(); err != nil {
		return 0, err
	}
	return s.Store.Commit(ctx, txn)
}

func TestNoSandboxComesToNeedARecordThatIsBeingRemoved(t *testing.T) {
	const secret = "secrets: [{env: KEY, hosts: [example.com]}]"
	ctx, owner := t.Context(), Owner()
	for name, c := range map[string]struct{ remove, use func(*Node) error }{
		"project": {
			func(n *Node) error { return n.RemoveProject(ctx, owner, "web", nil) },
			func(n *Node) error { return create(t, n, "late", "web", "") },
		},
		"secret": {
			func(n *Node) error { return n.RemoveSecret(ctx, owner, "KEY", nil) },
			func(n *Node) error { return create(t, n, "late", "", secret) },
		},
		"set": {
			func(n *Node) error { return n.RemoveSet(ctx, owner, "corp", nil) },
			func(n *Node) error {
				_, err := n.Merge(ctx, owner, "box", nil, client.RulesText("allow: [corp]"))
				return err
			},
		},
	} {
		n := open(t, new(store.Memory))
		setProject(t, n, "web", "")
		_, badSecret := n.SetSecret(ctx, owner, "KEY", nil, "value")
		_, badSet := n.PutSet(ctx, owner, "corp", nil, client.Rules(`["corp.example"]`))
		check(t, errors.Join(badSecret, badSet, create(t, n, "box", "", "")))
		var used error
		n.opts.Shared = interrupted{n.opts.Shared, func() error {
			used = c.use(n)
			return errors.New("the disk is full")
		}}
		if err := c.remove(n); err == nil || !client.IsCode(used, client.CodeConflict) {
			t.Errorf("%s: its use during the removal got %v, want a conflict; the removal got %v", name, used, err)
		} else if err := c.use(n); err != nil {
			t.Errorf("%s: after the removal has failed: %v", name, err)
		}
	}
}
