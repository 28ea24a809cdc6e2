package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
)

const (
	// followTail is how many past events -f starts with, unless told.
	followTail = 10
	eventPage  = 10_000
)

func (a *app) eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "events [NAME]", Short: "Print what sandboxes did on the network, also after they are removed",
		Example: "  postern events job --refused --since 10m\n  postern events -f --project web",
		Args:    takes(0, 1), ValidArgsFunction: a.completeSandbox,
	}
	var query client.EventQuery
	asJSON, f := addJSONFlag(cmd), cmd.Flags()
	follow := f.BoolP("follow", "f", false, "go on with new events")
	last := f.UintP("last", "n", 0, "start with the newest `N` (with -f and no --since, 10)")
	f.Var((*timeFlag)(&query.Since), "since", "from `TIME`: an age such as 10m or 2d, a date, or RFC 3339")
	f.Var((*timeFlag)(&query.Until), "until", "up to `TIME`")
	f.StringVar(&query.Project, "project", "", "only those of `PROJECT`")
	f.BoolVar(&query.Refused, "refused", false, "only refusals")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *follow && query.Since.IsZero() {
			*last = cmp.Or(*last, followTail)
		}
		query.Sandbox, query.Last, query.Limit = strings.ToLower(cmp.Or(args...)), *last > 0, int(cmp.Or(*last, eventPage))
		out := &eventPrinter{to: a.stdout, format: event.AppendText}
		if *asJSON {
			out.format = event.AppendJSON
		}
		return fromNode(a.printEvents(cmd.Context(), query, *follow, out))
	}
	return cmd
}

// printEvents prints each node's past events in turn, and then follows them all.
func (a *app) printEvents(ctx context.Context, query client.EventQuery, follow bool, out *eventPrinter) error {
	nodes, err := a.nodesFor(ctx, query.Sandbox)
	if err != nil {
		return err
	}
	resume := map[*client.Client]client.EventQuery{}
	for _, c := range slices.Backward(nodes) {
		rest, err := out.past(ctx, c, query)
		if err == nil {
			resume[c] = rest
		} else if !a.absent(err) {
			return err
		}
	}
	switch {
	case len(resume) == 0:
		return withHint(errors.New("there is no such run, and no node to ask"), "a lone run's events end with it, unless it has --events FILE")
	case !follow:
		return nil
	}
	ended := make(chan error, len(resume))
	for c, rest := range resume {
		go func() { ended <- a.followNode(ctx, c, rest, out) }()
	}
	for range resume {
		if err := <-ended; err != nil {
			return err
		}
	}
	return nil
}

func (a *app) followNode(ctx context.Context, c *client.Client, query client.EventQuery, out *eventPrinter) error {
	for e, err := range c.Follow(ctx, query) {
		if _, over := errors.AsType[*client.UnreachableError](err); over && a.node == "" && c.Socket() != client.DefaultSocket() {
			if !errors.Is(err, io.EOF) {
				a.notef("the stream from %s was cut, so its last events may be missing", c.Socket())
			}
			return nil // the run has ended
		}
		if err == nil {
			err = out.print(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type eventPrinter struct {
	mu     sync.Mutex
	to     io.Writer
	format event.Format
}

func (p *eventPrinter) print(events ...client.Event) error {
	var text []byte
	for _, e := range events {
		text = p.format(text, e)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.to.Write(text)
	return err
}

// past prints what a node has now, and returns the query for what follows.
func (p *eventPrinter) past(ctx context.Context, c *client.Client, query client.EventQuery) (client.EventQuery, error) {
	for {
		page, err := c.Events(ctx, query)
		if err == nil {
			err = p.print(page.Events...)
		}
		if query.After = page.Cursor; err != nil || !page.More {
			return query, err
		}
	}
}

type timeFlag time.Time

func (t *timeFlag) String() string { return "" }
func (t *timeFlag) Type() string   { return "time" }

func (t *timeFlag) Set(text string) error {
	ago, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		ago, err = time.ParseDuration(number + "h")
		ago *= 24
	}
	if err == nil {
		*t = timeFlag(time.Now().Add(-ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			*t = timeFlag(at)
			return nil
		}
	}
	return errors.New("write an age such as 10m or 2d, a date, or a time as in RFC 3339")
}
