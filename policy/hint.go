package policy

import "strings"

// A Hint is the change that would allow refused traffic. The zero Hint means that none is offered.
type Hint struct {
	Allow    Entry // a set, or the host on that port
	Writable bool  // the host must be made writable too
}

// Hint returns what would allow c, which was refused for the given reason. Use Port 0 with TCP for a
// refused DNS name. Denies, read-only marks, request rules and the floor are meant, and get no hint.
func (p *Policy) Hint(c Conn, why Reason) Hint {
	c.Addr = c.Addr.Unmap()
	wanted := why == ReasonNoRule || why == ReasonPort || why == ReasonPrivate || why == ReasonNoName
	if !wanted || p.offline || c.Name == "" && !c.Addr.Is4() {
		return Hint{}
	}
	if c.Port == 0 && c.Proto == TCP {
		c.Port = 443
	}
	h := Hint{Allow: entryFor(c)}
	h.Allow.Options.Private = why == ReasonPrivate && c.Name != ""
	if c.Name == "" {
		return h
	}
	if mark := p.nameSlot(c.Name).mark(); mark != nil && c.service() != https {
		if !mark.liftable() {
			return Hint{}
		}
		h.Writable = true
	} else if why == ReasonNoRule && c.Proto == TCP && !p.tookBack {
		if set := p.setFor(c); set != "" {
			h.Allow = setEntry(set)
		}
	}
	return h
}

// setFor returns a set that would let c through, or "".
func (p *Policy) setFor(c Conn) string {
	set := p.config.setWith(c.Name, c.Port)
	if set == "" {
		return ""
	}
	if alone, err := p.alone(setEntry(set)); err != nil || !alone.Decide(c).Allowed {
		return ""
	}
	return set
}

// requestHint is Hint for a request. It offers the host in place of a set that would refuse r, as
// the set github refuses a push.
func (p *Policy) requestHint(r Request, why Reason) Hint {
	h := p.Hint(r.Conn, why)
	if h.Allow.Kind != KindSet {
		return h
	}
	if alone, err := p.alone(h.Allow); err != nil || !alone.DecideRequest(r).Allowed {
		h.Allow = entryFor(r.Conn)
	}
	return h
}

// alone compiles a policy that allows only e, with this node's sets.
func (p *Policy) alone(e Entry) (*Policy, error) {
	return Compile(Layers{Node: Config{RuleSets: p.config.RuleSets}, Sandbox: Spec{Allow: []Entry{e}}})
}

// entryFor returns the plainest rule that allows c.
func entryFor(c Conn) Entry {
	e := Entry{Target: Host{c.Name, c.Addr}.target(), ports: spans{{uint32(c.Port), uint32(c.Port)}}}
	switch {
	case c.Proto == ICMP:
		e.ports = allPorts
	case c.Proto == UDP:
		e.proto = "udp"
	case c.Name != "" && webPorts.has(uint32(c.Port)):
		e.ports = nil
	}
	return e
}

// IsZero reports whether no change is offered.
func (h Hint) IsZero() bool { return h.Allow.Kind == 0 }

// String returns the hint as flags that are safe to paste into a shell, or "".
func (h Hint) String() string {
	if h.IsZero() {
		return ""
	}
	flag, rule := "--allow ", h.Allow.String()
	if h.Allow.Options.Private {
		flag = "--allow-private "
	}
	if strings.Contains(rule, "*") {
		rule = "'" + rule + "'"
	}
	if h.Writable {
		return flag + rule + " --writable " + h.Allow.Target.String()
	}
	return flag + rule
}

// Spec returns the hint as a change for [Spec.Merge].
func (h Hint) Spec() Spec {
	var s Spec
	if !h.IsZero() {
		s.Allow = []Entry{h.Allow}
	}
	if h.Writable {
		s.Writable = []Entry{{Target: h.Allow.Target}}
	}
	return s
}
