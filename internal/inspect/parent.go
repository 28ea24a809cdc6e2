package inspect

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/policy"
)

// Plain requests go to a parent HTTP proxy with absolute URLs, since most refuse a CONNECT to
// port 80. All else goes through the dialer's tunnel.

// forwarder returns the proxy that takes this request itself, or nil.
func (x *exchange) forwarder(d *dial.Dialer) *url.URL {
	if x.tls || x.webSocket || x.req.ProtoMajor != 1 || x.admission.Dial != nil {
		return nil
	}
	return d.Forwarder(x.admission.Route)
}

// viaParent returns what goes before the path, and the header line with the proxy's credentials.
func (x *exchange) viaParent(parent *url.URL) (origin, credentials string) {
	if parent.User != nil {
		password, _ := parent.User.Password()
		encoded := base64.StdEncoding.EncodeToString([]byte(parent.User.Username() + ":" + password))
		credentials = "Proxy-Authorization: Basic " + encoded + "\r\n"
	}
	// The proxy goes where the URL says, so the URL has the name only if that leads to a checked
	// address. Else an address rule would open every host. It is the name that was judged, and never
	// Host, which may be any address.
	a := &x.admission
	host := string(a.Route.Name)
	if !a.Resolved && a.Verdict.By != policy.ByName && len(a.Route.Addrs) > 0 {
		host = a.Route.Addrs[0].String()
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(int(x.admission.Route.Port))), credentials
}

// firstAddr is the address that a request to the parent stands for, if any.
func firstAddr(r dial.Route) netip.Addr {
	if len(r.Addrs) == 0 {
		return netip.Addr{}
	}
	return r.Addrs[0]
}

// A parentError is the status of an error page that the parent proxy made itself.
type parentError int

func (e parentError) Error() string {
	return fmt.Sprintf("the parent proxy answered %d %s", int(e), http.StatusText(int(e)))
}

// checkParent keeps the proxy's own pages from the sandbox: Squid's quote the request, with the
// proxy's password in it.
func checkParent(resp *http.Response) error {
	if resp.StatusCode == http.StatusProxyAuthRequired || resp.Header["X-Squid-Error"] != nil {
		return parentError(resp.StatusCode)
	}
	return nil
}
