package node

import (
	"context"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
)

// maxPorts bounds the node's ports and descriptors that one sandbox can take.
const maxPorts = 64

// Publish makes a sandbox's TCP port reachable on the node's 127.0.0.1. Asking for what is
// published already changes nothing.
func (n *Node) Publish(ctx context.Context, c Caller, name string, match Match, port client.Port) (client.Port, error) {
	err := n.locked(c, name, match, func(s *sandbox, st state) (err error) {
		if i := slices.IndexFunc(st.Ports, func(p client.Port) bool { return p == port || port.HostPort == 0 && p.Port == port.Port }); i >= 0 {
			port = st.Ports[i]
			return nil
		}
		if err := st.mayPublish(c, port); err != nil {
			return err
		}
		if port.HostPort, err = st.gateway.Publish(port.HostPort, port.Port); err != nil {
			return fail(client.CodeConflict, "cannot publish port %d: %v", port.Port, err)
		}
		st.Ports = append(slices.Clip(st.Ports), port)
		if st.revision, err = n.save(ctx, &st.record); err != nil {
			st.gateway.Unpublish(port.HostPort)
			return err
		}
		s.state.Store(&st)
		return nil
	})
	return port, err
}

func (st *state) mayPublish(c Caller, port client.Port) error {
	switch {
	case port.Port == 0:
		return fail(client.CodeInvalid, "a port is from 1 to 65535")
	case len(st.Ports) >= maxPorts:
		return fail(client.CodeConflict, "the sandbox has %d published ports, which is the limit", maxPorts)
	}
	if err := c.mayListen(port.HostPort); err != nil {
		return err
	}
	return st.enterable()
}

// enterable checks that there is a way into the sandbox.
func (st *state) enterable() error {
	switch {
	case st.Kind == client.KindProxy:
		return fail(client.CodeInvalid, "a sandbox of the kind proxy has no way in")
	case st.gateway == nil:
		return fail(client.CodeUnavailable, "the sandbox %s is detached", st.Name)
	}
	return nil
}

// Unpublish closes every port of the node that leads to this port of a sandbox.
func (n *Node) Unpublish(ctx context.Context, c Caller, name string, match Match, port uint16) error {
	return n.locked(c, name, match, func(s *sandbox, st state) (err error) {
		before := st.Ports
		st.Ports = slices.DeleteFunc(slices.Clone(before), func(p client.Port) bool { return p.Port == port })
		if len(st.Ports) == len(before) {
			return fail(client.CodeNotFound, "port %d of the sandbox %s is not published", port, st.Name)
		}
		if st.revision, err = n.save(ctx, &st.record); err != nil {
			return err
		}
		for _, p := range before {
			if p.Port == port && st.gateway != nil {
				st.gateway.Unpublish(p.HostPort)
			}
		}
		s.state.Store(&st)
		return nil
	})
}

// republish opens the ports in the record of a sandbox that has just got its gateway. One that
// another program took meanwhile is dropped, so that nobody is sent to that program. It goes from
// the store too, or the next start would take it from whichever sandbox has it by then.
func (n *Node) republish(st *state) {
	before := len(st.Ports)
	st.Ports = slices.DeleteFunc(slices.Clone(st.Ports), func(p client.Port) bool {
		_, err := st.gateway.Publish(p.HostPort, p.Port)
		if err != nil {
			n.opts.Log.Error("cannot publish a port again", "sandbox", st.Name, "port", p.HostPort, "cause", err)
		}
		return err != nil
	})
	if len(st.Ports) == before {
		return
	}
	if revision, err := n.save(context.Background(), &st.record); err == nil {
		st.revision = revision
	} else {
		n.opts.Log.Error("cannot store that a port was dropped", "sandbox", st.Name, "cause", err)
	}
}

// Connect dials a TCP port inside a sandbox, whatever its egress rules say. The caller must close
// the connection once ended is closed.
func (n *Node) Connect(ctx context.Context, c Caller, name string, port uint16) (conn *gateway.Stream, ended <-chan struct{}, err error) {
	s, st, err := n.find(c, client.ScopeOperate, name)
	if err != nil {
		return nil, nil, err
	}
	if err := st.enterable(); err != nil {
		return nil, nil, err
	}
	if conn, err = st.gateway.DialInside(ctx, port); err != nil {
		return nil, nil, fail(client.CodeUnavailable, "nothing answers on port %d of the sandbox %s: %v", port, st.Name, err)
	}
	return conn, s.ended, nil
}
