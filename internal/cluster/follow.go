package cluster

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
)

// followPath answers with a line of JSON for each page.
const followPath = "/peer/v1/follow"

// refollowPause is how long a stream waits to call a node again, or to notice a new one.
const refollowPause = time.Second

// A follower merges the nodes' streams into one.
type follower struct {
	*Cluster
	caller   node.Caller
	query    client.EventQuery
	at       cursor
	arrivals chan answer[client.EventPage]
	// open has the nodes with a stream, and missing those whose last one failed.
	open, missing map[string]bool
	streams       sync.WaitGroup
}

// Follow implements api.Cluster. New events come in order of arrival. A page's Unanswered is set
// when a node is lost.
func (c *Cluster) Follow(ctx context.Context, caller node.Caller, q client.EventQuery, deliver func(client.EventPage) error) error {
	first, err := c.Events(ctx, caller, q)
	if err == nil {
		err = deliver(first)
	}
	if err != nil {
		return err
	}
	f := &follower{Cluster: c, caller: caller, query: q, arrivals: make(chan answer[client.EventPage]), open: map[string]bool{}, missing: map[string]bool{}}
	f.query.Last = false
	f.at, _ = parseCursor(first.Cursor) // it was just made
	for _, name := range first.Unanswered {
		f.missing[name] = true
	}
	ctx, cancel := context.WithCancel(ctx)
	defer f.streams.Wait()
	defer cancel()
	return f.run(ctx, deliver)
}

func (f *follower) run(ctx context.Context, deliver func(client.EventPage) error) (err error) {
	tick := time.NewTicker(refollowPause)
	defer tick.Stop()
	for f.openStreams(ctx); err == nil; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
			f.openStreams(ctx)
		case a := <-f.arrivals:
			if page, worthIt := f.take(a); worthIt && ctx.Err() == nil {
				err = deliver(page)
			}
		}
	}
	return err
}

// take returns the merged stream's page for one node's page, or for the end of its stream.
func (f *follower) take(a answer[client.EventPage]) (page client.EventPage, worthIt bool) {
	name := a.from.name
	if a.err != nil {
		delete(f.open, name)
		worthIt, f.missing[name] = !f.missing[name], true
		return client.EventPage{Unanswered: slices.Sorted(maps.Keys(f.missing))}, worthIt
	}
	delete(f.missing, name)
	f.at.advance(a.from, a.value)
	return client.EventPage{Events: a.value.Events, Cursor: f.at.String()}, len(a.value.Events) > 0
}

func (f *follower) openStreams(ctx context.Context) {
	members, _ := f.members(f.query.Node) // the one node may have been removed
	for _, m := range members {
		if f.open[m.name] {
			continue
		}
		f.open[m.name] = true
		q := f.at.query(m, f.query)
		send := func(page client.EventPage, err error) error {
			select {
			case f.arrivals <- answer[client.EventPage]{m, page, err}:
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		f.streams.Go(func() {
			_ = send(client.EventPage{}, f.stream(ctx, m, q, func(page client.EventPage) error { return send(page, nil) }))
		})
	}
}

// stream follows one node, and returns only with an error.
func (f *follower) stream(ctx context.Context, m member, q client.EventQuery, deliver func(client.EventPage) error) error {
	if m.name == f.name {
		return f.node.Follow(ctx, f.caller, q, deliver)
	}
	body, err := f.post(ctx, m, f.caller, followPath, q)
	if err != nil {
		return err
	}
	defer body.Close()
	for lines := json.NewDecoder(body); err == nil; {
		var page client.EventPage
		if err = lines.Decode(&page); err == nil {
			err = deliver(page)
		}
	}
	return err
}

func (c *Cluster) serveFollow(w http.ResponseWriter, r *http.Request) {
	var q client.EventQuery
	// Only once the body has been read to its end does the server notice that the caller has gone.
	if body, err := io.ReadAll(r.Body); err != nil || json.Unmarshal(body, &q) != nil {
		api.WriteError(w, invalid("the body is not a query", ""))
		return
	}
	caller := api.CallerFrom(r.Context())
	ctx, cancel := api.WhileAuthorized(r.Context(), caller)
	defer cancel()
	_ = c.node.Follow(ctx, caller, q, func(page client.EventPage) error { // the other node sees the stream end
		if err := json.NewEncoder(w).Encode(page); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	})
}
