package e2e

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-sh/postern/internal/gateway"
	"github.com/postern-sh/postern/internal/inspect"
	"github.com/postern-sh/postern/internal/lab"
)

// This runs alone, since it fills every window. With the wide one for each stream, a thousand would hold 2 GiB.
func TestUnreadResponsesStayWithinTheMemoryLimit(t *testing.T) {
	var sent atomic.Int64
	block, blocks := make([]byte, 64<<10), 64
	if lab.Race() {
		blocks = 1 // the detector's shadow of full windows would take gigabytes
	}
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for i := 0; i < blocks && r.URL.Path == "/large"; i++ {
			n, _ := w.Write(block)
			sent.Add(int64(n))
		}
	}))
	s := lab.Plain.Capped(2*inspect.MaxMemory>>20).Sandbox(t, inspectAll(t, h.Name)...)
	client := http2InTLS.client(t, s)
	client.Timeout = 0
	client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	var open []io.Reader
	for range gateway.MaxConnections {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+h.Name+"/large", nil)
		resp, err := client.Do(req)
		if err != nil || resp.StatusCode != http.StatusOK {
			break
		}
		defer resp.Body.Close()
		open = append(open, resp.Body)
	}
	if len(open) < 1500 || len(h.Requests()) > len(open)+1 {
		t.Fatalf("%d responses are open, and the origin saw %d requests", len(open), len(h.Requests()))
	}
	if n, err := io.Copy(io.Discard, open[len(open)-1]); int(n) != blocks*len(block) || err != nil {
		t.Errorf("the last response gave %d bytes and %v", n, err)
	}
	peak := s.Postern.Status("VmHWM") << 10
	t.Logf("%d responses, of which the origin sent %d MiB: Postern peaked at %d MiB", len(open), sent.Load()>>20, peak>>20)
	if sent.Load() > 2*inspect.MaxMemory || peak > 2*inspect.MaxMemory && !lab.Race() {
		t.Error("that is too much")
	}

	leave()
	lab.Eventually(t, "requests to pass again", func() bool {
		status, _, _ := lab.Get(client, "https://"+h.Name)
		return status == http.StatusOK
	})
	s.Close().OK(t)
	for _, e := range s.Events() {
		if strings.Contains(e.Error, "512 MiB") {
			return
		}
	}
	t.Error("no event tells of the limit")
}
