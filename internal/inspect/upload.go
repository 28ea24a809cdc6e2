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
	// none says that the request has no body, and atHand that reading it cannot wait.
	none, atHand bool
	// ended says that the client has sent it all, and broken that the client failed to.
	ended, broken atomic.Bool
	count         atomic.Int64
}

func (u *upload) init(req *http.Request) {
	u.source = req.Body
	u.none = req.ContentLength == 0
	u.ended.Store(u.none)
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.source.Read(p)
	u.count.Add(int64(n))
	if err == io.EOF {
		u.ended.Store(true)
	} else if err != nil {
		u.broken.Store(true)
	}
	return n, err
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
	if x.upload.held == nil && !x.upload.none {
		if err := x.inviteBody(); err != nil {
			return nil, err
		}
		body, err := readCapped(&x.upload)
		if err != nil {
			return nil, err
		}
		x.upload.held, x.upload.atHand = body, len(body) <= readBufferSize
	}
	return decodeBody(x.upload.held, x.header["Content-Encoding"])
}

// inviteBody answers Expect in the origin's place.
func (x *exchange) inviteBody() error {
	if !httpguts.HeaderValuesContainsToken(x.header["Expect"], "100-continue") {
		return nil
	}
	delete(x.header, "Expect")
	return x.reply.interim(http.StatusContinue, nil)
}

func decodeBody(body []byte, encodings []string) ([]byte, error) {
	switch strings.ToLower(strings.Join(encodings, ",")) {
	case "", "identity":
		return body, nil
	case "gzip":
		return gunzip(body)
	}
	return nil, errors.New("the body's encoding is not gzip or identity")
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
