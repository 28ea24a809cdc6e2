package trust

import (
	"crypto/x509"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/postern-sh/postern/internal/lab"
)

func TestRootsAreReadAsPeopleSaveThem(t *testing.T) {
	a, b := newCA(t), newCA(t)
	first, second := string(a.CertPEM()), string(b.CertPEM())
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + second)
	lab.Must(t, err)
	for name, text := range map[string]string{
		"CRLF":          strings.ReplaceAll(first+second, "\n", "\r\n"),
		"CR":            strings.ReplaceAll(first+second, "\n", "\r"),
		"indented":      "  " + strings.ReplaceAll(first+second, "\n", " \n  "),
		"one line":      strings.ReplaceAll(first+second, "\n", " "),
		"joined":        strings.TrimSpace(first) + second,
		"joined, BOMs":  "\ufeff" + first + "\ufeff" + second,
		"UTF-16":        wide,
		"notes and key": "subject=Corp \xe9\n" + string(a.Marshal()) + "# next\n" + second,
	} {
		t.Run(name, func(t *testing.T) {
			file := write(t, newHome(t)+"/roots.pem", []byte(text))
			holds(t, userBundle(t, file).path(pemFile), a, b)
			pool, err := OriginRoots([]string{file})
			lab.Must(t, err)
			for _, ca := range []*CA{a, b} {
				_, err := ca.Cert.Verify(x509.VerifyOptions{Roots: pool()})
				lab.Must(t, err)
			}
		})
	}
}

func TestADamagedRootIsNamedAndReachesNoBundle(t *testing.T) {
	good, lines := newCA(t), strings.SplitAfter(string(newCA(t).CertPEM()), "\n")
	text := strings.Join(append(lines[:2:2], lines[3:]...), "") + string(good.CertPEM())
	if _, err := OriginRoots([]string{write(t, t.TempDir()+"/roots.pem", []byte(text))}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
	if found := parsePEM([]byte(text)); len(found) != 1 || len(found.parsed()) != 1 {
		t.Errorf("found %d certificates", len(found))
	}
}

func TestARelativeVariableCountsInsideButNotForOrigins(t *testing.T) {
	own := newCA(t)
	t.Chdir(newHome(t))
	write(t, "certs/own.pem", own.CertPEM())
	t.Setenv("SSL_CERT_FILE", "certs/own.pem")
	holds(t, userBundle(t).path(pemFile), own)
	pool, err := OriginRoots(nil)
	lab.Must(t, err)
	if _, err := own.Cert.Verify(x509.VerifyOptions{Roots: pool()}); err == nil {
		t.Error("origins may chain to a root in the working directory")
	}
}

func TestARootAddedAfterTheStartDoesNotCountForOrigins(t *testing.T) {
	before, after := newCA(t), newCA(t)
	file := write(t, t.TempDir()+"/roots.pem", before.CertPEM())
	t.Setenv("SSL_CERT_FILE", file)
	pool, err := OriginRoots(nil)
	lab.Must(t, err)
	write(t, file, append(before.CertPEM(), after.CertPEM()...))
	if _, err := before.Cert.Verify(x509.VerifyOptions{Roots: pool()}); err != nil {
		t.Errorf("the root that was there at the start: %v", err)
	}
	if _, err := after.Cert.Verify(x509.VerifyOptions{Roots: pool()}); err == nil {
		t.Error("origins may chain to a root that was added later")
	}
}

func TestACommentedOutRootIsNotTrusted(t *testing.T) {
	if found, damaged := scanPEM(append([]byte("# "), newCA(t).CertPEM()...)); len(found) > 0 || damaged > 0 {
		t.Errorf("found %d certificates, and %d damaged", len(found), damaged)
	}
}
