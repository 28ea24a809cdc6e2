package inspect

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-sh/postern/policy"
)

func TestWhatDoesNotFitTheBudgetIsRefused(t *testing.T) {
	const get = "GET /ok HTTP/1.1\r\nHost: a.test\r\n"
	var tinyFields strings.Builder
	for i := range 4000 {
		fmt.Fprintf(&tinyFields, "%x:\r\n", i)
	}
	for name, c := range map[string]struct {
		sent string
		room int
	}{
		"a connection":    {get + "\r\n", connCost - 1},
		"a request":       {get + "\r\n", connCost + requestCost - 1},
		"an upload":       {"POST /ok HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\nx", connCost + requestCost + copyCost - 1},
		"a head arriving": {get + tinyFields.String() + "\r\n", 256 << 10},
		"a parsed head":   {get + tinyFields.String() + "\r\n", 1200 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			g := newMemoryGate(t)
			g.serveWithRoom(t, c.sent, c.room)
			if len(g.arrived) > 0 || len(g.events) != 1 || g.events[0].Reason != string(policy.ReasonLimit) || g.events[0].Allowed {
				t.Errorf("%d requests arrived; events: %+v", len(g.arrived), g.events)
			}
			if g.serveWithRoom(t, c.sent, 2<<20); len(g.arrived) != 1 {
				t.Errorf("with room, %d requests arrived", len(g.arrived))
			}
		})
	}
}

func TestAJudgedBodyIsChargedBeforeItIsRead(t *testing.T) {
	// A session cannot have TLS here without a CA, but a request to the proxy can ask for it.
	const body = `{"operation":"download"}`
	sent := fmt.Sprintf("POST https://ro.test/info/lfs/objects/batch HTTP/1.1\r\nHost: ro.test\r\nContent-Type: application/json\r\n"+
		"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body)
	for room, want := range map[int]policy.Reason{policy.MaxJudgedBody: policy.ReasonLimit, 3 * policy.MaxJudgedBody: policy.ReasonAllowed} {
		g := newMemoryGate(t)
		g.serveWithRoom(t, sent, room)
		if len(g.events) != 1 || g.events[0].Reason != string(want) {
			t.Errorf("with %d bytes of room: %+v", room, g.events)
		}
	}
}

func (g *memoryGate) serveWithRoom(t *testing.T, sent string, room int) {
	g.budget.needed.Store(int64(MaxMemory - room))
	g.serve(t, spentConn(), []byte(sent), Session{Proxy: strings.Contains(sent, "://")})
}
