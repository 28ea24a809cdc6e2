package node

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/policy"
)

// DefaultPage is how many events a page has if the query does not say.
const DefaultPage = 1000

// selection goes by the project in each event, not by today's sandboxes: events outlive theirs, and
// another project may have had the name before.
func (c Caller) selection(q client.EventQuery) (event.Filter, event.Cursor, error) {
	project, forbidden := c.within(q.Project)
	after, err := event.ParseCursor(q.After)
	filter := event.Filter{Sandbox: fold(q.Sandbox), Project: project, Since: q.Since, Until: q.Until, Refused: q.Refused}
	return filter, after, cmp.Or(c.Need(client.ScopeRead), forbidden, invalid(err))
}

// Events returns one page of events.
func (n *Node) Events(c Caller, q client.EventQuery) (client.EventPage, error) {
	filter, after, err := c.selection(q)
	if err != nil {
		return client.EventPage{}, err
	}
	var page event.Page
	if limit := cmp.Or(q.Limit, DefaultPage); q.Last && after == 0 {
		page, err = n.opts.Events.Last(filter, limit)
	} else {
		page, err = n.opts.Events.Page(filter, after, limit)
	}
	return client.EventPage{Events: page.Events, Cursor: page.Cursor.String(), More: page.More}, err
}

// Follow delivers the pages that q selects and then new events, until ctx ends or deliver fails.
// The first page is delivered at once, even if it is empty.
func (n *Node) Follow(ctx context.Context, c Caller, q client.EventQuery, deliver func(client.EventPage) error) error {
	first, err := n.Events(c, q)
	if err == nil {
		err = deliver(first)
	}
	if err != nil {
		return err
	}
	q.After = first.Cursor
	filter, after, _ := c.selection(q) // it passed above
	return n.opts.Events.Follow(ctx, filter, after, func(events []event.Event, cursor event.Cursor) error {
		return deliver(client.EventPage{Events: events, Cursor: cursor.String()})
	})
}

// Destinations returns where a sandbox has connected.
func (n *Node) Destinations(c Caller, name string) ([]client.Destination, error) {
	_, st, err := n.find(c, client.ScopeRead, name)
	if err != nil {
		return nil, err
	}
	return append([]client.Destination{}, n.opts.Events.Summary(st.Name).Destinations...), nil
}

// Check says whether a target would pass a sandbox's policy.
func (n *Node) Check(c Caller, name, target string) (client.Answer, error) {
	p, err := n.Policy(c, name)
	if err != nil {
		return client.Answer{}, err
	}
	answer, err := p.Check(target, netip.Addr{})
	return answer, invalid(err)
}

// Blocked returns the hosts that a sandbox was refused, and its pending questions.
func (n *Node) Blocked(c Caller, name string) (client.Blocked, error) {
	_, st, err := n.find(c, client.ScopeRead, name)
	if err != nil {
		return client.Blocked{}, err
	}
	summary, rules := n.opts.Events.Summary(st.Name), st.policy.Rules()
	blocked := client.Blocked{Hosts: []client.BlockedHost{}, Questions: []client.Question{}, Unlisted: summary.Unlisted}
	for _, host := range summary.Blocked {
		blocked.Hosts = append(blocked.Hosts, advise(st.policy, rules, host))
	}
	if st.gateway != nil {
		for _, q := range st.gateway.Questions() {
			blocked.Questions = append(blocked.Questions, pose(st.policy, q))
		}
	}
	return blocked, nil
}

// advise adds to a refusal whether the policy still makes it, and what would allow it.
func advise(p *policy.Policy, rules []policy.Rule, b event.BlockedHost) client.BlockedHost {
	advice := client.BlockedHost{BlockedHost: b}
	conn, err := connTo(b.Host, b.Port, b.Protocol)
	if err != nil {
		return advice
	}
	// A deny may have matched an address, which the summary does not keep.
	denied := slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.Action == "deny" && r.Rule == b.Rule })
	if advice.Passes = !denied && passesNow(p, conn, b); advice.Passes {
		return advice
	}
	if hint := p.Hint(conn, policy.Reason(b.Reason)); !hint.IsZero() {
		advice.Hint, advice.Allow = hint.String(), layer{Spec: hint.Spec()}.native()
	}
	return advice
}

func passesNow(p *policy.Policy, conn policy.Conn, b event.BlockedHost) bool {
	switch reason := policy.Reason(b.Reason); {
	case reason == policy.ReasonNode || reason == policy.ReasonMetadata || reason == policy.ReasonLimit:
		return false
	case reason == policy.ReasonNoName || reason == policy.ReasonBadRequest && b.Method == "":
		return false // it was refused for what it sent, which is not kept
	case reason == policy.ReasonPrivate && conn.Name != "":
		conn.Addr = netip.AddrFrom4([4]byte{240, 0, 0, 1}) // private, and in nobody's address rule
		return p.KeepsAddress(conn.Name, conn.Addr, false) && (conn.Port == 0 || p.Decide(conn).Allowed)
	case conn.Port == 0 && conn.Proto == policy.TCP:
		return p.DecideName(conn.Name).Allowed
	case reason == policy.ReasonReadOnly && p.Guards(conn.Name, conn.Port):
		return false // the query, a header or the body may have decided
	case b.Method == "":
		return p.Decide(conn).Allowed
	}
	return p.DecideRequest(policy.Request{Conn: conn, TLS: conn.Port == 443, Method: b.Method, Path: b.Path}).Allowed
}

// pose adds to a question the rules that answer it. They name its host, and never a whole set.
func pose(p *policy.Policy, q gateway.Question) client.Question {
	posed := client.Question{Host: q.Host, Port: q.Port, Protocol: q.Protocol, Since: q.Since, Count: q.Count}
	conn, _ := connTo(q.Host, q.Port, q.Protocol) // the gateway has parsed it
	if hint := p.Hint(conn, policy.ReasonPort); !hint.IsZero() {
		posed.Hint, posed.Allow = hint.String(), layer{Spec: hint.Spec()}.native()
		posed.Deny = layer{Spec: policy.Spec{Deny: []policy.Entry{{Target: hint.Allow.Target}}}}.native()
	}
	return posed
}

func connTo(host string, port uint16, protocol string) (policy.Conn, error) {
	h, err := policy.ParseHost(host)
	conn := policy.Conn{Name: h.Name, Addr: h.Addr, Port: port, Proto: policy.TCP}
	for _, proto := range []policy.Proto{policy.UDP, policy.ICMP} {
		if protocol == proto.String() && (port != 0 || proto == policy.ICMP) {
			conn.Proto = proto
		}
	}
	return conn, err
}
