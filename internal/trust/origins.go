package trust

import (
	"crypto/x509"
	"os"
	"slices"
	"sync"
)

// OriginRoots returns the roots that an inspected host may chain to: the system's, those in
// extraFiles and those that this process's variables name. A host that the user's programs trust thus
// works when inspected. Only extraFiles are read now; the pool is built on first use.
//
// A variable's relative path does not count here, since a cloned repository could supply the file.
func OriginRoots(extraFiles []string) (func() *x509.CertPool, error) {
	extra, err := readExtra(extraFiles)
	if err != nil {
		return nil, err
	}
	return sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		for _, cert := range slices.Concat(extra, host.readPEM(host.files(namedFiles(os.Environ())))).parsed() {
			pool.AddCert(cert)
		}
		return pool
	}), nil
}
