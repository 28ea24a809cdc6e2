package node

import (
	"context"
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
