package trust

import (
	"crypto/x509"
	"os"
	"slices"
	"sync"
)

// OriginRoots returns the roots that an inspected host may chain to: the system's, those in
// extraFiles and those that this process's variables name. A host that the user's programs trust thus
// works when inspected. The pool is built on first use.
//
// A sandboxed command must not be able to add a root, and so pose as a secret's host. The user's files
// are therefore read now, before it starts, and a variable's relative path does not count, since a
// cloned repository could supply the file. x509.SystemCertPool would break both rules.
func OriginRoots(extraFiles []string) (func() *x509.CertPool, error) {
	extra, err := readExtra(extraFiles)
	if err != nil {
		return nil, err
	}
	var named [][]byte
	for _, file := range host.files(namedFiles(os.Environ())) {
		named = append(named, host.read(file))
	}
	return sync.OnceValue(func() *x509.CertPool {
		all := slices.Concat(extra, host.readPEM(host.files(systemBundles)), host.readPEM(host.anchors()))
		for _, data := range named {
			all = append(all, parsePEM(data)...)
		}
		pool := x509.NewCertPool()
		for _, cert := range all.distinct().parsed() {
			pool.AddCert(cert)
		}
		return pool
	}), nil
}
