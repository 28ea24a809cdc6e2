package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/gateway"
)

// DefaultProxyAddress is where the node serves sandboxes of the kind proxy unless told otherwise.
const DefaultProxyAddress = "127.0.0.1:3128"

// acceptPause lets a shortage of descriptors pass without a busy loop.
const acceptPause = 50 * time.Millisecond

// A proxy is the one listener that all sandboxes of the kind proxy share. It opens with the first
// of them, so a node that has none takes no port.
type proxy struct {
	mu       sync.Mutex
	listener *net.TCPListener
	// host is the host and port for URLs.
	host   string
	closed bool
}

// openProxy makes sure that the node listens.
func (n *Node) openProxy() error {
	p := &n.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return stopping()
	case p.listener != nil:
		return nil
	}
	address := cmp.Or(n.opts.ProxyAddress, DefaultProxyAddress)
	var config net.ListenConfig
	config.SetMultipathTCP(false) // the relay splices plain TCP
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return hinted(fail(client.CodeConflict, "the node cannot open its proxy: %v", err), "give postern serve another --proxy-listen")
	}
	p.listener = listener.(*net.TCPListener)
	bound := p.listener.Addr().(*net.TCPAddr).AddrPort()
	host, _, _ := net.SplitHostPort(address)
	if bound.Addr().IsUnspecified() {
		host, _ = os.Hostname()
	}
	p.host = net.JoinHostPort(host, strconv.Itoa(int(bound.Port())))
	go n.serveProxy(p.listener, n.engine.Reserve(bound.Port()))
	return nil
}

func (n *Node) serveProxy(listener *net.TCPListener, release func()) {
	defer release()
	for {
		conn, err := listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			n.engine.ServeProxy(conn, n.proxyGateway)
		}
	}
}

func (p *proxy) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.listener != nil {
		_ = p.listener.Close()
	}
}

// url returns what a sandbox's programs put in HTTPS_PROXY.
func (p *proxy) url(name, password string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return (&url.URL{Scheme: "http", User: url.UserPassword(name, password), Host: p.host}).String()
}

// proxyGateway returns the gateway of the sandbox that a credential belongs to, or nil.
func (n *Node) proxyGateway(name, password string) *gateway.Gateway {
	_, st, err := n.find(Owner(), client.ScopeRead, name)
	if err != nil || subtle.ConstantTimeCompare([]byte(st.ProxyHash), []byte(hashPassword(password))) != 1 {
		return nil
	}
	return st.gateway
}

// newProxyPassword gives a sandbox of the kind proxy its password, of which it keeps only the hash.
func (r *record) newProxyPassword() string {
	if r.Kind != client.KindProxy {
		return ""
	}
	password := strings.ToLower(rand.Text())
	r.ProxyHash = hashPassword(password)
	return password
}

// hashPassword needs no salt or stretching, since a password is 128 random bits.
func hashPassword(password string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(password))) }
