package lab

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/link"
)

// A Sandbox is a `postern run` whose command waits for orders. Test code opens sockets inside it
// through Namespace, and runs programs inside it with Run.
type Sandbox struct {
	*Namespace
	// Postern is the `postern run` process.
	Postern *Process

	t          T
	intro      introduction
	eventsFile string

	mu      sync.Mutex // one order at a time
	orders  io.WriteCloser
	replies *json.Decoder
}

// Sandbox starts `postern run` with these flags, and with --events unless they hold it.
func (u User) Sandbox(t T, flags ...string) *Sandbox {
	t.Helper()
	if !slices.Contains(flags, "--events") {
		flags = append([]string{"--events", filepath.Join(TempDir(t), "events")}, flags...)
	}
	s := u.SandboxBy(t, slices.Concat([]string{"postern", "run"}, flags, []string{"--"})...)
	s.eventsFile = flags[slices.Index(flags, "--events")+1]
	return s
}

// SandboxBy is Sandbox for any command line that runs the command after it in a sandbox.
func (u User) SandboxBy(t T, argv ...string) *Sandbox {
	t.Helper()
	cmd := u.Command(slices.Concat(argv, []string{Executable(), AgentArg})...)
	orders, err := cmd.StdinPipe()
	Must(t, err)
	replies, stdout, err := os.Pipe()
	Must(t, err)
	t.Cleanup(func() { _ = replies.Close() })
	cmd.Stdout = stdout
	s := &Sandbox{Postern: u.Launch(t, cmd), t: t, orders: orders, replies: json.NewDecoder(replies)}
	Must(t, stdout.Close())
	t.Cleanup(func() { _ = orders.Close() })
	Must(t, replies.SetReadDeadline(deadline()))
	s.receive(&s.intro)
	Must(t, replies.SetReadDeadline(time.Time{}))
	s.Namespace = OpenNamespace(t, findNamespace(s.intro.Namespace), link.GatewayAddr)
	s.Addr = link.SandboxAddr
	return s
}

// findNamespace returns the path of a process's namespace that has this identity. The agent cannot
// name its own process, which has another number out here.
func findNamespace(identity string) string {
	paths, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	for _, path := range slices.Backward(paths) {
		if target, _ := os.Readlink(path); target == identity {
			return path
		}
	}
	return identity
}

func (s *Sandbox) receive(reply any) {
	s.t.Helper()
	if err := s.replies.Decode(reply); err != nil {
		s.t.Fatalf("the sandbox does not answer: %v: %v", err, s.Postern.Stop())
	}
}

// Run runs a program inside the sandbox, to its end.
func (s *Sandbox) Run(argv ...string) (result Result) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	Must(s.t, json.NewEncoder(s.orders).Encode(argv))
	s.receive(&result)
	return result
}

// Getenv returns a variable as the sandbox's command sees it.
func (s *Sandbox) Getenv(name string) string {
	for _, entry := range s.intro.Env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// TLSConfig trusts what programs in the sandbox trust.
func (s *Sandbox) TLSConfig(serverName string) *tls.Config {
	config := CA.ClientConfig(serverName)
	config.RootCAs.AppendCertsFromPEM(s.intro.Roots)
	return config
}

// Client returns a new HTTP client inside the sandbox, which trusts what programs there trust.
func (s *Sandbox) Client(t T) *http.Client {
	client := s.Namespace.Client(t)
	client.Transport.(*http.Transport).TLSClientConfig = s.TLSConfig("")
	return client
}

// Close lets the command end, and returns what `postern run` printed. Events is then complete.
func (s *Sandbox) Close() Result {
	s.t.Helper()
	_ = s.orders.Close()
	return s.Postern.Wait()
}

// Events returns the events that have been written so far.
func (s *Sandbox) Events() (events []event.Event) {
	s.t.Helper()
	data, err := os.ReadFile(s.eventsFile)
	Must(s.t, err)
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var e event.Event
		Must(s.t, json.Unmarshal(line, &e))
		events = append(events, e)
	}
	return events
}

// Get fetches a URL, and returns the status and the body.
func Get(client *http.Client, url string) (status int, body string, err error) {
	response, err := client.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}
