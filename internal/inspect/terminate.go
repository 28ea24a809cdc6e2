package inspect

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/policy"
)

const (
	// maxLeaves bounds the cache at a few MiB; a wildcard rule lets a sandbox ask for any number.
	maxLeaves = 1024
	leafLife  = 30 * 24 * time.Hour
	// clockSkew allows for a guest whose clock is wrong, as after a snapshot.
	clockSkew = 7 * 24 * time.Hour
	// maxCommonName is the bound in RFC 5280. A longer name stands in the SAN alone.
	maxCommonName = 64
)

// A namedSocket tells the shared configuration which name was judged.
type namedSocket struct {
	*socket
	name policy.Host
}

// serverConfig is shared by all connections, and so are its session ticket keys.
func serverConfig(l *leaves) *tls.Config {
	return &tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return l.get(hello.Conn.(namedSocket).name)
		},
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"h2", "http/1.1", "http/1.0"},
		// This leg never leaves the machine: a post-quantum exchange and small first records
		// would cost time and buy nothing.
		CurvePreferences:            []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
		DynamicRecordSizingDisabled: true,
	}
}

// handshake terminates TLS. A failure is recorded, since it usually means that the client does not
// trust the CA, which the user can mend.
func (c *client) handshake(config *tls.Config) (*tls.Conn, bool) {
	if !c.afford(tlsCost) {
		return nil, false
	}
	conn := tls.Server(namedSocket{c.socket, c.Name}, config)
	_ = conn.SetDeadline(time.Now().Add(headTimeout))
	err := conn.Handshake()
	_ = conn.SetDeadline(time.Time{})
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		c.report(event.Event{
			Allowed: true, Reason: string(policy.ReasonAllowed),
			Error: clip("the TLS handshake failed, as when the client does not trust Postern's CA: " + err.Error()),
		})
	}
	return conn, err == nil
}

// leaves issues and caches the certificates that sandboxes see. All share one key.
type leaves struct {
	ca      func() (*trust.CA, error)
	key     func() (*ecdsa.PrivateKey, error)
	cache   *lru.Cache[policy.Host, *tls.Certificate]
	issuing singleflight.Group
}

func newLeaves(ca func() (*trust.CA, error)) *leaves {
	cache, _ := lru.New[policy.Host, *tls.Certificate](maxLeaves) // fails only for a size below 1
	return &leaves{ca: ca, cache: cache, key: sync.OnceValues(func() (*ecdsa.PrivateKey, error) {
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	})}
}

func (l *leaves) get(h policy.Host) (*tls.Certificate, error) {
	if cert, ok := l.cache.Get(h); ok && time.Until(cert.Leaf.NotAfter) > clockSkew && l.issuedByCurrent(cert) {
		return cert, nil
	}
	cert, err, _ := l.issuing.Do(h.String(), func() (any, error) { return l.issue(h) })
	if err != nil {
		return nil, fmt.Errorf("issue a certificate: %w", err)
	}
	return cert.(*tls.Certificate), nil
}

// issuedByCurrent is false once an import has given the node another CA.
func (l *leaves) issuedByCurrent(cert *tls.Certificate) bool {
	ca, err := l.ca()
	return err == nil && bytes.Equal(cert.Leaf.RawIssuer, ca.Cert.RawSubject)
}

func (l *leaves) issue(h policy.Host) (*tls.Certificate, error) {
	ca, err := l.ca()
	if err != nil {
		return nil, err
	}
	key, err := l.key()
	if err != nil {
		return nil, err
	}
	public, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, leafTemplate(h, public), ca.Cert, key.Public(), ca.Key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	l.cache.Add(h, cert)
	return cert, nil
}

// leafTemplate sets the key identifier and usages that OpenSSL's strict mode demands.
func leafTemplate(h policy.Host, publicKey []byte) *x509.Certificate {
	id := sha256.Sum256(publicKey)
	t := &x509.Certificate{
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		SubjectKeyId:          id[:20], // RFC 7093, method 1
	}
	if name := h.String(); len(name) <= maxCommonName {
		t.Subject.CommonName = name
	}
	if h.Name != "" {
		t.DNSNames = []string{string(h.Name)}
	} else {
		t.IPAddresses = []net.IP{h.Addr.AsSlice()}
	}
	return t
}
