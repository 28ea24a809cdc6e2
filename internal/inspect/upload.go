package inspect

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/postern-sh/postern/policy"
)

// An upload is a request's body. It may be read on another goroutine than the exchange's.
type upload struct {
	source io.Reader
	// held is the whole body, if it was read in order to judge it.
	held []byte
	// parsing is what was charged for the policy to parse it.
	parsing int
	// size is negative if it is unknown.
	size int64
	// none says that the request has no body, and atHand that reading it cannot wait.
	none, atHand bool
	// ended says that the client has sent it all, and broken that the client failed to.
	ended, broken atomic.Bool
	count         atomic.Int64
	// kept is a copy of the first bytes read, at most keep of them. again is the part that is yet to be read anew.
	kept, again []byte
	keep        int
}

func (u *upload) init(req *http.Request) {
	u.source, u.size = req.Body, req.ContentLength
	u.none = req.ContentLength == 0
	u.ended.Store(u.none)
}

func (u *upload) Read(p []byte) (int, error) {
	if len(u.again) > 0 {
		n := copy(p, u.again)
		u.again = u.again[n:]
		return n, nil
	}
	n, err := u.source.Read(p)
	if u.count.Add(int64(n)) <= int64(u.keep) {
		u.kept = append(u.kept, p[:n]...)
	}
	if err == io.EOF {
		u.ended.Store(true)
	} else if err != nil {
		u.broken.Store(true)
	}
	return n, err
}

// keepStart prepares for rewind. A small copy takes the place of the buffers that HTTP/1 would use.
func (u *upload) keepStart(t *tab) {
	const maxKeptBody = 1 << 20 // as much as most origins let a stream send unasked
	if u.keep > 0 || u.none || u.held != nil {
		return
	}
	u.keep = copyCost
	if size := u.sizeUpTo(maxKeptBody); u.size > copyCost && t.borrow(size) {
		u.keep, u.kept = size, make([]byte, 0, size)
	}
}

// rewind starts the body anew, and reports whether it could. Nothing may be reading it.
func (u *upload) rewind() bool {
	u.again = u.kept
	return u.held != nil || !u.broken.Load() && u.count.Load() == int64(len(u.kept))
}

// sizeUpTo returns the most that the body can fill of limit bytes.
func (u *upload) sizeUpTo(limit int) int {
	if u.size < 0 {
		return limit
	}
	return int(min(u.size, int64(limit)))
}

// reader returns the body to send, or nil.
func (u *upload) reader() io.Reader {
	switch {
	case u.none:
		return nil
	case u.held != nil:
		return bytes.NewReader(u.held)
	}
	return u
}

// judgedBody reads and decodes the body for the policy. The origin gets the bytes as they came.
func (x *exchange) judgedBody() ([]byte, error) {
	if x.req.ContentLength > policy.MaxJudgedBody {
		return nil, errTooLarge()
	}
	if err := x.holdBody(); err != nil {
		return nil, err
	}
	encoding, decoded := contentEncoding(x.header), len(x.upload.held)
	if encoding != "" {
		decoded = policy.MaxJudgedBody
	}
	cost := min(parseFactor*decoded, maxParsed)
	if !x.tab.take(cost) {
		return nil, errOverBudget
	}
	x.upload.parsing += cost
	switch encoding {
	case "":
		return x.upload.held, nil
	case "gzip":
		return gunzip(x.upload.held)
	}
	return nil, errors.New("the body's encoding is not gzip or identity")
}

func (x *exchange) holdBody() error {
	u := &x.upload
	if u.held != nil || u.none {
		return nil
	}
	if !x.tab.take(2 * u.sizeUpTo(policy.MaxJudgedBody)) { // a buffer grows in steps
		return errOverBudget
	}
	if err := x.inviteBody(); err != nil {
		return err
	}
	body, err := readCapped(u)
	if err == nil {
		u.held, u.atHand = body, len(body) <= readBufferSize
	}
	return err
}

// inviteBody answers Expect in the origin's place.
func (x *exchange) inviteBody() error {
	if !httpguts.HeaderValuesContainsToken(x.header["Expect"], "100-continue") {
		return nil
	}
	delete(x.header, "Expect")
	return x.reply.interim(http.StatusContinue, nil)
}

// contentEncoding returns a message's encodings in lower case, or "" if it has none.
func contentEncoding(h http.Header) string {
	if encoding := strings.ToLower(strings.Join(h["Content-Encoding"], ",")); encoding != "identity" {
		return encoding
	}
	return ""
}

func gunzip(body []byte) ([]byte, error) {
	rest := bytes.NewReader(body)
	r, err := gzip.NewReader(rest)
	if err != nil {
		return nil, errors.New("the body is not valid gzip")
	}
	// Some servers read every member of a gzip file, and some only the first.
	r.Multistream(false)
	decoded, err := readCapped(r)
	if err == nil && rest.Len() > 0 {
		return nil, errors.New("the body goes on after its gzip stream")
	}
	return decoded, err
}

func readCapped(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, policy.MaxJudgedBody+1))
	if err != nil {
		return nil, errors.New("the body is cut short or corrupt")
	}
	if len(body) > policy.MaxJudgedBody {
		return nil, errTooLarge()
	}
	return body, nil
}

func errTooLarge() error {
	return fmt.Errorf("the body is larger than %d KiB", policy.MaxJudgedBody>>10)
}
