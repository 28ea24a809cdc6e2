package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/internal/link"
	"github.com/postern-sh/postern/internal/relay"
	"github.com/postern-sh/postern/policy"
)

// A TCP connection takes one of two ways:
//
//	ports 80 and 443, inspected ports   awaitName → route → dial → open
//	other ports                         route → dial → screen → open
//
// From route or screen it may go to the inspector instead.

// silence is how long a client on a web port may be silent before Postern takes it that the server
// speaks first, where the address alone is allowed.
const silence = 250 * time.Millisecond

func (g *Gateway) accept(fd int) {
	f := g.adopt(fd, g.aimedAt(relay.LocalAddr(fd), policy.TCP))
	switch {
	case f == nil:
	case f.query.port == link.ProxyPort && f.query.aimed == link.GatewayAddr:
		f.greet(nil)
	case g.answersDNS(f.query):
		f.serve(g.serveDNSStream)
	default:
		f.begin(nil)
	}
}

// begin starts on a flow whose query is set. The client has already sent first.
func (f *flow) begin(first []byte) {
	if _, local := f.g.judgeLocal(f.g.Policy(), f.query); f.query.web() && !local {
		f.awaitName(first)
	} else {
		f.route(f.query, first)
	}
}

func (f *flow) awaitName(first []byte) {
	f.step, f.patient = (*flow).findName, false
	f.conn.Peek(first, silence)
}

func (f *flow) findName(data []byte, err error) (more bool) {
	if errors.Is(err, os.ErrDeadlineExceeded) && !f.patient {
		if len(data) == 0 && f.needsNoName() {
			f.route(f.query, nil)
			return false
		}
		f.patient, err = true, nil
		f.conn.PeekFor(NameDeadline - silence)
	}
	if len(data) == 0 && errors.Is(err, io.EOF) && f.lacksOnlyAName() {
		f.cut() // a check that the port is open, as by nc -z: it asked for nothing, so nothing was refused
		return false
	}
	kind, name, ok := f.sniff(data, err, f.query.port != 443)
	switch {
	case !ok:
	case kind == incomplete:
		return true
	case kind == plainHTTP:
		f.inspect(data, inspect.Session{})
	default:
		q := f.query
		q.sniffed, q.shown = true, name
		f.route(q, data)
	}
	return false
}

// needsNoName reports whether no name that the client might show could change where it is dialled.
func (f *flow) needsNoName() bool {
	p := f.g.Policy()
	d := f.g.judge(p, f.query)
	return d.Allowed && !d.Inspect && (d.By == policy.ByAddress || d.By == policy.ByStar && !p.Guarded())
}

func (f *flow) lacksOnlyAName() bool {
	q := f.query
	q.sniffed = true
	d := f.g.judge(f.g.Policy(), q)
	return d.Reason == policy.ReasonNoName || d.Allowed && d.Inspect
}

// sniff says what the client's first bytes are. If they cannot pass, it refuses the flow.
func (f *flow) sniff(data []byte, ended error, wantHTTP bool) (kind opening, name policy.Name, ok bool) {
	kind, text, err := sniffTLS(data[:min(len(data), MaxNameBytes)])
	if kind == opaque && wantHTTP {
		kind = sniffHTTP(data)
	}
	switch {
	case kind == incomplete && len(data) > MaxNameBytes:
		err = tooMany(MaxNameBytes, "bytes before a name")
	case kind == incomplete && errors.Is(ended, os.ErrDeadlineExceeded):
		err = limitError("no name within " + NameDeadline.String())
	case kind == incomplete && ended != nil:
		kind = opaque
	case text != "":
		var host policy.Host
		host, err = policy.ParseHost(text)
		name = host.Name
	}
	if err == nil && f.pinned && name != "" && name != f.query.target {
		err = fmt.Errorf("the server name %s is not the host given to the proxy", name)
	}
	if err != nil {
		f.refuse(f.unnamed().failed(err))
	}
	return kind, name, err == nil
}

// admit calls next with the admission of q: at once if that needs no waiting, else from a goroutine.
func (f *flow) admit(q query, first []byte, next func(*flow, admission, []byte)) {
	if a := f.g.admit(f.g.now(), q); !a.pending() {
		next(f, a, first)
		return
	}
	ctx, kept := f.context(), bytes.Clone(first)
	f.g.goAwaited(func() { next(f, f.g.admit(ctx, q), kept) })
}

func (f *flow) route(q query, first []byte) {
	f.admit(q, first, (*flow).proceed)
}

func (f *flow) proceed(a admission, first []byte) {
	switch {
	case !a.Allowed || a.failure != nil:
		f.refuse(a.decision)
	case a.portal:
		f.inspect(first, inspect.Session{})
	case a.Inspect && !a.query.sniffed:
		f.awaitName(first)
	case a.Inspect && a.query.shown == "":
		f.refuse(a.refused(policy.ReasonNoName))
	case a.Inspect:
		f.inspectTLS(a, first)
	case a.query.sniffed || a.local():
		if a.peer != nil {
			f.visit(a.peer)
		}
		f.dial(a, first, (*relay.Conn).Open)
	default:
		f.step, f.patient = (*flow).screen, false
		f.dial(a, first, func(c *relay.Conn, first []byte) { c.Peek(first, 0) })
	}
}

// screen holds back the client's first bytes on a connection that has been dialled already.
func (f *flow) screen(data []byte, err error) (more bool) {
	kind, name, ok := f.sniff(data, err, f.query.port == 80)
	switch {
	case !ok:
	case kind == incomplete:
		if len(data) > 0 && !f.patient {
			f.patient = true
			f.conn.PeekFor(NameDeadline)
		}
		return true
	case kind == plainHTTP:
		f.inspect(data, inspect.Session{})
	case name == "":
		f.conn.Open(data)
	default:
		f.screenHello(name, data)
	}
	return false
}

// screenHello keeps one allowed name from opening the other hosts on its address.
func (f *flow) screenHello(name policy.Name, hello []byte) {
	g := f.g
	g.mu.Lock()
	d := g.decide(g.Policy(), f.query, name, f.claim.decision.conn.Addr)
	if d.Allowed && !d.Inspect {
		f.claim.hello = name
	}
	g.mu.Unlock()
	switch {
	case !d.Allowed:
		f.refuse(d)
	case d.Inspect:
		f.inspect(hello, inspect.Session{TLS: true, Name: policy.Host{Name: name}})
	default:
		f.conn.Open(hello)
	}
}
