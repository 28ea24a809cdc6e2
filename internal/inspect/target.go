package inspect

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern-sh/postern/policy"
)

// A target is where a request goes. Path and query are escaped, as the client typed them.
type target struct {
	host policy.Host
	port uint16
	tls  bool
	// authority is sent as the Host header.
	authority string
	path      string
	// query starts with its question mark, if there is one.
	query string
}

// aim finds the request's target. It refuses whatever an origin could read differently.
func (x *exchange) aim() *problem {
	x.path, x.query = policy.TypedPath(x.req.URL), typedQuery(x.req.URL)
	if p := checkSyntax(x.req, &x.target); p != nil {
		return p
	}
	x.authority = x.req.Host
	if x.authority == "" && !x.client.Proxy {
		x.authority = x.host.String()
	}
	host, port, ok := parseAuthority(x.authority)
	switch {
	case !ok:
		return badRequest("the request's host is not a valid name or address")
	case x.client.Proxy:
		x.host = host
		return x.aimByURL(port)
	case x.client.Name != policy.Host{} && host != x.client.Name:
		// The origin routes by Host, so this would reach a site that was never judged.
		return &problem{http.StatusMisdirectedRequest, fmt.Sprintf("this connection is for %s, not %s", x.host, host)}
	}
	x.host = host
	return nil
}

func (x *exchange) aimByURL(port uint16) *problem {
	switch x.req.URL.Scheme {
	case "http":
		x.port = cmp.Or(port, 80)
	case "https":
		x.port, x.tls = cmp.Or(port, 443), true
	default:
		return badRequest("a request to the proxy needs an http or https URL, or CONNECT")
	}
	return nil
}

func typedQuery(u *url.URL) string {
	if u.RawQuery == "" && !u.ForceQuery {
		return ""
	}
	return "?" + u.RawQuery
}

func checkSyntax(req *http.Request, t *target) *problem {
	switch {
	case strings.EqualFold(req.Method, http.MethodConnect):
		return &problem{http.StatusMethodNotAllowed, "CONNECT is only for the proxy port"}
	case !httpguts.ValidHeaderFieldName(req.Method):
		return badRequest("the request's method is not valid")
	case req.URL.Opaque != "", t.path[0] != '/' && (t.path != "*" || req.Method != http.MethodOptions):
		return badRequest("the request's path does not start with a slash")
	case strings.ContainsFunc(t.path, endsTarget), strings.ContainsFunc(t.query, endsTarget):
		return badRequest("the request's URL holds a space, a control character or a fragment")
	}
	for name := range req.Header {
		// The parser lets "Transfer-Encoding : chunked" through as a header of another name.
		if !httpguts.ValidHeaderFieldName(name) {
			return badRequest("the request has a header whose name is not valid")
		}
	}
	return nil
}

// endsTarget reports whether an origin could stop reading the URL at r, and so act on a shorter
// one than was judged.
func endsTarget(r rune) bool { return r <= ' ' || r == 0x7f || r == '#' }

// parseAuthority reads host[:port]. The port is 0 if there is none.
func parseAuthority(s string) (host policy.Host, port uint16, ok bool) {
	if !httpguts.ValidHostHeader(s) {
		return host, 0, false
	}
	if i := strings.LastIndexByte(s, ':'); i > strings.LastIndexByte(s, ']') {
		n, err := strconv.ParseUint(s[i+1:], 10, 16)
		if s[i+1:] != "" && (err != nil || n == 0) {
			return host, 0, false
		}
		s, port = s[:i], uint16(n)
	}
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") && strings.Contains(s, ":") {
		s = s[1 : len(s)-1]
	} else if strings.ContainsAny(s, ":[]") {
		return host, 0, false
	}
	host, err := policy.ParseHost(s)
	return host, port, err == nil
}
