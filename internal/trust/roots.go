package trust

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// roots are certificates in DER. Most are only copied, and so are never parsed.
type roots [][]byte

var errNoCertificate = errors.New("it holds no certificate in PEM")

// parsePEM keeps whole certificates alone: a key in the same file must reach no bundle, and OpenSSL
// refuses a bundle that holds a damaged one.
func parsePEM(data []byte) roots {
	found, _ := scanPEM(data)
	return found
}

// scanPEM also reads files that were joined with no line end between them, indented or saved on
// another system. It counts the certificates that it had to leave out.
func scanPEM(data []byte) (found roots, damaged int) {
	const begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // on an error, what was read so far
	parts := strings.Split(string(text), begin)
	for i, block := range parts[1:] {
		if strings.HasSuffix(strings.TrimRight(parts[i], " \t"), "#") {
			continue // it is commented out
		}
		encoded, _, _ := strings.Cut(block, end)
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(encoded), ""))
		if rest, derErr := asn1.Unmarshal(der, new(asn1.RawValue)); err != nil || derErr != nil || len(rest) > 0 {
			damaged++
		} else {
			found = append(found, der)
		}
	}
	return found, damaged
}

// readExtra reads the files of upstream_ca. The user named them, so nothing in them is passed over.
func readExtra(files []string) (extra roots, err error) {
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("upstream_ca: %w", err)
		}
		found, damaged := scanPEM(data)
		switch {
		case damaged > 0:
			return nil, fmt.Errorf("upstream_ca: %s: a certificate in it is cut short or damaged", file)
		case len(found) == 0:
			return nil, fmt.Errorf("upstream_ca: %s: %w (for DER or a TRUSTED CERTIFICATE, use what `openssl x509 -in FILE` prints)", file, errNoCertificate)
		}
		extra = append(extra, found...)
	}
	return extra, nil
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
