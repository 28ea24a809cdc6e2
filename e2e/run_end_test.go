package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/lab"
)

// pastBuffers is more than the sockets between a sandbox and an origin hold.
const pastBuffers = 32 << 20

// runBash is runShell for a script that uses /dev/tcp or /dev/udp, which send and wait for nothing.
func runBash(script string, flags ...string) []string {
	args := runShell(script, flags...)
	args[len(args)-3] = "bash"
	return args
}

// A sink reads streams at a pace that keeps every buffer on the way full.
type sink chan string

func (s sink) take(r io.Reader) {
	var total int64
	var err error
	for err == nil {
		var n int64
		n, err = io.CopyN(io.Discard, r, 256<<10)
		total += n
		time.Sleep(2 * time.Millisecond)
	}
	s <- fmt.Sprint(total, " bytes, then ", err)
}

func (s sink) wantWhole(t *testing.T, size int) {
	t.Helper()
	lab.Eventually(t, "a stream to end", func() bool { return len(s) > 0 })
	if got, want := <-s, fmt.Sprint(size, " bytes, then EOF"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func (s sink) wantCut(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "a stream to end", func() bool { return len(s) > 0 })
	if got := <-s; !strings.Contains(got, "reset") {
		t.Errorf("the reader could take a part for the whole: it got %s", got)
	}
}

func TestWhatACommandSentBeforeItExitedArrives(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bash")
	const data, request = `head -c SIZE /dev/zero`, `printf 'PUT / HTTP/1.1\r\nHost: HOST\r\nContent-Length: SIZE\r\n\r\n'`
	n := lab.Plain.Serve(t)
	for name, c := range map[string]struct {
		script string
		size   int
	}{
		"a line":         {data + " > /dev/tcp/HOST/9000", 3},
		"an upload":      {data + " > /dev/tcp/HOST/9000", pastBuffers},
		"to a host port": {data + " > /dev/tcp/127.0.0.1/9000", pastBuffers},
		"a datagram":     {"echo hi > /dev/udp/HOST/9000", 3},
		"a request":      {"(" + request + "; " + data + ") > /dev/tcp/HOST/80", 3},
		"a long request": {"(" + request + "; " + data + ") > /dev/tcp/HOST/80", pastBuffers},
	} {
		t.Run(name, func(t *testing.T) {
			s := make(sink, 1)
			h := lab.NewHost(t).TCP(9000, func(c *lab.Conn) { s.take(c) })
			h.HTTP(80, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.take(r.Body) }))
			h.UDP(9000, func(data []byte) []byte { s.take(bytes.NewReader(data)); return nil })
			onNode := lab.Node.Listen(t, "127.0.0.1:0")
			go lab.Accept(onNode, func(c net.Conn) { s.take(c) })
			script := strings.NewReplacer("HOST", h.Name, "SIZE", fmt.Sprint(c.size)).Replace(c.script)
			rules := []string{"--allow", h.Name + ":80,9000", "--host-port", fmt.Sprint("9000:", onNode.Addr().(*net.TCPAddr).Port)}
			for _, flags := range [][]string{rules, append(rules, "--node", n.Socket())} {
				if got := n.User.Run(t, runBash(script, flags...)...); got.Code != 0 || strings.Contains(got.Stderr, "lost") {
					t.Error(got)
				}
				s.wantWhole(t, c.size)
			}
		})
	}
}

// replyAndExit is a server in Python.
var replyAndExit = fmt.Sprintf(`import socket; s = socket.create_server(("", 8000)); print("up", flush=True); s.accept()[0].sendall(bytes(%d))`, pastBuffers)

func TestAServersLastReplyLeavesThroughItsPublishedPort(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	node, s := lab.NewNode(t), make(sink, 1)
	p := lab.Plain.In(node).Start(t, "postern", "run", "--publish", "8000", "--", "python3", "-c", replyAndExit)
	p.WaitFor("up")
	go s.take(node.Connect(t, "tcp", "127.0.0.1:8000"))
	p.Wait().OK(t)
	s.wantWhole(t, pastBuffers)
}

func TestAServersLastReplyLeavesThroughItsNode(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	for name, dial := range map[string]func(*testing.T, *lab.Served) io.Reader{
		"a peer": func(t *testing.T, n *lab.Served) io.Reader {
			return n.User.Sandbox(t, "--node", n.Socket(), "--group", "g").Connect(t, "tcp", "server.:8000")
		},
		"connect": func(t *testing.T, n *lab.Served) io.Reader {
			conn, err := n.Connect(t.Context(), "server", 8000)
			lab.Must(t, err)
			t.Cleanup(func() { conn.Close() })
			return conn
		},
	} {
		t.Run(name, func(t *testing.T) {
			n, s := lab.Plain.Serve(t), make(sink, 1)
			p := n.User.Start(t, "postern", "run", "--node", n.Socket(), "--name", "server", "--group", "g", "--", "python3", "-c", replyAndExit)
			p.WaitFor("up")
			go s.take(dial(t, n))
			if got := p.Wait(); got.Code != 0 || strings.Contains(got.Stderr, "lost") {
				t.Error(got)
			}
			s.wantWhole(t, pastBuffers)
		})
	}
}

