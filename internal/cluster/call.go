package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
)

// How long a node has to answer. One that has lost its lease is most likely down.
const (
	alivePatience = 5 * time.Second
	lostPatience  = time.Second
)

// A call is something that nodes ask each other, in JSON.
type call[In, Out any] struct {
	path string
	do   func(*Cluster, context.Context, node.Caller, In) (Out, error)
}

var (
	statusCall    = call[struct{}, client.Member]{"/peer/v1/status", (*Cluster).status}
	hasCall       = call[string, bool]{"/peer/v1/has", (*Cluster).has}
	awaitCall     = call[awaited, struct{}]{"/peer/v1/await", (*Cluster).await}
	needingCall   = call[string, string]{"/peer/v1/needing", (*Cluster).needing}
	sandboxesCall = call[client.Filter, []client.Sandbox]{"/peer/v1/sandboxes", (*Cluster).ownSandboxes}
	eventsCall    = call[client.EventQuery, client.EventPage]{"/peer/v1/events", (*Cluster).ownEvents}
)

func (k call[In, Out]) register(c *Cluster, mux *http.ServeMux) {
	mux.HandleFunc("POST "+k.path, func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.NewDecoder(r.Body).Decode(&in)
		if err == nil {
			out, err = k.do(c, r.Context(), api.CallerFrom(r.Context()), in)
		}
		if err != nil {
			api.WriteError(w, err)
			return
		}
		_ = json.NewEncoder(w).Encode(out) // the other node may have given up
	})
}

// on makes the call on one member, which may be this node.
func (k call[In, Out]) on(ctx context.Context, c *Cluster, m member, caller node.Caller, in In) (out Out, err error) {
	patience := lostPatience
	if m.alive || m.name == c.name {
		patience = alivePatience
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if m.name == c.name {
		return k.do(c, ctx, caller, in)
	}
	body, err := c.post(ctx, m, caller, k.path, in)
	if err != nil {
		return out, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err == nil {
		err = json.Unmarshal(data, &out)
	}
	return out, err
}

func (k call[In, Out]) onEach(ctx context.Context, c *Cluster, members []member, caller node.Caller, in In) []answer[Out] {
	return each(members, func(m member) (Out, error) { return k.on(ctx, c, m, caller, in) })
}

// post returns the body of a successful reply.
func (c *Cluster) post(ctx context.Context, m member, caller node.Caller, path string, in any) (io.ReadCloser, error) {
	data, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	address(request, m, caller)
	request.Header["Idempotency-Key"] = nil // these change nothing, so the transport may repeat them
	response, err := c.peers.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, client.ReadError(response)
	}
	return response.Body, nil
}

// An answer is what one member said, or why it did not.
type answer[T any] struct {
	from  member
	value T
	err   error
}

// each asks all members at once.
func each[T any](members []member, ask func(member) (T, error)) []answer[T] {
	answers := make([]answer[T], len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() {
			value, err := ask(m)
			answers[i] = answer[T]{m, value, err}
		})
	}
	asking.Wait()
	return answers
}

func unanswered[T any](answers []answer[T]) (names []string) {
	for _, a := range answers {
		if a.err != nil {
			names = append(names, a.from.name)
		}
	}
	return names
}

// refusal returns an error that is the request's fault, and no node's.
func refusal[T any](answers []answer[T]) error {
	for _, a := range answers {
		if client.IsCode(a.err, client.CodeInvalid) || client.IsCode(a.err, client.CodePermissionDenied) {
			return a.err
		}
	}
	return nil
}
