package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/postern-sh/postern/internal/lab"
)

// withSecretFor starts a sandbox in which the host's responses are scanned, on top of being parsed.
func withSecretFor(t *testing.T, host string, flags ...string) *lab.Sandbox {
	return lab.Plain.With("API_KEY="+secretValue).Sandbox(t, append(flags, "--secret", "API_KEY="+host)...)
}

func TestServerSentEventsAreNotBuffered(t *testing.T) {
	t.Parallel()
	read := make(chan bool)
	events := []string{"", "data: one\n\n", "data: " + secretValue[:30] + "\n\n", `data: {"a":1}`, "\n\n"}
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, e := range events {
			fmt.Fprint(w, e)
			w.(http.Flusher).Flush()
			<-read
		}
	}))
	s := withSecretFor(t, h.Name, "--allow", h.Name)
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		resp, err := w.client(t, s).Get(w.url(h.Name, "/"))
		lab.Must(t, err)
		defer resp.Body.Close()
		for _, want := range events {
			got := make([]byte, len(want))
			if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != want {
				t.Fatalf("got %q and %v, want %q", got, err, want)
			}
			read <- true
		}
		if rest, err := io.ReadAll(resp.Body); err != nil || len(rest) > 0 {
			t.Errorf("the stream ended with %q and %v", rest, err)
		}
	})
}

// echoWithTrailers sends back each line as it comes, and then the request's trailer.
func echoWithTrailers(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header().Set("Trailer", "Declared")
	w.(http.Flusher).Flush()
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		fmt.Fprintln(w, lines.Text())
		w.(http.Flusher).Flush()
	}
	w.Header().Set("Declared", r.Trailer.Get("Sum"))
	w.Header().Set(http.TrailerPrefix+"Undeclared", "too")
}

func TestBothDirectionsStreamWithTrailers(t *testing.T) {
	t.Parallel()
	handler := http.HandlerFunc(echoWithTrailers)
	modern, old := lab.NewHost(t).Web(handler), lab.NewHost(t).HTTP(80, handler)
	old.Serve(tls.NewListener(old.Listen(443), lab.CA.ServerConfig("http/1.1")), handler)
	s := lab.Plain.Sandbox(t, inspectAll(t, modern.Name, old.Name)...)
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		for _, h := range []*lab.Host{modern, old} {
			body, upload := io.Pipe()
			req, err := http.NewRequest(http.MethodPost, w.url(h.Name, "/"), body)
			lab.Must(t, err)
			req.Trailer = http.Header{"Sum": {"42"}}
			resp, err := w.client(t, s).Do(req)
			lab.Must(t, err)
			in := bufio.NewReader(resp.Body)
			for _, line := range []string{"one\n", "two\n"} {
				fmt.Fprint(upload, line)
				if got, err := in.ReadString('\n'); got != line {
					t.Fatalf("got %q and %v, want %q", got, err, line)
				}
			}
			upload.Close()
			_, err = io.ReadAll(in)
			if err != nil || resp.Trailer.Get("Declared") != "42" || resp.Trailer.Get("Undeclared") != "too" {
				t.Errorf("from an origin in %s: trailers %v, %v", lastRequest(t, h).Proto, resp.Trailer, err)
			}
		}
	})
}

func TestWebSocketFramesPassBothWays(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/eager" {
			conn, rest, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hi")
			_, _ = io.Copy(conn, rest)
			return
		}
		if conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover}); err == nil {
			lab.Echo(websocket.NetConn(context.Background(), conn, websocket.MessageText))
		}
	}))
	s := withSecretFor(t, h.Name, "--allow", h.Name)
	eachWay(t, []httpWay{plainHTTP, http1InTLS}, func(t *testing.T, w httpWay) {
		raw := w.raw(t, s, h.Name)
		resp, _ := raw.ask(t, "GET /eager HTTP/1.1\nHost: "+h.Name+"\nConnection: Upgrade\nUpgrade: websocket\n\n\x81\x02yo")
		lab.Must(t, raw.Conn.(interface{ CloseWrite() error }).CloseWrite())
		if got, err := io.ReadAll(raw.in); resp.StatusCode != http.StatusSwitchingProtocols || string(got) != "\x81\x02hi\x81\x02yo" || err != nil {
			t.Errorf("got %d, %q and %v", resp.StatusCode, got, err)
		}

		options := &websocket.DialOptions{HTTPClient: w.client(t, s), CompressionMode: websocket.CompressionContextTakeover}
		conn, _, err := websocket.Dial(t.Context(), w.url(h.Name, "/"), options)
		lab.Must(t, err)
		want := strings.Repeat("word ", 200)
		lab.Must(t, conn.Write(t.Context(), websocket.MessageText, []byte(want)))
		if _, got, err := conn.Read(t.Context()); string(got) != want {
			t.Errorf("got %q and %v", got, err)
		}
		lab.Must(t, conn.Write(t.Context(), websocket.MessageText, []byte(want+secretValue)))
		if _, got, err := conn.Read(t.Context()); err == nil {
			t.Errorf("a frame with the secret came back: %q", got)
		}
	})
}

