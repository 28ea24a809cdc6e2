package policy

import (
	"cmp"
	"maps"
	"slices"
)

// Seen is one thing that a job did, and that passed: a lookup, a connection or a request.
type Seen struct {
	Conn                // TCP with Port 0 is a lookup that got an answer
	Method, Path string // "" unless it is a request
	Wrote        bool   // the request's verdict had the reason read-only; see [Layers.Learn]
}

func (s Seen) lookup() bool { return s.Proto == TCP && s.Port == 0 }

// host returns the name, or the address if there was none.
func (s Seen) host() Host {
	if s.Name != "" {
		return Host{Name: s.Name}
	}
	return Host{Addr: s.Addr.Unmap()}
}

// Learn returns the smallest readable layer for the sandbox under which all that was seen passes in
// enforce mode. l is what the job ran under. Of its allows, those that the job used are kept as
// written, but for `*` and `*.*`. What they do not cover gets a set where one passes the job, and else
// its own rule, with only the ports seen. Learning never invents a wildcard.
func Learn(l Layers, seen []Seen) (Spec, error) {
	l.Learn, l.Offline, l.Project.Mode, l.Sandbox.Mode, l.Sandbox.Notes = false, false, "", "", nil
	seen = essential(seen)
	p, err := Compile(l)
	if err != nil {
		return Spec{}, err
	}
	l.Sandbox.Allow = p.used(l.Sandbox.Allow, seen)
	l.Sandbox.Without = slices.Clone(l.Sandbox.Without)
	for i := range l.Sandbox.Without {
		l.Sandbox.Without[i].Optional = !l.Sandbox.Without[i].Default // its set may be gone now
	}
	if p, err = Compile(l); err != nil {
		return Spec{}, err
	}
	needs := p.unmet(seen)
	for _, set := range l.Node.modestSets() {
		if with, trial := trySet(l, set, needs, seen); trial != nil {
			l, needs = with, trial.unmet(needs)
		}
	}
	l.Sandbox = l.Sandbox.Plus(hostRules(needs))
	_, err = Compile(l)
	return l.Sandbox, err
}

// essential drops what needs no rule of its own: the lookup of a name that was then reached, a
// connection whose requests were seen, and QUIC to a host that also answers on TCP.
func essential(seen []Seen) []Seen {
	type endpoint struct {
		Host
		port uint16
	}
	reached, overTCP, inspected := map[Host]bool{}, map[endpoint]bool{}, map[endpoint]bool{}
	for _, s := range seen {
		at := endpoint{s.host(), s.Port}
		reached[at.Host] = reached[at.Host] || !s.lookup()
		overTCP[at] = overTCP[at] || s.Proto == TCP
		inspected[at] = inspected[at] || s.Method != ""
	}
	return slices.DeleteFunc(slices.Clone(seen), func(s Seen) bool {
		at := endpoint{s.host(), s.Port}
		return s.lookup() && reached[at.Host] || s.Proto == TCP && s.Method == "" && inspected[at] || !notQUIC.has(s.service()) && overTCP[at]
	})
}

