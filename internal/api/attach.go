package api

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/handover"
	"github.com/postern-sh/postern/internal/node"
)

// eventBacklog is how far a run may fall behind its events before it misses some. The node's log
// has them all the same.
const eventBacklog = 4096

// attach takes over the sockets of a postern run --node, and holds its sandbox for as long as the
// connection lasts. It is private to Postern, and so not in the OpenAPI document.
func (a *routes) attach(w http.ResponseWriter, r *http.Request) {
	caller, name := CallerFrom(r.Context()), r.PathValue("name")
	if err := a.node.MayAttach(caller, name); err != nil {
		WriteError(w, err)
		return
	}
	raw, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		WriteError(w, err)
		return
	}
	defer raw.Close()
	conn, ok := raw.(*net.UnixConn)
	if !ok {
		return
	}
	given, err := handover.Accept(conn)
	if err != nil {
		return
	}
	defer given.Close()
	events := make(chan *event.Event, eventBacklog)
	var missed atomic.Uint64
	attachment, err := a.node.Attach(caller, name, given.Sockets, given.Inside, func(e event.Event) {
		select {
		case events <- &e:
		default:
			missed.Add(1)
		}
	})
	out := json.NewEncoder(conn)
	if err != nil {
		_ = out.Encode(handover.Message{Error: &failureOf(err).Err})
		return
	}
	view, _ := a.node.Sandbox(caller, name) // if it is gone already, Ended says so
	_ = out.Encode(handover.Message{Sandbox: &view})
	hold(conn, attachment, events)
	_ = out.Encode(handover.Message{Missed: missed.Load()})
}

// hold sends a run its events until it closes its side, or the sandbox ends.
func hold(conn *net.UnixConn, attachment *node.Attachment, events <-chan *event.Event) {
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		attachment.Close()
		_ = conn.SetWriteDeadline(time.Now().Add(bodyTimeout))
	}()
	out := json.NewEncoder(conn)
	for {
		select {
		case e := <-events:
			_ = out.Encode(handover.Message{Event: e})
		case <-attachment.Ended:
			for len(events) > 0 {
				_ = out.Encode(handover.Message{Event: <-events})
			}
			return
		}
	}
}