func TestARunDoesNotWaitForAnswers(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	h := lab.NewHost(t).Web(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	script := strings.ReplaceAll("curl -m 1 http://HOST & curl -m 1 https://HOST; wait", "HOST", h.Name)
	for _, flags := range [][]string{{"--allow", h.Name}, {"--allow", h.Name, "--read-only", h.Name}} {
		if got := lab.Plain.Run(t, runShell(script, flags...)...); strings.Contains(got.Stderr, "last bytes") {
			t.Error(got)
		}
	}
}

func TestARunSaysWhenItsLastBytesCannotLeave(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bash")
	s, read := make(sink, 1), make(chan struct{})
	h := lab.NewHost(t).TCP(9000, func(c *lab.Conn) { <-read; s.take(c) })
	p := lab.Plain.Start(t, runBash("timeout 1 cat /dev/zero > /dev/tcp/"+h.Name+"/9000; exit 3", "--allow", h.NamePort(9000))...)
	p.WaitFor("still being sent")
	p.Signal(syscall.SIGTERM)
	if got := p.Wait(); got.Code != 3 || !strings.Contains(got.Stderr, "may be lost") {
		t.Error(got)
	}
	close(read)
	s.wantCut(t)

	// A question that nobody answers is given up on.
	got := lab.Plain.Run(t, runBash("echo hi > /dev/tcp/"+h.Name+"/9001", "--mode", "ask")...)
	if got.Code != 0 || !strings.Contains(got.Stderr, "1 of the command's connections did not finish") || h.Conns() != 1 {
		t.Error(got, h.Conns())
	}
}

func TestARunWaitsForAWebSocketsLastBytesAlone(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bash")
	const script = `exec 3<>/dev/tcp/%s/80
		printf 'GET / HTTP/1.1\r\nHost: %[1]s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n' >&3
		while read -r line <&3 && [ ${#line} -gt 1 ]; do :; done
		%s >&3`
	s, read := make(sink, 1), make(chan struct{}, 1)
	h := lab.NewHost(t).HTTP(80, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, rest, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		<-read
		s.take(rest)
		<-t.Context().Done() // it is slow to close
	}))
	read <- struct{}{}
	if got := lab.Plain.Run(t, runBash(fmt.Sprintf(script, h.Name, "echo hi"), "--allow", h.Name)...); got.Code != 0 || got.Stderr != "" {
		t.Error(got)
	}
	s.wantWhole(t, 3)

	p := lab.Plain.Start(t, runBash(fmt.Sprintf(script, h.Name, "timeout 1 cat /dev/zero"), "--allow", h.Name)...)
	p.WaitFor("still being sent")
	close(read)
	if got := p.Wait(); strings.Contains(got.Stderr, "lost") {
		t.Error(got)
	}
}

func TestARunSaysWhenItsLastBytesAreCutOff(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bash")
	for name, cut := range map[string]func(*testing.T, *lab.Served){
		"the sandbox is removed": func(t *testing.T, n *lab.Served) { n.CLI("rm", "job").OK(t) },
		"the node stops":         func(_ *testing.T, n *lab.Served) { n.Postern.Stop() },
		"the node dies":          func(_ *testing.T, n *lab.Served) { n.Postern.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, h := lab.Plain.Serve(t), lab.NewHost(t).TCP(9000, func(*lab.Conn) { <-t.Context().Done() })
			script := "timeout 1 cat /dev/zero > /dev/tcp/" + h.Name + "/9000; exit 0"
			p := n.User.Start(t, runBash(script, "--node", n.Socket(), "--name", "job", "--allow", h.NamePort(9000))...)
			p.WaitFor("still being sent")
			cut(t, n)
			if got := p.Wait(); got.Code != 0 || !strings.Contains(got.Stderr, "may be lost") {
				t.Error(got)
			}
		})
	}
}

func TestARunOnANodeCountsTheEventsThatItMissed(t *testing.T) {
	t.Parallel()
	const lookups = 6000 // more than wait for a run
	n := lab.Plain.Serve(t)
	s := n.User.Sandbox(t, "--node", n.Socket())
	conn := &dns.Conn{Conn: s.Connect(t, "udp", s.DNS.String()+":53")}
	s.Postern.Signal(syscall.SIGSTOP)
	for range lookups {
		lab.Must(t, conn.WriteMsg(new(dns.Msg).SetQuestion("refused.test.", dns.TypeTXT)))
		_, err := conn.ReadMsg()
		lab.Must(t, err)
	}
	s.Postern.Signal(syscall.SIGCONT)
	got := s.Close()
	if missed := lookups - len(s.Events()); missed > 0 && !strings.Contains(got.Stderr, fmt.Sprintf(" %d events came too fast", missed)) {
		t.Errorf("%d events are missing: %v", missed, got)
	}
}

func TestTheSummaryAfterAClientThatNeverReads(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bash")
	h, other := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	stderr := func(script string, flags ...string) string {
		got := lab.Plain.Run(t, runBash(strings.ReplaceAll(script, "HOST", h.Name), append(flags, "--allow", h.Name+":80,443,9000")...)...)
		got.OK(t)
		return got.Stderr
	}
	const plain, secure = ": > /dev/tcp/HOST/80", ": > /dev/tcp/HOST/443"
	if got := stderr(plain) + stderr(secure) + stderr(secure, "--read-only", h.Name); got != "" {
		t.Errorf("after checks that an allowed port is open: %s", got)
	}
	if got := stderr(plain, "--read-only", h.Name); !strings.Contains(got, h.Name+" (read-only)") || strings.Contains(got, "--allow") {
		t.Errorf("after the same for a read-only host's port 80: %q", got)
	}
	if got := stderr(": > /dev/tcp/" + other.Addr.String() + "/443"); !strings.Contains(got, "blocked 1 host") {
		t.Errorf("after the same for another host: %q", got)
	}
	if got := stderr("(echo hi > /dev/tcp/HOST/9000); true"); !strings.Contains(got, h.NamePort(9000)+" is allowed, but failed") {
		t.Errorf("after sending to a closed port: %q", got)
	}
	other.Untouched(t)
}
