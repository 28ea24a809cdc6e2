package policy

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strings"
)

// An Answer says whether a target would pass.
type Answer struct {
	Target  string `json:"target"`
	Allowed bool   `json:"allowed"`
	Reason  Reason `json:"reason"`
	Rule    string `json:"rule"`
	Hint    string `json:"hint"` // the flags that would allow it, if any are offered
	Detail  string `json:"detail,omitempty"`
}

// Check answers "would this pass?" with the code that decides real traffic. A target is HOST (port
// 443), HOST:PORT[/udp], HOST/icmp, dns:NAME, or [METHOD] URL. A name is taken to resolve to address,
// or to a public address if that is zero, and a POST's body to be the reading kind.
func (p *Policy) Check(target string, address netip.Addr) (Answer, error) {
	text := strings.TrimSpace(target)
	var r Request
	var v Verdict
	var err error
	switch {
	case strings.HasPrefix(lowerASCII(text), "dns:") && parsePort(text[len("dns:"):]) == 0:
		r.Name, err = ParseName(text[len("dns:"):])
		r.Addr = address
		v = p.checkName(r.Conn)
	case strings.Contains(text, "://"):
		method, link, ok := strings.Cut(text, " ")
		if !ok {
			method, link = "GET", text
		}
		r, err = NewRequest(strings.ToUpper(method), strings.TrimSpace(link))
		r.Addr = cmp.Or(r.Addr, address)
		v = p.DecideRequest(r)
	default:
		r.Conn, err = parseConn(text)
		r.Addr = cmp.Or(r.Addr, address)
		v = p.Decide(r.Conn)
	}
	if err != nil {
		return Answer{}, &Error{Message: Place{}.Wrap(err).Message, Hint: "write a target as example.com, example.com:22, example.com:123/udp, dns:example.com or 'GET https://example.com/path'"}
	}
	var hint Hint
	if r.Method == "" {
		hint = p.Hint(r.Conn, v.Reason)
	} else {
		hint = p.requestHint(r, v.Reason)
	}
	return Answer{target, v.Allowed, v.Reason, v.Rule, hint.String(), v.Detail}, nil
}

// checkName also refuses a name whose address would be left out of the answer.
func (p *Policy) checkName(c Conn) Verdict {
	v := p.DecideName(c.Name)
	if v.Allowed && c.Addr.IsValid() && !p.KeepsAddress(c.Name, c.Addr, false) {
		c.Port = 443
		return p.Decide(c)
	}
	return v
}

// NewRequest returns the Request for an http or https URL, with no header and no body.
func NewRequest(method, link string) (Request, error) {
	u, err := url.Parse(link)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || !isToken(method) {
		return Request{}, fault(method+" "+link, "is not a method and an http or https URL", "")
	}
	r := Request{TLS: u.Scheme == "https", Method: method, Path: TypedPath(u), Query: u.RawQuery}
	port := "80"
	if r.TLS {
		port = "443"
	}
	r.Conn, err = connTo(u.Hostname(), cmp.Or(u.Port(), port))
	return r, err
}

// TypedPath returns the path of u as it is judged and sent, with every escape kept. EscapedPath alone
// would turn %2f into a slash in a path that also has a character such as "|".
func TypedPath(u *url.URL) string { return cmp.Or(u.RawPath, u.EscapedPath(), "/") }

func parseConn(text string) (Conn, error) {
	rest, proto, _ := strings.Cut(text, "/")
	host, port, err := net.SplitHostPort(rest)
	if err != nil {
		host, port = rest, "443"
	}
	c, err := connTo(host, port)
	switch strings.ToLower(proto) {
	case "", "tcp":
	case "udp":
		c.Proto = UDP
	case "icmp":
		c.Proto, c.Port = ICMP, 0
	default:
		return Conn{}, fault(text, "ends in something other than /tcp, /udp or /icmp", "")
	}
	return c, err
}

func connTo(host, port string) (Conn, error) {
	h, err := ParseHost(host)
	c := Conn{Name: h.Name, Addr: h.Addr, Port: parsePort(port)}
	if err == nil && c.Port == 0 {
		err = fault(port, "is not a port from 1 to 65535", "")
	}
	return c, err
}
