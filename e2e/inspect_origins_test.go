package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/postern-sh/postern/internal/lab"
)

// cannedHost answers every request in HTTP/1 and TLS with these bytes, each "\n" as CRLF.
func cannedHost(t *testing.T, response string) *lab.Host {
	h := lab.NewHost(t)
	go lab.Accept(tls.NewListener(h.Listen(443), lab.CA.ServerConfig("http/1.1")), func(c net.Conn) {
		if req, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			fmt.Fprint(c, strings.ReplaceAll(response, "\n", "\r\n"))
			_, _ = io.Copy(io.Discard, req.Body)
		}
	})
	return h
}

// turnAway reads an HTTP/2 request to its end, and then has refuse answer it.
func turnAway(c net.Conn, refuse func(f *http2.Framer, stream uint32)) {
	_, _ = io.CopyN(io.Discard, c, int64(len(http2.ClientPreface)))
	f := http2.NewFramer(c, c)
	_ = f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 8 << 20})
	_ = f.WriteWindowUpdate(0, 8<<20)
	for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
		if h := frame.Header(); h.StreamID != 0 && h.Flags.Has(http2.FlagDataEndStream) {
			refuse(f, h.StreamID)
		}
	}
}

// A fickleListener hands its first connection to first.
type fickleListener struct {
	net.Listener
	first func(net.Conn)
	used  atomic.Bool
}

func (l *fickleListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil || l.used.Swap(true) {
		return c, err
	}
	go func() {
		defer c.Close()
		l.first(c)
	}()
	return l.Accept()
}

func TestARequestThatAnOriginTurnedAwayIsSentAgain(t *testing.T) {
	t.Parallel()
	goAway := func(f *http2.Framer, _ uint32) { _ = f.WriteGoAway(0, http2.ErrCodeNo, nil) }
	reset := func(code http2.ErrCode) func(*http2.Framer, uint32) {
		return func(f *http2.Framer, stream uint32) { _ = f.WriteRSTStream(stream, code) }
	}
	for name, c := range map[string]struct {
		refuse       func(*http2.Framer, uint32)
		size, length int
		want         int
	}{
		"GOAWAY":            {goAway, 300 << 10, 300 << 10, http.StatusOK},
		"no body":           {goAway, 0, 0, http.StatusOK},
		"an unknown length": {goAway, 100, -1, http.StatusOK},
		"REFUSED_STREAM":    {reset(http2.ErrCodeRefusedStream), 100, 100, http.StatusOK},
		"too large to keep": {goAway, 1<<20 + 1, 1<<20 + 1, http.StatusBadGateway},
		"perhaps acted on":  {reset(http2.ErrCodeInternal), 100, 100, http.StatusBadGateway},
	} {
		t.Run(name, func(t *testing.T) {
			h, body := lab.NewHost(t), string(noise(c.size))
			h.Serve(&fickleListener{
				Listener: tls.NewListener(h.Listen(443), lab.CA.ServerConfig("h2")),
				first:    func(conn net.Conn) { turnAway(conn, c.refuse) },
			}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if got, err := io.ReadAll(r.Body); string(got) != body || err != nil {
					w.WriteHeader(http.StatusBadRequest)
				}
			}))
			s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
			req, err := http.NewRequest(http.MethodPost, "https://"+h.Name, strings.NewReader(body))
			lab.Must(t, err)
			req.ContentLength = int64(c.length)
			client := http2InTLS.client(t, s)
			resp, err := client.Do(req)
			lab.Must(t, err)
			_, _ = io.Copy(io.Discard, resp.Body)
			client.CloseIdleConnections()
			if resp.StatusCode != c.want || c.want != http.StatusOK && h.Conns() != 1 {
				t.Errorf("got %d after %d connections, want %d", resp.StatusCode, h.Conns(), c.want)
			}
			if s.Close(); len(s.Events()) != 1 || s.Events()[0].Sent != int64(c.size) {
				t.Errorf("want one event, with the body counted once: %+v", s.Events())
			}
		})
	}
}

