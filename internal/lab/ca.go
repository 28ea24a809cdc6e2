package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// An Authority issues certificates for mock servers.
type Authority struct {
	Cert *x509.Certificate
	// File holds Cert as PEM.
	File   string
	key    *ecdsa.PrivateKey
	leaves sync.Map // name → *tls.Certificate
}

// NewAuthority returns an authority that nothing trusts.
func NewAuthority(t T) *Authority {
	t.Helper()
	a, err := newAuthority()
	Must(t, err)
	return a
}

func newAuthority() (*Authority, error) {
	name := Unique("lab-ca-")
	a := &Authority{File: filepath.Join(Dir, name+".pem")}
	root, err := a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	if err != nil {
		return nil, err
	}
	a.Cert, a.key = root.Leaf, root.PrivateKey.(*ecdsa.PrivateKey)
	return a, os.WriteFile(a.File, certPEM(a.Cert), 0o644)
}

// trustCA makes the lab's authority and adds it to the system's roots.
func trustCA() (err error) {
	if CA, err = newAuthority(); err != nil {
		return err
	}
	for _, bundle := range []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"} {
		if err = extend(bundle, string(certPEM(CA.Cert))); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

// sign gives template a new key. The authority's first certificate signs itself.
func (a *Authority) sign(template *x509.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(48*time.Hour)
	parent, signer := a.Cert, a.key
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// Issue returns a certificate for names and addresses, good for servers and clients.
func (a *Authority) Issue(hosts ...string) (*tls.Certificate, error) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: hosts[0]}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template)
}

// IssueFiles is Issue for a real server: it returns the paths of a certificate and its key.
func (a *Authority) IssueFiles(t T, hosts ...string) (certFile, keyFile string) {
	t.Helper()
	cert, err := a.Issue(hosts...)
	Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	Must(t, err)
	return File(t, "cert.pem", string(certPEM(cert.Leaf))),
		File(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

// ServerConfig presents a certificate for whichever name, or else address, a client asks for.
func (a *Authority) ServerConfig(protocols ...string) *tls.Config {
	return &tls.Config{NextProtos: protocols, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		host := plainName(hello.ServerName)
		if host == "" {
			host, _, _ = net.SplitHostPort(hello.Conn.LocalAddr().String())
		}
		if cert, ok := a.leaves.Load(host); ok {
			return cert.(*tls.Certificate), nil
		}
		cert, err := a.Issue(host)
		if err == nil {
			a.leaves.Store(host, cert)
		}
		return cert, err
	}}
}

// ClientConfig trusts this authority alone.
func (a *Authority) ClientConfig(serverName string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(a.Cert)
	return &tls.Config{RootCAs: roots, ServerName: serverName}
}

func certPEM(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}
