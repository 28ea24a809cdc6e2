package dial

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/postern-sh/postern/policy"
)

// parents chooses the parent proxy for a destination. The zero value chooses none.
type parents struct {
	plain, other *url.URL // for port 80 and for the rest; both are set, or neither
	exempt       func(host string, port uint16) bool
}

func newParents(configured string, getenv func(string) string) (p parents, err error) {
	env := func(name string) string {
		if getenv == nil {
			return ""
		}
		return cmp.Or(getenv(name), getenv(strings.ToLower(name)))
	}
	if configured != "" {
		p.other, err = parseParent("upstream_proxy", configured)
	} else if p.other, err = parseParent("HTTPS_PROXY", env("HTTPS_PROXY")); err == nil {
		p.plain, err = parseParent("HTTP_PROXY", env("HTTP_PROXY"))
	}
	p.plain, p.other = cmp.Or(p.plain, p.other), cmp.Or(p.other, p.plain)
	p.exempt = noProxy(env("NO_PROXY"))
	return p, err
}

// parseParent reads a proxy's URL. Its errors leave the URL out, since it may hold a password.
func parseParent(source, text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return nil, errors.New(source + " is not a URL like http://user:password@proxy.example:3128")
	}
	var port string
	switch u.Scheme {
	case "http":
		port = "80"
	case "socks5", "socks5h":
		port = "1080"
	default:
		return nil, fmt.Errorf("%s: a parent proxy must be http:// or socks5://, not %s://", source, u.Scheme)
	}
	return &url.URL{Scheme: u.Scheme, User: u.User, Host: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))}, nil
}

func noProxy(list string) func(host string, port uint16) bool {
	proxyFor := (&httpproxy.Config{HTTPProxy: "parent", NoProxy: list}).ProxyFunc()
	return func(host string, port uint16) bool {
		parent, _ := proxyFor(&url.URL{Scheme: "http", Host: hostPort(host, port)})
		return parent == nil
	}
}

// choose returns the proxy that carries a connection, or nil. Either of name and addr may be zero.
func (p *parents) choose(name policy.Name, addr netip.Addr, port uint16) *url.URL {
	switch {
	case p.other == nil,
		name != "" && p.exempt(string(name), port),
		addr.IsValid() && (policy.IsPrivate(addr) || p.exempt(addr.String(), port)):
		return nil
	case port == 80:
		return p.plain
	default:
		return p.other
	}
}

// parentFor returns the proxy that would carry any of r's addresses, or nil.
func (d *Dialer) parentFor(r Route) *url.URL {
	if len(r.Addrs) == 0 {
		return d.parents.choose(r.Name, netip.Addr{}, r.Port)
	}
	for _, addr := range r.Addrs {
		if parent := d.parents.choose(r.Name, addr, r.Port); parent != nil {
			return parent
		}
	}
	return nil
}

// Direct reports whether r needs no parent proxy, so that Start may be used for its addresses.
func (d *Dialer) Direct(r Route) bool { return d.parentFor(r) == nil }

// Proxies reports whether a parent proxy would carry connections to a name.
func (d *Dialer) Proxies(name policy.Name) bool { return !d.Direct(Route{Name: name, Port: 443}) }

// Forwarder returns the HTTP proxy that should be sent r's plain requests with absolute URLs, or nil
// if they go over Dial. Most proxies refuse a CONNECT to port 80. Connect to it with DialParent.
func (d *Dialer) Forwarder(r Route) *url.URL {
	if parent := d.parentFor(r); parent != nil && parent.Scheme == "http" {
		return parent
	}
	return nil
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
