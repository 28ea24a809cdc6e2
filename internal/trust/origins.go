package trust

import (
	"crypto/x509"
	"os"
)

// OriginRoots returns the roots that an inspected host may chain to: the system's, and those that
// this process's variables name. A host that the user's programs trust thus works when inspected.
func OriginRoots() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, cert := range host.readPEM(host.files(namedFiles(os.Environ()))).parsed() {
		pool.AddCert(cert)
	}
	return pool
}
