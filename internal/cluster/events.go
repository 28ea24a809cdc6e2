package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
)

type pages = []answer[client.EventPage]

func (c *Cluster) ownEvents(_ context.Context, caller node.Caller, q client.EventQuery) (client.EventPage, error) {
	return c.node.Events(caller, q)
}

// Events implements api.Cluster. A node that does not answer keeps its place in the cursor, so its
// events come later.
func (c *Cluster) Events(ctx context.Context, caller node.Caller, q client.EventQuery) (client.EventPage, error) {
	members, unknown := c.members(q.Node)
	at, err := parseCursor(q.After)
	if err = cmp.Or(unknown, err); err != nil {
		return client.EventPage{}, err
	}
	q.Last, q.Limit = q.Last && q.After == "", cmp.Or(q.Limit, node.DefaultPage)
	began := time.Now()
	ask := func(m member, limit int) (client.EventPage, error) {
		own := at.query(m, q)
		own.Limit = limit
		return eventsCall.on(ctx, c, m, caller, own)
	}
	answers := each(members, func(m member) (client.EventPage, error) { return ask(m, q.Limit) })
	if q.Last {
		at.since = uint64(began.UnixMicro())
	} else {
		answers = trim(answers, q.Limit, ask)
	}
	page := client.EventPage{Events: []client.Event{}, Unanswered: unanswered(answers)}
	for _, a := range answers {
		at.advance(a.from, a.value)
		page.Events, page.More = append(page.Events, a.value.Events...), page.More || a.value.More
	}
	slices.SortStableFunc(page.Events, func(a, b client.Event) int { return a.Time.Compare(b.Time) })
	page.Events, page.Cursor = page.Events[max(len(page.Events)-q.Limit, 0):], at.String()
	return page, refusal(answers)
}

// trim cuts the nodes' pages down to the oldest limit events of them all. Only a node knows the
// cursor in the middle of its page, so one that is cut is asked again for just its share.
func trim(answers pages, limit int, ask func(member, int) (client.EventPage, error)) pages {
	members, index, share := []member{}, map[string]int{}, shares(answers, limit)
	for i, a := range answers {
		members, index[a.from.name] = append(members, a.from), i
	}
	return each(members, func(m member) (client.EventPage, error) {
		switch i := index[m.name]; share[i] {
		case len(answers[i].value.Events):
			return answers[i].value, answers[i].err
		case 0:
			return client.EventPage{More: true}, nil
		default:
			return ask(m, share[i])
		}
	})
}

// shares returns how many of each page's first events are among the oldest limit.
func shares(answers pages, limit int) []int {
	taken := make([]int, len(answers))
	next := func(i int) time.Time { return answers[i].value.Events[taken[i]].Time }
	for range limit {
		oldest := -1
		for i, a := range answers {
			if taken[i] < len(a.value.Events) && (oldest < 0 || next(i).Before(next(oldest))) {
				oldest = i
			}
		}
		if oldest < 0 {
			break
		}
		taken[oldest]++
	}
	return taken
}