func TestCurlSeesAnEarlyAnswerToALargeUpload(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	strict, readOnly := cannedHost(t, "HTTP/1.1 401 Unauthorized\nContent-Length: 5\n\nlogin"), lab.NewHost(t)
	s := lab.Plain.Sandbox(t, append(inspectAll(t, strict.Name), "--allow", readOnly.Name, "--read-only", readOnly.Name)...)
	file := lab.File(t, "upload", strings.Repeat("x", 8<<20))
	for host, want := range map[string]string{strict.Name: "login", readOnly.Name: "permission_denied"} {
		if r := s.Run("curl", "-sS", "--http2", "-T", file, "https://"+host); r.Code != 0 || !strings.Contains(r.Stdout, want) {
			t.Errorf("want %q: %v", want, r)
		}
	}
}

func TestAnHTTP2UploadGoesOnAfterAnEarlyYes(t *testing.T) {
	t.Parallel()
	h, got := lab.NewHost(t), make(sink, 1)
	go lab.Accept(tls.NewListener(h.Listen(443), lab.CA.ServerConfig("http/1.1")), func(c net.Conn) {
		if req, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			fmt.Fprint(c, "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
			got.take(req.Body)
		}
	})
	body, upload := io.Pipe()
	req, err := http.NewRequest(http.MethodPut, "https://"+h.Name, body)
	lab.Must(t, err)
	req.ContentLength = 4
	resp, err := http2InTLS.client(t, lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)).Do(req)
	lab.Must(t, err)
	defer resp.Body.Close()
	fmt.Fprint(upload, "late")
	upload.Close()
	got.wantWhole(t, 4)
}

func TestTheOriginsReasonPhrasePasses(t *testing.T) {
	t.Parallel()
	for sent, want := range map[string]string{
		"400 File already exists":    "400 File already exists",
		"400 a\rSet-Cookie: b":       "400 Bad Request",
		"401 Bad key " + secretValue: "502 Bad Gateway",
	} {
		h := cannedHost(t, "HTTP/1.1 "+sent+"\nContent-Length: 0\n\n")
		resp, _ := sendHTTP(t, http1InTLS.client(t, withSecretFor(t, h.Name)), "GET", "https://"+h.Name, "")
		if resp.Status != want {
			t.Errorf("got %q, want %q", resp.Status, want)
		}
	}
}

func TestNoContentWithALengthReachesAnHTTP2Client(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	h := cannedHost(t, "HTTP/1.1 204 No Content\nContent-Length: 5\n\n")
	lab.Plain.Sandbox(t, inspectAll(t, h.Name)...).Run("curl", "-fsS", "--http2", "https://"+h.Name).OK(t)
}

func TestAnEmptyBodyThatIsCalledCompressedPasses(t *testing.T) {
	t.Parallel()
	for _, encoding := range []string{"gzip", "deflate"} {
		h := cannedHost(t, "HTTP/1.1 302 Found\nLocation: /\nContent-Encoding: "+encoding+"\nTransfer-Encoding: chunked\n\n0\n\n")
		resp, body := sendHTTP(t, http1InTLS.client(t, withSecretFor(t, h.Name)), "GET", "https://"+h.Name, "")
		if resp.StatusCode != http.StatusFound || body != "" {
			t.Errorf("%s: got %d %q", encoding, resp.StatusCode, body)
		}
	}
}

func TestAnEncodedRangeFromASecretsHostIsCutOff(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		if r.URL.Path == "/part" {
			w.WriteHeader(http.StatusPartialContent)
		}
		_ = gzip.NewWriter(w).Close()
	}))
	client := http1InTLS.client(t, withSecretFor(t, h.Name))
	for path, want := range map[string]int{"/part": http.StatusBadGateway, "/whole": http.StatusOK} {
		if resp, _ := sendHTTP(t, client, "GET", "https://"+h.Name+path, ""); resp.StatusCode != want {
			t.Errorf("%s: got %s, want %d", path, resp.Status, want)
		}
	}
}

