package e2e

import (
	"crypto/tls"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/postern-sh/postern/internal/lab"
)

// slack is more than the rest of a head, whose size depends on the protocol.
const slack = 1 << 10

func TestAHeadPastItsLimitIsRefused(t *testing.T) {
	t.Parallel()
	const requestHead, responseHead = 64 << 10, 256 << 10
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Filler", strings.Repeat("x", size))
	}))
	s := lab.Plain.Capped(smallCap).Sandbox(t, inspectAll(t, h.Name)...)
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		for _, c := range []struct {
			request, response int
			arrives, passes   bool
		}{
			{requestHead - slack, responseHead - slack, true, true},
			{requestHead + slack, 0, false, false},
			{0, responseHead + slack, true, false},
		} {
			request, err := http.NewRequest(http.MethodGet, w.url(h.Name, "/?"+strconv.Itoa(c.response)), nil)
			lab.Must(t, err)
			request.Header.Set("Filler", strings.Repeat("x", c.request))
			before := len(h.Requests())
			// An HTTP/2 client may itself refuse to send a head that is larger than Postern says it takes.
			response, err := w.client(t, s).Do(request)
			passed := err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
			if arrived := len(h.Requests()) > before; passed != c.passes || arrived != c.arrives {
				t.Errorf("%+v: arrived %v, passed %v, %v", c, arrived, passed, err)
			}
		}
	})
}

func TestTrailersPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	const limit = 4 << 10
	h := lab.NewHost(t).Web(nil)
	s := lab.Plain.Capped(smallCap).Sandbox(t, "--allow", h.Name)
	for size, want := range map[int]bool{limit: true, limit + 1: false} {
		trailers := "Filler: " + strings.Repeat("x", size-len("Filler: \r\n\r\n")) + "\r\n\r\n"
		request := "POST / HTTP/1.1\r\nHost: " + h.Name + "\r\nTrailer: Filler\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n" + trailers
		if got := rawStatus(t, s, h.NamePort(80), request); (got == http.StatusOK) != want {
			t.Errorf("trailers of %d bytes: got %d", size, got)
		}
	}
}

func TestOneStreamPastTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	const limit = 250
	h := lab.NewHost(t).Web(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	s := lab.Plain.Capped(smallCap).Sandbox(t, inspectAll(t, h.Name)...)
	config := s.TLSConfig(h.Name)
	config.NextProtos = []string{"h2"}
	// The frames are written by hand, since a client would keep to the limit that it is told.
	conn := tls.Client(s.Connect(t, "tcp", h.NamePort(443)), config)
	_, err := io.WriteString(conn, http2.ClientPreface)
	lab.Must(t, err)
	frames := http2.NewFramer(conn, conn)
	lab.Must(t, frames.WriteSettings())
	const last = 2*limit + 1
	for id := uint32(1); id <= last; id += 2 {
		var head strings.Builder
		fields := hpack.NewEncoder(&head)
		for name, value := range map[string]string{":method": "GET", ":scheme": "https", ":authority": h.Name, ":path": "/"} {
			lab.Must(t, fields.WriteField(hpack.HeaderField{Name: name, Value: value}))
		}
		lab.Must(t, frames.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte(head.String()), EndStream: true, EndHeaders: true}))
	}
	for {
		frame, err := frames.ReadFrame()
		if lab.Must(t, err); frame.Header().StreamID == 0 {
			continue
		}
		if frame.Header().Type != http2.FrameRSTStream || frame.Header().StreamID != last {
			t.Fatalf("got %v, want the last stream refused", frame)
		}
		break
	}
	lab.Eventually(t, "the other requests to arrive", func() bool { return len(h.Requests()) == limit })
}
