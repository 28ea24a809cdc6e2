package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"slices"
)

// roots are certificates in DER. Most are only copied, and so are never parsed.
type roots [][]byte

// parsePEM keeps certificates alone, so that a key in the same file reaches no bundle.
func parsePEM(data []byte) (found roots) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			found = append(found, block.Bytes)
		}
	}
	return found
}

func (r roots) pem() (data []byte) {
	for _, der := range r {
		data = append(data, encodeCert(der)...)
	}
	return data
}

// without returns r less its repeats and those in known.
func (r roots) without(known roots) (rest roots) {
	seen := map[string]bool{}
	for i, der := range slices.Concat(known, r) {
		if !seen[string(der)] && i >= len(known) {
			rest = append(rest, der)
		}
		seen[string(der)] = true
	}
	return rest
}

func (r roots) distinct() roots { return r.without(nil) }

// parsed leaves out what Go cannot parse, so that one odd root does not stop every run.
func (r roots) parsed() (certs []*x509.Certificate) {
	for _, der := range r {
		if cert, err := x509.ParseCertificate(der); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs
}