func TestBodiesFromAnHTTP10Origin(t *testing.T) {
	t.Parallel()
	for _, rest := range []string{"Transfer-Encoding: chunked\n\n2\nhe\n3\nllo\n0\n\n", "Content-Length: 5\n\nhello", "\nhello"} {
		h := cannedHost(t, "HTTP/1.0 200 OK\n"+rest)
		client := http1InTLS.client(t, lab.Plain.Sandbox(t, inspectAll(t, h.Name)...))
		for range 2 { // a POST is not sent again, so it would fail on a connection that was wrongly kept
			if resp, body := sendHTTP(t, client, "POST", "https://"+h.Name, ""); resp.StatusCode != http.StatusOK || body != "hello" {
				t.Errorf("%q: got %s %q", rest, resp.Status, body)
			}
		}
	}
}

func TestCurlFinishesAnUploadAfterAnEarlyYes(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	file := lab.File(t, "upload", strings.Repeat("x", 2<<20))
	for _, response := range []string{"200 OK\nContent-Length: 2\n\nok", "204 No Content\n\n"} {
		h := cannedHost(t, "HTTP/1.1 "+response)
		lab.Plain.Sandbox(t, inspectAll(t, h.Name)...).Run("curl", "-fsS", "-m60", "--http2", "-T", file, "https://"+h.Name).OK(t)
	}
}

func TestACancelledRequestIsNotBlamedOnItsOrigin(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h := lab.NewHost(t).Web(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+h.Name, nil)
	lab.Must(t, err)
	if _, err := http2InTLS.client(t, s).Do(req); err == nil {
		t.Fatal("the request was answered")
	}
	lab.Eventually(t, "the event", func() bool { return len(s.Events()) > 0 })
	if e := s.Events()[0]; e.Status != 0 || !strings.Contains(e.Error, "cancelled") {
		t.Errorf("got %+v", e)
	}
}

func TestAnHTTP2RequestArrivesThoughItsClientHangsUp(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"h2", "http/1.1"} {
		h, dialled, gone := lab.NewHost(t), make(chan bool), make(chan bool)
		slow := lab.CA.ServerConfig(protocol)
		slow.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
			close(dialled)
			<-gone
			return lab.CA.ServerConfig(protocol), nil
		}
		h.Serve(tls.NewListener(h.Listen(443), slow), nil)
		s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
		config := s.TLSConfig(h.Name)
		config.NextProtos = []string{"h2"}
		conn := tls.Client(s.Connect(t, "tcp", h.NamePort(443)), config)
		var head bytes.Buffer
		for pair := range slices.Chunk([]string{":method", "POST", ":scheme", "https", ":authority", h.Name, ":path", "/"}, 2) {
			lab.Must(t, hpack.NewEncoder(&head).WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1], Sensitive: true}))
		}
		fmt.Fprint(conn, http2.ClientPreface)
		f := http2.NewFramer(conn, conn)
		lab.Must(t, f.WriteSettings())
		lab.Must(t, f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: head.Bytes(), EndHeaders: true}))
		lab.Must(t, f.WriteData(1, true, []byte("last words")))
		<-dialled
		lab.Must(t, conn.CloseWrite())
		_, _ = io.Copy(io.Discard, conn) // until Postern has seen the end
		close(gone)
		lab.Eventually(t, "the event", func() bool { return len(s.Events()) > 0 })
		if e := s.Events()[0]; e.Sent == 0 {
			t.Fatalf("to an origin in %s: %+v", protocol, e)
		}
		lab.Eventually(t, "the body", func() bool { r := h.Requests(); return len(r) == 1 && string(r[0].Body) == "last words" })
	}
}