// used returns those of the sandbox's allows that let something through.
func (p *Policy) used(allows []Entry, seen []Seen) []Entry {
	used := map[string]bool{}
	for _, s := range seen {
		name, addr := p.find(s.Conn)
		for _, side := range [...]*slot{name, addr} {
			for r := range side.standing() {
				if r.layer == sandboxLayer && r.Kind != KindAnything && r.Kind != KindAnyName && (s.lookup() || r.services.has(s.service())) {
					used[r.from.key()] = true
				}
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(allows), func(e Entry) bool { return !used[e.key()] })
}

// unmet returns what is refused for want of a rule.
func (p *Policy) unmet(seen []Seen) []Seen {
	return slices.DeleteFunc(slices.Clone(seen), func(s Seen) bool {
		v := p.Decide(s.Conn)
		if s.lookup() {
			v = p.DecideName(s.Name)
		}
		return v.Reason != ReasonNoRule && v.Reason != ReasonPort || s.Name == "" && !s.Addr.Unmap().Is4()
	})
}

// trySet returns the layers with a set added, on the ports needed, and their policy. That is nil if the
// set meets no need, or if its limits would stop the job.
func trySet(l Layers, set Set, needs, seen []Seen) (Layers, *Policy) {
	e := setEntry(set.Name)
	for _, s := range needs {
		if s.Proto == TCP && set.covers(s.Conn) {
			e.ports = merged(append(e.ports, span{uint32(s.Port), uint32(s.Port)}))
		}
	}
	if e.ports == nil {
		return l, nil
	}
	if slices.Equal(e.ports, webPorts) && !slices.ContainsFunc(set.Entries, func(e Entry) bool { return e.ports != nil || e.proto != "" }) {
		e.ports = nil
	}
	l.Sandbox = l.Sandbox.Plus(Spec{Allow: []Entry{e}})
	p, err := Compile(l)
	if err != nil || len(p.unmet(needs)) == len(needs) {
		return l, nil
	}
	for _, s := range seen {
		if slices.ContainsFunc(set.Entries, func(e Entry) bool { return e.matches(s.Name) }) && p.stops(s) {
			return l, nil
		}
	}
	return l, p
}

// stops reports whether a read-only mark or `requests` would refuse s, or might for all that is known.
func (p *Policy) stops(s Seen) bool {
	if s.lookup() {
		return false
	}
	if p.nameSlot(s.Name).mark() != nil && (s.Wrote || s.Method == "" || s.service() != https) {
		return true
	}
	if s.Method == "" {
		return weigh(p.nameSlot(s.Name), s.service()).limited()
	}
	v := p.DecideRequest(Request{Conn: s.Conn, TLS: s.Port == 443, Method: s.Method, Path: s.Path})
	return v.Reason == ReasonReadOnly || v.Reason == ReasonBadRequest
}

// hostRules returns the rules for each host, in order of name and then of address.
func hostRules(needs []Seen) Spec {
	byHost := map[Host][]Seen{}
	for _, s := range needs {
		byHost[s.host()] = append(byHost[s.host()], s)
	}
	var spec Spec
	for _, h := range slices.SortedFunc(maps.Keys(byHost), func(a, b Host) int { return cmp.Or(a.Addr.Compare(b.Addr), cmp.Compare(a.Name, b.Name)) }) {
		var ports [ICMP + 1]spans
		for _, s := range byHost[h] {
			ports[s.Proto] = append(ports[s.Proto], span{uint32(s.Port), uint32(s.Port)})
		}
		switch {
		case byHost[h][0].lookup():
			ports[TCP] = spans{{443, 443}}
			spec.Notes = append(spec.Notes, h.String()+" was only looked up. A name resolves if it is allowed on some port, so it has 443.")
		case ports[ICMP] != nil:
			spec.Notes = append(spec.Notes, h.String()+" was pinged. Only a rule for all ports allows ping.")
		}
		spec.Allow = append(spec.Allow, portRules(h, merged(ports[TCP]), merged(ports[UDP]), ports[ICMP] != nil)...)
	}
	return spec
}

// portRules returns the shortest spelling of what a host needs.
func portRules(h Host, tcp, udp spans, ping bool) []Entry {
	var rules []Entry
	add := func(ports spans, proto string) {
		rules = append(rules, Entry{Target: h.target(), ports: ports, proto: proto})
	}
	switch named := h.Name != ""; {
	case ping:
		add(allPorts, "")
		if udp = udp.intersect(webPorts); !named {
			udp = nil
		}
	case len(tcp) == 0:
	case named && slices.Equal(tcp, webPorts):
		add(nil, "")
	case named && slices.Equal(tcp, tcp.intersect(webPorts)):
		add(tcp, "") // a name rule does not count on UDP there
	default:
		add(tcp, "tcp")
	}
	if len(udp) > 0 {
		add(udp, "udp")
	}
	return rules
}

// watchSets has the hosts inspected that a modest set would limit.
func (p *Policy) watchSets() {
	for _, set := range p.config.modestSets() {
		for _, e := range set.Entries {
			if e.ReadOnly || e.Requests != nil {
				for _, s := range p.slots(e.Target) {
					s.watched, p.guarded = true, true
				}
			}
		}
	}
}
