// Package trust holds the certificate authority that signs for inspected hosts, and builds the
// stores that make programs in a sandbox trust it. It never writes to the host's own stores.
package trust

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"
)

// caYears is long because guests and images that installed the certificate cannot be told of a new one.
const caYears = 20

// A CA signs certificates for inspected hosts. Its key never enters a sandbox.
type CA struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

// NewCA makes a CA with a new P-256 key.
func NewCA() (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// Stores look an issuer up by name, so two CAs must not share one.
		Subject:               pkix.Name{Organization: []string{"Postern"}, CommonName: "Postern CA " + rand.Text()[:8]},
		NotBefore:             now.AddDate(0, 0, -7), // a guest's clock may be behind
		NotAfter:              now.AddDate(caYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &CA{Cert: cert, Key: key}, nil
}

// ParseCA reads what Marshal wrote.
func ParseCA(data []byte) (*CA, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("not a CA's certificate and key: %w", err)
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("the certificate is not a CA's")
	}
	return &CA{Cert: pair.Leaf, Key: key}, nil
}

// Marshal returns the certificate and the private key, as PEM.
func (ca *CA) Marshal() []byte {
	der, err := x509.MarshalPKCS8PrivateKey(ca.Key)
	if err != nil {
		panic(err) // NewCA and ParseCA give only keys that PKCS #8 holds
	}
	return append(ca.CertPEM(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
}

// CertPEM returns the certificate alone.
func (ca *CA) CertPEM() []byte { return encodeCert(ca.Cert.Raw) }

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
