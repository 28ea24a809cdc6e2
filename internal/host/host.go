// Package host gives the sandbox of a postern run its node: one of its own in the same process, or
// one that serves already.
package host

import (
	"context"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/policy"
)

// Options describe the sandbox.
type Options struct {
	// Name may be empty, for one that is made up.
	Name, Project, Group string
	Spec                 policy.Spec
	Offline              bool
	// Config and Learn are for a lone run.
	Learn   bool
	Config  policy.Config
	Publish []client.Port
	// Record, unless nil, gets every event of the sandbox. It must not block.
	Record func(event.Event)
	// UI, unless nil, asks a lone run for the dashboard, and is given the link to it.
	UI func(link string)
	// Control is the socket through which postern exec enters the jail.
	Control string
}

// A Host holds one sandbox, from before its jail has a network until Close.
type Host interface {
	// Sandbox has the name and the secrets' placeholders, and after Attach the published ports.
	Sandbox() client.Sandbox
	// Layers returns the layers in force now, as far as the node tells them, or else those given.
	Layers() policy.Layers
	// CA returns the certificate to trust, in PEM, or nil for the user's own.
	CA() []byte
	// Hidden returns paths of the node that the command must not see.
	Hidden() []string
	// Attach starts the gateway on the jail's sockets, which the Host owns from then on.
	Attach(*link.Sockets, link.Inside) error
	// Removed is closed if someone removes the sandbox after Attach. It has no network then.
	Removed() <-chan struct{}
	// Drain waits for what the command has sent, and counts the connections that still hold some.
	Drain(ctx context.Context, limit time.Duration) (client.Drained, error)
	// Close removes the sandbox. Record has had its last event when it returns.
	Close()
	// Missed counts, after Close, the events that came too fast to reach Record.
	Missed() uint64
}

func (o Options) request(name string) client.CreateRequest {
	return client.CreateRequest{Name: name, Project: o.Project, Group: o.Group, Kind: client.KindRun, Control: o.Control, Offline: o.Offline}
}

func (o Options) layers() policy.Layers {
	return policy.Layers{Node: o.Config, Sandbox: o.Spec, Offline: o.Offline, Learn: o.Learn}
}

func (o Options) record(e event.Event) {
	if o.Record != nil {
		o.Record(e)
	}
}
