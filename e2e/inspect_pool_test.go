package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestConcurrentRequestsGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	modern, old := lab.NewHost(t).Web(echo), lab.NewHost(t).HTTP(80, echo)
	old.Serve(tls.NewListener(old.Listen(443), lab.CA.ServerConfig("http/1.1")), echo)
	s := withSecretFor(t, old.Name, inspectAll(t, modern.Name, old.Name)...)
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		client, before := w.client(t, s), modern.Conns()
		var workers sync.WaitGroup
		for worker := range 32 {
			workers.Go(func() {
				for i, h := range []*lab.Host{modern, old, modern, old, modern, old} {
					want := strings.Repeat(fmt.Sprint(worker, i, ";"), 1<<(i*3))
					resp, err := client.Post(w.url(h.Name, "/"), "text/plain", strings.NewReader(want))
					if err != nil {
						t.Error(err)
						return
					}
					if got, err := io.ReadAll(resp.Body); string(got) != want {
						t.Errorf("got %.40q and %v, want %.40q", got, err, want)
					}
				}
			})
		}
		workers.Wait()
		if n := modern.Conns() - before; w.http2 && n != 1 {
			t.Errorf("HTTP/2 requests used %d origin connections", n)
		}
	})
}

func TestAuthenticatedOriginConnectionIsNotShared(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }))
	s := lab.Plain.Sandbox(t, "--allow", h.Name)
	user, stranger, get := plainHTTP.raw(t, s, h.Name), plainHTTP.raw(t, s, h.Name), "GET / HTTP/1.1\nHost: "+h.Name+"\n"
	_, first := user.ask(t, get+"Authorization: NTLM x\n\n")
	_, other := stranger.ask(t, get+"\n")
	if _, second := user.ask(t, get+"\n"); second != first || other == first {
		t.Errorf("the origin saw the user at %s and %s, and the stranger at %s", first, second, other)
	}
}

func TestUploadGoesOnAfterAnEarlyYes(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(80, func(c *lab.Conn) {
		fmt.Fprint(c, "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
		_, _ = io.Copy(io.Discard, c)
	})
	conn := plainHTTP.raw(t, lab.Plain.Sandbox(t, "--allow", h.Name), h.Name)
	conn.ask(t, "PUT / HTTP/1.1\nHost: "+h.Name+"\nContent-Length: 4\n\n")
	fmt.Fprint(conn, "late")
	lab.Eventually(t, "the body", func() bool { return strings.HasSuffix(string(h.Received()), "late") })
}

func TestABurstOfStreamsSharesAFewOriginConnections(t *testing.T) {
	t.Parallel()
	const streams = 240
	var arrived sync.WaitGroup
	arrived.Add(streams)
	h := lab.NewHost(t).Web(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	}))
	client := http2InTLS.client(t, lab.Plain.Sandbox(t, inspectAll(t, h.Name)...))
	client.Transport.(*http.Transport).MaxConnsPerHost = 3
	var requests sync.WaitGroup
	for range streams {
		requests.Go(func() {
			if status, _, err := lab.Get(client, "https://"+h.Name); status != http.StatusOK {
				t.Errorf("got %d and %v", status, err)
			}
		})
	}
	if requests.Wait(); h.Conns() > 10 {
		t.Errorf("the origin saw %d connections", h.Conns())
	}
}
