package policy

import "net/netip"

// Proto is a transport protocol.
type Proto uint8

// The protocols that a sandbox can use.
const (
	TCP Proto = iota
	UDP
	ICMP
)

// String returns "tcp", "udp" or "icmp".
func (p Proto) String() string {
	switch p {
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	}
	return "icmp"
}

// A Reason says why traffic was allowed or refused. Its spelling is stable.
type Reason string

// The reasons.
const (
	ReasonAllowed    Reason = "allowed"
	ReasonNoRule     Reason = "no-rule"   // no rule allows the destination
	ReasonPort       Reason = "port"      // it is allowed, but on another port or protocol
	ReasonDenied     Reason = "denied"    // a deny matches
	ReasonPrivate    Reason = "private"   // a private address that no rule opens
	ReasonNode       Reason = "node"      // the node itself
	ReasonMetadata   Reason = "metadata"  // a cloud metadata service
	ReasonReadOnly   Reason = "read-only" // not a reading request, or not TLS on 443
	ReasonBadRequest Reason = "request"   // matches none of the host's request patterns
	ReasonNoName     Reason = "no-name"   // only a name could allow it, and it showed none
	ReasonLimit      Reason = "limit"     // the sandbox is past one of its limits
)

// Match says which kind of rule allowed a connection.
type Match uint8

// The kinds of match, in the order in which they are reported if several rules allow.
const (
	ByName    Match = iota + 1 // a name rule other than `*`
	ByAddress                  // an address rule
	ByStar                     // `*`
	ByAudit                    // no rule, in audit mode
)

// A Conn is a connection, UDP flow or ping to be decided.
type Conn struct {
	Name  Name       // "" if none was shown
	Addr  netip.Addr // zero if not resolved yet: taken as public, and matched by no address rule but `*`
	Port  uint16     // 0 for ICMP
	Proto Proto
	Node  bool // the caller knows Addr as one of the node's own
}

// A Verdict is a decision. The zero Verdict refuses.
type Verdict struct {
	Allowed bool
	Reason  Reason // in audit mode an allowed verdict keeps the reason that would have refused it
	Rule    string // the rule that decided, if one did
	By      Match
	Inspect bool   // the traffic must be parsed as HTTP, in TLS if it is TLS
	Ask     bool   // refused for now: hold it for a person's answer
	Detail  string // for a refused request, what is wrong with it; never holds text from the request
}

// MaxJudgedBody is the largest request body that is read to judge it. An LFS batch of the usual
// 100 objects takes 10 KiB, and GraphQL documents are smaller still.
const MaxJudgedBody = 1 << 20

// A Request is an HTTP request to be decided.
type Request struct {
	Conn
	TLS    bool
	Method string
	Path   string              // escaped, as it will be sent
	Query  string              // escaped, without the "?"
	Header map[string][]string // with canonical keys, as net/http keeps them
	// Body is called only where the body decides. It returns it decoded, and fails if it is larger
	// than MaxJudgedBody. With a nil Body the request is assumed to be the reading kind.
	Body func() ([]byte, error)
}
