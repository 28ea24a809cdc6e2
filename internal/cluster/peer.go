package cluster

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/node"
)

// toHeader names the node that a call is meant for, since another may have its address by now.
const toHeader = "Postern-To"

const (
	dialPatience = 2 * time.Second
	// replyPatience bounds the wait for a forwarded call.
	replyPatience = 30 * time.Second
	// idlePeer is below the server's own limit, so that a call never meets a closing connection.
	idlePeer = time.Minute
)

// peerTLS returns the config of both ends. The cluster's key gives every node the same key pair, and
// each end must prove that it has it. So there are no certificates to hand out or renew, and
// access to etcd is not enough to call a node.
func peerTLS(key [node.KeySize]byte) (*tls.Config, error) {
	seed, err := hkdf.Key(sha256.New, key[:], nil, "postern peer key 1", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	private, template := ed25519.NewKeyFromSeed(seed), &x509.Certificate{}
	public := private.Public().(ed25519.PublicKey)
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: private}},
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, // VerifyConnection stands in for a chain
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the other end does not have the cluster's key")
			}
			return nil
		},
	}, err
}

func (c *Cluster) listen(ctx context.Context, s settings) error {
	config, err := peerTLS(s.key)
	if err != nil {
		return err
	}
	// These end a stream from a node that has gone silent.
	probes := net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3}
	listener, err := (&net.ListenConfig{KeepAliveConfig: probes}).Listen(ctx, "tcp", s.listen)
	if err != nil {
		return fmt.Errorf("--peer-listen: %w", err)
	}
	c.listener = tls.NewListener(listener, config)
	c.peers = &http.Transport{
		DialContext: (&net.Dialer{Timeout: dialPatience, KeepAliveConfig: probes}).DialContext, TLSClientConfig: config,
		TLSHandshakeTimeout: alivePatience, ResponseHeaderTimeout: replyPatience, IdleConnTimeout: idlePeer,
		MaxIdleConnsPerHost: 8, DisableCompression: true,
	}
	return nil
}

func (c *Cluster) port() uint16 { return c.listener.Addr().(*net.TCPAddr).AddrPort().Port() }

// newPeerServer serves the calls between nodes, and the API of this node alone: what has been
// forwarded once is never forwarded again.
func (c *Cluster) newPeerServer() *http.Server {
	server, mux := api.NewServer(api.Options{Node: c.node}, c.log), http.NewServeMux()
	mux.Handle("/v1/sandboxes/", server.Handler)
	mux.HandleFunc("POST "+followPath, c.serveFollow)
	for _, call := range []interface {
		register(*Cluster, *http.ServeMux)
	}{statusCall, hasCall, awaitCall, needingCall, sandboxesCall, eventsCall} {
		call.register(c, mux)
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := c.authenticate(r)
		if err != nil {
			api.WriteError(w, err)
			return
		}
		mux.ServeHTTP(w, r.WithContext(api.WithCaller(r.Context(), caller)))
	})
	return server
}

// authenticate checks a token again, so that one node's stale records let no revoked token in.
// Without a token the caller is the other node's owner, who is admin here but not local.
func (c *Cluster) authenticate(r *http.Request) (node.Caller, error) {
	switch {
	case r.Header.Get(toHeader) != c.name:
		return node.Caller{}, unavailable("the node %s has the address of %s", c.name, r.Header.Get(toHeader))
	case r.Header.Get("Authorization") == "":
		return node.Caller{Scope: client.ScopeAdmin}, nil
	}
	return api.Authenticate(c.node, r)
}

// address makes a request one from a caller to a member.
func address(r *http.Request, to member, caller node.Caller) {
	r.URL.Scheme, r.URL.Host = "https", to.Address
	r.Header.Set(toHeader, to.name)
	r.Header.Del("Authorization")
	if caller.Credential != "" || !caller.Can(client.ScopeAdmin) {
		r.Header.Set("Authorization", "Bearer "+caller.Credential)
	}
}
