package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Events returns one page of events.
func (c *Client) Events(ctx context.Context, query EventQuery) (EventPage, error) {
	return call[EventPage](ctx, c, http.MethodGet, "/v1/events?"+query.values().Encode(), nil)
}

// Follow yields the events that query selects, and then new ones as they happen, until ctx ends
// or it yields an error.
func (c *Client) Follow(ctx context.Context, query EventQuery) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		response, err := c.send(ctx, http.MethodGet, "/v1/events?follow=true&"+query.values().Encode(), nil)
		if err == nil {
			defer response.Body.Close()
			err = c.readStream(response.Body, yield)
		}
		if err != nil && ctx.Err() == nil {
			yield(Event{}, err)
		}
	}
}

// readStream reads server-sent events. It returns nil only when yield has had enough.
func (c *Client) readStream(stream io.Reader, yield func(Event, error) bool) error {
	lines := bufio.NewScanner(stream)
	for lines.Scan() {
		if nodes, ok := bytes.CutPrefix(lines.Bytes(), []byte(UnansweredComment)); ok {
			c.reportOn(nil, string(nodes))
		}
		data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !ok {
			continue
		}
		var e Event
		if err := json.Unmarshal(data, &e); err != nil {
			if lines.Err() != nil {
				break // the stream was cut within this line
			}
			return err
		}
		if !yield(e, nil) {
			return nil
		}
	}
	return &UnreachableError{Address: c.address, Err: cmp.Or(lines.Err(), io.EOF)}
}

func (q EventQuery) values() url.Values {
	values := url.Values{}
	set := func(key, value string, given bool) {
		if given {
			values.Set(key, value)
		}
	}
	set("sandbox", q.Sandbox, q.Sandbox != "")
	set("project", q.Project, q.Project != "")
	set("node", q.Node, q.Node != "")
	set("since", q.Since.Format(time.RFC3339Nano), !q.Since.IsZero())
	set("until", q.Until.Format(time.RFC3339Nano), !q.Until.IsZero())
	set("refused", "true", q.Refused)
	set("last", "true", q.Last)
	set("after", q.After, q.After != "")
	set("limit", strconv.Itoa(q.Limit), q.Limit != 0)
	return values
}
