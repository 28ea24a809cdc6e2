package node

import (
	"sync/atomic"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
)

type totals struct{ allowed, refused, sent, received atomic.Int64 }

// record takes every event of every sandbox.
func (n *Node) record(e event.Event) {
	if e.Allowed {
		n.totals.allowed.Add(1)
		n.totals.sent.Add(e.Sent)
		n.totals.received.Add(e.Received)
	} else {
		n.totals.refused.Add(1)
	}
	n.opts.Events.Record(e)
}

// Stats are figures of the whole node. The counts of events and bytes are since it started.
type Stats struct {
	Sandboxes                 map[string]int64 // by state
	Connections, Flows        int64
	Allowed, Refused, Dropped int64
	Sent, Received            int64
}

// Stats returns the node's figures, which a token for one project may not see.
func (n *Node) Stats(c Caller) (Stats, error) {
	if err := c.Need(client.ScopeRead); err != nil {
		return Stats{}, err
	}
	if c.Project != "" {
		return Stats{}, fail(client.CodePermissionDenied, "the figures cover every project, and this token is for %s alone", c.Project)
	}
	stats := Stats{
		Sandboxes: map[string]int64{client.StateRunning: 0, client.StateOffline: 0, client.StateDetached: 0},
		Allowed:   n.totals.allowed.Load(), Refused: n.totals.refused.Load(), Dropped: int64(n.opts.Events.Dropped()),
		Sent: n.totals.sent.Load(), Received: n.totals.received.Load(),
	}
	for _, s := range n.all() {
		st := s.state.Load()
		if st == nil {
			continue
		}
		if stats.Sandboxes[st.condition()]++; st.gateway != nil {
			open := st.gateway.Stats()
			stats.Connections += int64(open.Connections)
			stats.Flows += int64(open.Flows)
		}
	}
	return stats, nil
}
