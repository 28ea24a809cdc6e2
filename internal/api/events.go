package api

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/node"
)

type eventsInput struct {
	client.EventQuery
	Follow      bool   `query:"follow" doc:"Answer with server-sent events, and go on with new ones."`
	LastEventID string `header:"Last-Event-ID" doc:"The same as after, for a stream that resumes."`
}

func (a *routes) eventRoutes() {
	handle(a, route{id: "getBlocked", pattern: "GET /v1/sandboxes/{name}/blocked", scope: client.ScopeRead, summary: "List the hosts that a sandbox was refused, and its pending questions"},
		func(_ context.Context, c node.Caller, in *Named) (*reply[client.Blocked], error) {
			return replied(a.node.Blocked(c, in.Name))
		})
	handle(a, route{id: "getDestinations", pattern: "GET /v1/sandboxes/{name}/destinations", scope: client.ScopeRead, summary: "List where a sandbox has connected"},
		func(_ context.Context, c node.Caller, in *Named) (*reply[client.DestinationList], error) {
			list, err := a.node.Destinations(c, in.Name)
			return replied(client.DestinationList{Destinations: list}, err)
		})
	handle(a, route{id: "check", pattern: "POST /v1/sandboxes/{name}/check", scope: client.ScopeRead, summary: "Ask whether a target would pass"},
		func(_ context.Context, c node.Caller, in *struct {
			Named
			Body client.CheckRequest
		},
		) (*reply[client.Answer], error) {
			return replied(a.node.Check(c, in.Name, in.Body.Target))
		})
	handle(a, route{id: "listEvents", pattern: "GET /v1/events", scope: client.ScopeRead, summary: "Page through events, or follow them"}, a.events)
	document := a.huma.OpenAPI()
	document.Paths["/v1/events"].Get.Responses["200"].Content = map[string]*huma.MediaType{
		"application/json":  {Schema: document.Components.Schemas.Schema(reflect.TypeFor[client.EventPage](), true, "")},
		"text/event-stream": {Schema: &huma.Schema{Type: huma.TypeString, Description: "With follow. Each message's data is one Event, and an id is a cursor."}},
	}
}

func (a *routes) events(ctx context.Context, c node.Caller, in *eventsInput) (*huma.StreamResponse, error) {
	if in.LastEventID != "" {
		in.After = in.LastEventID
	}
	return &huma.StreamResponse{Body: func(stream huma.Context) {
		_, w := humago.Unwrap(stream)
		if in.Follow {
			a.follow(ctx, w, c, in.EventQuery)
			return
		}
		page, err := a.cluster.Events(ctx, c, in.EventQuery)
		if err != nil {
			WriteError(w, err)
			return
		}
		SetUnanswered(w.Header(), page.Unanswered)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(page) // the caller may have hung up
	}}, nil
}

func (a *routes) follow(ctx context.Context, w http.ResponseWriter, c node.Caller, query client.EventQuery) {
	ctx, cancel := WhileAuthorized(ctx, c)
	defer cancel()
	started := false
	err := a.cluster.Follow(ctx, c, query, func(page client.EventPage) error {
		started = true
		return StreamPage(w, page)
	})
	if !started {
		WriteError(w, err)
	}
}

// StreamPage sends a page as server-sent events. The last one carries the cursor.
func StreamPage(w http.ResponseWriter, page client.EventPage) error {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	var text []byte
	if len(page.Unanswered) > 0 {
		text = []byte(client.UnansweredComment + NodeList(page.Unanswered) + "\n\n")
	}
	for i, e := range page.Events {
		if i == len(page.Events)-1 {
			text = fmt.Appendf(text, "id: %s\n", page.Cursor)
		}
		text = append(event.AppendJSON(append(text, "data: "...), e), '\n')
	}
	if _, err := w.Write(text); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}
