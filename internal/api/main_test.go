package api_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/unixsock"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

// A fixture is a node in this process, with the projects web and other. Its Client is the owner's.
type fixture struct {
	*client.Client
	t       *testing.T
	url     string
	records store.Store
	events  *event.Log
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f, dir := &fixture{t: t, records: new(store.Memory)}, lab.TempDir(t)
	f.events = must(event.Open(event.Options{}))(t)
	n := must(node.Open(t.Context(), node.Options{Name: "test", Local: f.records, Shared: f.records, Events: f.events, StateDir: dir, Getenv: os.Getenv}))(t)
	t.Cleanup(n.Close)
	server := api.NewServer(api.Options{Node: n}, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = server.Close() })
	socket, tcp := must(unixsock.Listen(filepath.Join(dir, "api.sock")))(t), lab.Node.Listen(t, "127.0.0.1:0")
	go func() { _ = server.Serve(socket) }()
	go func() { _ = server.Serve(tcp) }()
	f.url, f.Client = "http://"+tcp.Addr().String(), must(client.New(filepath.Join(dir, "api.sock"), client.Options{}))(t)
	must(f.SetProject(t.Context(), "web", nil))(t)
	must(f.SetProject(t.Context(), "other", nil))(t)
	return f
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		lab.Must(t, err)
		return value
	}
}

func (f *fixture) token(scope client.Scope, project string) string {
	f.t.Helper()
	return must(f.CreateToken(f.t.Context(), client.TokenRequest{Scope: scope, Project: project}))(f.t).Token
}

type answer struct {
	status int
	body   string
	header http.Header
	err    client.Error
}

// call sends "METHOD PATH" over TCP. Headers are pairs of a name and a value.
func (f *fixture) call(token, route, body string, headers ...string) answer {
	f.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(f.t.Context(), method, f.url+path, strings.NewReader(body)))(f.t)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	lab.Must(f.t, err)
	defer response.Body.Close()
	a := answer{status: response.StatusCode, header: response.Header, body: string(must(io.ReadAll(response.Body))(f.t))}
	if a.status >= http.StatusBadRequest {
		var failure api.Failure
		if json.Unmarshal([]byte(a.body), &failure) != nil || failure.GetStatus() != a.status || failure.Err.Message == "" {
			f.t.Errorf("%s: %d %q is not an error in the documented form", route, a.status, a.body)
		}
		a.err = failure.Err
	}
	return a
}

// ok is call for what must succeed. It returns the sandbox in the reply, if there is one.
func (f *fixture) ok(token, route, body string) (sandbox client.Sandbox) {
	f.t.Helper()
	a := f.call(token, route, body)
	if a.status >= http.StatusMultipleChoices {
		f.t.Fatalf("%s %s: %d %s", route, body, a.status, a.body)
	}
	_ = json.Unmarshal([]byte(a.body), &sandbox)
	return sandbox
}

// refused is call for what must fail with a code, and change nothing.
func (f *fixture) refused(code client.Code, token, route, body string, headers ...string) client.Error {
	f.t.Helper()
	before := f.dump()
	a := f.call(token, route, body, headers...)
	if a.err.Code != code {
		f.t.Errorf("%s %.200s: %d %.300s, want %s", route, body, a.status, a.body, code)
	}
	if after := f.dump(); after != before {
		f.t.Errorf("%s %.200s changed the node:\n%s\n%s", route, body, before, after)
	}
	return a.err
}

// dump returns every record, and the rules that every sandbox has in effect.
func (f *fixture) dump() string {
	var all strings.Builder
	for _, entry := range must(f.records.List(f.t.Context(), ""))(f.t) {
		fmt.Fprintln(&all, entry.Key, entry.Revision)
	}
	for _, s := range must(f.Sandboxes(f.t.Context(), client.Filter{}))(f.t) {
		fmt.Fprintln(&all, s.Name, must(f.Sandbox(f.t.Context(), s.Name))(f.t).Effective)
	}
	return all.String()
}

func (f *fixture) passes(sandbox, target string) bool {
	f.t.Helper()
	return must(f.Check(f.t.Context(), sandbox, target))(f.t).Allowed
}
