package host

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/handover"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/policy"
)

const (
	// retryPause is how often a run looks for its node while that is down.
	retryPause = 100 * time.Millisecond
	// closeTimeout keeps a node that hangs from holding up the run's exit.
	closeTimeout = 5 * time.Second
)

type remote struct {
	opts    Options
	client  *client.Client
	sandbox client.Sandbox
	ca      []byte
	hidden  []string

	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	done    chan struct{} // nil until Attach has worked
	removed chan struct{}
	missed  uint64 // final once done is closed
}

// Remote makes the sandbox on a node that serves on this machine.
func Remote(ctx context.Context, c *client.Client, opts Options) (Host, error) {
	if c.Socket() == "" {
		return nil, &client.Error{
			Code: client.CodeInvalid, Message: "run hands its sockets to the node, which a URL cannot carry",
			Hint: "give --node the node's Unix socket; for a node on another machine, use postern create --proxy",
		}
	}
	h := &remote{opts: opts, client: c, hidden: []string{c.Socket()}, removed: make(chan struct{})}
	info, err := c.Node(ctx)
	if err != nil {
		return nil, err
	}
	if info.StateDir != "" {
		h.hidden = append(h.hidden, info.StateDir)
	}
	if h.ca, err = c.CA(ctx); err != nil {
		return nil, err
	}
	request := opts.request(opts.Name)
	request.Network, _ = json.Marshal(opts.Spec) // a Spec always marshals
	if h.sandbox, err = c.Create(ctx, request); err != nil {
		return nil, err
	}
	h.ctx, h.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return h, nil
}

func (h *remote) Sandbox() client.Sandbox  { return h.sandbox }
func (h *remote) CA() []byte               { return h.ca }
func (h *remote) Hidden() []string         { return h.hidden }
func (h *remote) Missed() uint64           { return h.missed }
func (h *remote) Removed() <-chan struct{} { return h.removed }

func (h *remote) Layers() policy.Layers {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	config, noConfig := h.client.Config(ctx)
	sandbox, noSandbox := h.client.Sandbox(ctx, h.sandbox.Name)
	layers := policy.Layers{Node: config, Offline: sandbox.Offline}
	if cmp.Or(noConfig, noSandbox, json.Unmarshal(sandbox.Native, &layers.Sandbox)) != nil {
		return h.opts.layers()
	}
	if sandbox.Project != "" {
		project, _ := h.client.Project(ctx, sandbox.Project) // only admin is told
		_ = json.Unmarshal(project.Native, &layers.Project)
	}
	return layers
}

func (h *remote) Attach(sockets *link.Sockets, inside link.Inside) error {
	offer := func() (*handover.Session, error) {
		return handover.Offer(h.ctx, h.client, h.sandbox.Name, sockets, inside)
	}
	session, err := offer()
	if err != nil {
		sockets.Close()
		return err
	}
	h.done = make(chan struct{})
	go func() {
		defer close(h.done)
		defer sockets.Close()
		h.stayAttached(session, offer)
	}()
	for _, port := range h.opts.Publish {
		if port, err = h.client.Publish(h.ctx, h.sandbox.Name, port); err != nil {
			return err
		}
		h.sandbox.Ports = append(h.sandbox.Ports, port)
	}
	return nil
}

// stayAttached offers the sockets again whenever the node hangs up. A node that has restarted takes
// them, and one that has removed the sandbox refuses.
func (h *remote) stayAttached(session *handover.Session, offer func() (*handover.Session, error)) {
	for session != nil {
		stop := context.AfterFunc(h.ctx, session.End)
		h.missed += session.Events(h.opts.record)
		stop()
		session.Close()
		session = h.reattach(offer)
	}
}

func (h *remote) reattach(offer func() (*handover.Session, error)) *handover.Session {
	for h.ctx.Err() == nil {
		session, err := offer()
		if err == nil {
			return session
		}
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Code != client.CodeUnavailable {
			close(h.removed)
			return nil
		}
		select {
		case <-h.ctx.Done():
		case <-time.After(retryPause):
		}
	}
	return nil
}

func (h *remote) Drain(ctx context.Context, limit time.Duration) (client.Drained, error) {
	ctx, cancel := context.WithTimeout(ctx, limit+closeTimeout)
	defer cancel()
	return h.client.Drain(ctx, h.sandbox.Name, limit)
}

// Close needs no answer: a node that is down removes the sandbox when it finds this process gone.
func (h *remote) Close() {
	h.cancel()
	if h.done != nil {
		<-h.done
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = h.client.Remove(ctx, h.sandbox.Name, client.IfMatch(h.sandbox.Revision))
}