func TestGRPCKeepsStatusAndStreams(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t)
	service := health.NewServer()
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, service)
	t.Cleanup(server.Stop)
	for _, l := range []net.Listener{h.Listen(80), tls.NewListener(h.Listen(443), lab.CA.ServerConfig("h2"))} {
		go func() { _ = server.Serve(l) }()
	}
	policy := fmt.Sprintf("allow: [{host: %s, requests: [POST /grpc.health.v1.Health/Check, POST /grpc.health.v1.Health/Watch]}]", h.Name)
	s := withSecretFor(t, h.Name, "--policy", lab.File(t, "policy.yaml", policy))
	dial := grpc.WithContextDialer(func(ctx context.Context, to string) (net.Conn, error) { return s.DialContext(ctx, "tcp", to) })
	for port, creds := range map[uint16]credentials.TransportCredentials{80: insecure.NewCredentials(), 443: credentials.NewTLS(s.TLSConfig(h.Name))} {
		conn, err := grpc.NewClient("passthrough:///"+h.NamePort(port), dial, grpc.WithTransportCredentials(creds))
		lab.Must(t, err)
		defer conn.Close()
		client := healthpb.NewHealthClient(conn)
		_, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{})
		lab.Must(t, err)
		if _, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "absent"}); status.Code(err) != codes.NotFound {
			t.Errorf("port %d: the origin's status came as %v", port, err)
		}
		if _, err := client.List(t.Context(), &healthpb.HealthListRequest{}); status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), h.Name) {
			t.Errorf("port %d: a refusal came as %v", port, err)
		}
		service.SetServingStatus("watched", healthpb.HealthCheckResponse_SERVING)
		watch, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{Service: "watched"})
		lab.Must(t, err)
		for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
			if got, err := watch.Recv(); got.GetStatus() != want {
				t.Fatalf("port %d: got %v and %v, want %v", port, got, err, want)
			}
			service.SetServingStatus("watched", healthpb.HealthCheckResponse_NOT_SERVING)
		}
	}
}

func TestExpectContinue(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	s := lab.Plain.Sandbox(t, "--allow", h.Name, "--read-only", h.Name)
	const body = `{"operation":"download"}`
	for _, c := range []struct {
		path, contentType string
		first             int
	}{
		{"/r.git/git-upload-pack", "application/x-git-upload-pack-request", http.StatusContinue},
		{"/r.git/info/lfs/objects/batch", "application/vnd.git-lfs+json", http.StatusContinue},
		{"/r.git/git-receive-pack", "application/x-git-receive-pack-request", http.StatusForbidden},
	} {
		before := len(h.Requests())
		conn := http1InTLS.raw(t, s, h.Name)
		resp, _ := conn.ask(t, fmt.Sprintf("POST %s HTTP/1.1\nHost: %s\nExpect: 100-continue\nContent-Type: %s\nContent-Length: %d\n\n",
			c.path, h.Name, c.contentType, len(body)))
		switch {
		case resp.StatusCode != c.first:
			t.Errorf("%s: got %d first", c.path, resp.StatusCode)
		case c.first == http.StatusContinue:
			if _, got := conn.ask(t, body); got != h.Greeting() || string(lastRequest(t, h).Body) != body {
				t.Errorf("%s: got %q, and the origin %q", c.path, got, lastRequest(t, h).Body)
			}
		case len(h.Requests()) != before:
			t.Errorf("%s reached the origin", c.path)
		}
	}
}

func TestOriginThatAnswersEarlyOrBreaksOff(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		fmt.Fprint(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}))
	s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		if resp, _ := sendHTTP(t, w.client(t, s), "PUT", w.url(h.Name, "/"), strings.Repeat("x", 16<<20)); resp.StatusCode != http.StatusRequestEntityTooLarge {
			t.Errorf("an early answer came as %d", resp.StatusCode)
		}
		if status, body, err := lab.Get(w.client(t, s), w.url(h.Name, "/")); err == nil {
			t.Errorf("a broken response ended cleanly: %d %q", status, body)
		}
	})
}

func TestOriginHearsThatTheClientLeft(t *testing.T) {
	t.Parallel()
	started, ended := make(chan context.CancelFunc, 1), make(chan bool, 1)
	h := lab.NewHost(t).Web(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		(<-started)()
		<-r.Context().Done()
		ended <- true
	}))
	s := lab.Plain.Sandbox(t, inspectAll(t, h.Name)...)
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		ctx, cancel := context.WithCancel(t.Context())
		started <- cancel
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, w.url(h.Name, "/"), nil)
		if _, err := w.client(t, s).Do(req); err == nil {
			t.Fatal("the request was answered")
		}
		lab.Eventually(t, "the origin's request to end", func() bool { return len(ended) > 0 })
		<-ended
	})
}

func TestOldAndTerseHTTP(t *testing.T) {
	t.Parallel()
	// The origin ends each response by closing, though the second does not say that it will.
	h := lab.NewHost(t).TCP(80, func(c *lab.Conn) {
		req, err := http.ReadRequest(bufio.NewReader(c))
		if err == nil && req.URL.Path == "/" {
			fmt.Fprint(c, "HTTP/1.0 200 OK\r\n\r\nbody")
		} else {
			fmt.Fprint(c, "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody")
		}
	})
	s := lab.Plain.Sandbox(t, "--allow", h.Name)
	conn := plainHTTP.raw(t, s, h.Name)
	for _, start := range []string{"GET / HTTP/1.1", "\nGET /a HTTP/1.0\nConnection: keep-alive", "GET /a HTTP/1.0\nConnection: keep-alive", "POST / HTTP/1.0"} {
		if _, body := conn.ask(t, start+"\nHost: "+h.Name+"\n\n"); body != "body" {
			t.Errorf("%q: got %q", start, body)
		}
		lab.Eventually(t, "the origin to close", func() bool { return h.Open() == 0 })
	}
}
