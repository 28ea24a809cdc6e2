package inspect

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A leakError says why a response was cut off. It never holds a value or the origin's text.
type leakError struct{ reason string }

func (e *leakError) Error() string { return "the response was cut off: " + e.reason }

var errUnreadable = &leakError{"it is encoded in a way that cannot be checked for secrets"}

// minReach covers every spelling of the usual keys.
const minReach = 256

// A needle is one spelling of a secret's value.
type needle struct{ env, text string }

func (n needle) found() error { return &leakError{"it holds the value of the secret " + n.env} }

// A guard keeps secrets out of a response. A nil guard lets everything through.
type guard struct {
	needles []needle
	// reach is at least the length of every needle. A sandbox can measure it, so it is rounded up.
	reach int
	// ends tells the bytes that end a word, and so are in no needle. A sandbox can learn which of
	// two fixed tests it is, and nothing else about the values.
	ends func(byte) bool
}

func newGuard(secrets []Secret) *guard {
	g := &guard{reach: minReach, ends: endsWord}
	for _, s := range secrets {
		for _, text := range spellings(s.value()) {
			if n := (needle{s.Env, text}); text != "" && !slices.Contains(g.needles, n) {
				g.add(n)
			}
		}
	}
	return g
}

func (g *guard) add(n needle) {
	g.needles = append(g.needles, n)
	for g.reach < len(n.text) {
		g.reach *= 2
	}
	if slices.ContainsFunc([]byte(n.text), endsWord) {
		g.ends = endsLine
	}
}

// spellings lists the forms in which a value is sent, and those that it takes when quoted in JSON.
func spellings(value string) []string {
	quoted, _ := json.Marshal(value) // a string always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{value, url.QueryEscape(value), inJSON, strings.ReplaceAll(inJSON, "/", `\/`)}
	// In Basic credentials the value may start at any of three places in a base64 group. Each form
	// is the run of characters that depend on the value alone.
	for offset := range 3 {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, offset), value...))
		if from, to := (offset*8+5)/6, (offset+len(value))*8/6; from < to {
			forms = append(forms, encoded[from:to])
		}
	}
	return forms
}

func (g *guard) checkHeader(h http.Header) error {
	if g == nil {
		return nil
	}
	for name, values := range h {
		for _, n := range g.needles {
			// The parser has changed the case of names.
			if len(name) >= len(n.text) && strings.Contains(strings.ToLower(name), strings.ToLower(n.text)) ||
				slices.ContainsFunc(values, func(v string) bool { return strings.Contains(v, n.text) }) {
				return n.found()
			}
		}
	}
	return nil
}

// protect checks the response's head, and makes its body fail rather than yield a secret.
func (g *guard) protect(r *response, req *http.Request) error {
	if g == nil {
		return nil
	}
	for _, h := range [...]http.Header{r.Header, r.Trailer, {"": {r.Status}}} {
		if err := g.checkHeader(h); err != nil {
			return err
		}
	}
	if r.hasBody(req) && r.ContentLength != 0 {
		if err := decompress(r); err != nil {
			return err
		}
	}
	scan := (&scanner{guard: g}).scan
	if parse := framingOf(r.Response); parse != nil {
		scan = (&frameScanner{parse: parse, data: scanner{guard: g}, raw: scanner{guard: g}}).scan
	}
	r.body = &scannedReader{source: r.body, scan: scan, atEnd: func() error { return g.checkHeader(r.Trailer) }}
	return nil
}

// decompress undoes compression that the origin applied although it was asked not to.
func decompress(r *response) error {
	for _, name := range [...]string{"Grpc-Encoding", "Connect-Content-Encoding"} {
		if encoding := strings.Join(r.Header[name], ","); encoding != "" && encoding != "identity" {
			return errUnreadable
		}
	}
	encoding := contentEncoding(r.Header)
	if encoding == "" {
		return nil
	}
	// Middleware labels even an empty body, which has no header for a decoder to find.
	body := bufio.NewReader(r.body)
	r.body = body
	_, err := body.Peek(1)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if r.StatusCode == http.StatusPartialContent { // its range counts encoded bytes
		return errUnreadable
	}
	switch encoding {
	case "gzip", "x-gzip":
		r.body, err = gzip.NewReader(r.body)
	case "deflate":
		r.body, err = zlib.NewReader(r.body)
	default:
		return errUnreadable
	}
	if err != nil {
		return errUnreadable
	}
	delete(r.Header, "Content-Encoding")
	delete(r.Header, "Content-Length")
	r.ContentLength, r.ready = -1, false
	return nil
}
