package gateway

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

func statusOf(t *testing.T, conn net.Conn, request string) int {
	t.Helper()
	_, err := io.WriteString(conn, request)
	lab.Must(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	lab.Must(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestAnAddressInHostDoesNotSteerTheParentProxy(t *testing.T) {
	t.Parallel()
	resolved, hidden, private := lab.NewHost(t), "www."+lab.NewDomain(), lab.NewPrivateHost(t)
	for target, rules := range map[string]string{
		hidden + ":80":          "allow: ['*']",
		resolved.NamePort(8080): "allow: [{host: '" + resolved.NamePort(8080) + "', requests: ['GET /']}]",
	} {
		parent, r := lab.NewHost(t).HTTP(3128, nil), newRig(t, rules)
		lab.Must(t, r.engine.Reload(policy.Config{UpstreamProxy: parent.AddrPort(3128)}))
		statusOf(t, r.Connect(t, "tcp", target), fmt.Sprintf("GET / HTTP/1.1\r\nHost: %s\r\n\r\n", private.Addr))
		if got := parent.Requests(); len(got) != 1 || got[0].URI != "http://"+target+"/" {
			t.Errorf("for %s the parent was asked %+v", target, got)
		}
	}
}

func TestSilentClientsDoNotCloseTheNodesProxy(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(22, nil)
	r := newRig(t, "allow: ['"+h.NamePort(22)+"']")
	l := lab.Node.Listen(t, "127.0.0.1:0")
	arrive := func() net.Conn {
		conn := lab.Node.Connect(t, "tcp", l.Addr().String())
		accepted, err := l.Accept()
		lab.Must(t, err)
		r.engine.ServeProxy(accepted.(*net.TCPConn), func(_, _ string) *Gateway { return r.Gateway })
		return conn
	}
	oldest := arrive()
	for range maxStrangers - 1 {
		arrive()
	}
	conn := arrive()
	if status := statusOf(t, conn, "CONNECT "+h.NamePort(22)+" HTTP/1.1\r\n\r\n"); status != http.StatusOK {
		t.Fatalf("got %d", status)
	}
	lab.Must(t, exchange(conn, banner))
	wantReset(t, exchange(oldest, []byte("\r\n")))
}
