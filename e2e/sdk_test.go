package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

func TestPythonSDK(t *testing.T) {
	t.Parallel()
	python, source, dir := filepath.Join(lab.Repo, ".tools/python/bin/python"), filepath.Join(lab.Repo, "sdk/python"), lab.TempDir(t)
	lab.Need(t, python)
	lab.Root.Run(t, "sh", "-ec", `cd "$1"; "$0" -m pip wheel -q --no-index --no-deps --no-build-isolation "$2"
		"$0" -m pip install -q --no-index --no-deps --target site ./*.whl`, python, dir, source).OK(t)
	user := lab.Root.With("PYTHONPATH="+filepath.Join(dir, "site"), "PYTHONDONTWRITEBYTECODE=1")
	user.Run(t, python, "-m", "unittest", "discover", "-s", filepath.Join(source, "tests")).OK(t)
	for _, style := range []string{"sync", "async"} {
		t.Run(style, func(t *testing.T) { sdkScenario(t, user, python, filepath.Join(source, "tests/driver.py"), style) })
	}
}

func TestTypeScriptSDK(t *testing.T) {
	t.Parallel()
	source, dir := filepath.Join(lab.Repo, "sdk/typescript"), lab.TempDir(t)
	lab.Need(t, "node", "npm", filepath.Join(source, "dist/index.js"))
	// The lab has no registry, so the package's two dependencies are packed with it.
	lab.Root.Run(t, "sh", "-ec", `cd "$0"; echo {} >package.json; cp "$1/test/driver.mjs" .
		npm pack -s --ignore-scripts "$1"
		for name in ws undici; do tar -C "$1/node_modules" -czf $name.tgz $name; done
		npm install -s --offline --no-audit ./*.tgz`, dir, source).OK(t)
	sdkScenario(t, lab.Root, "node", filepath.Join(dir, "driver.mjs"))
}

// sdkScenario has a driver, which calls one SDK, do the same steps over the Unix socket and over TCP.
func sdkScenario(t *testing.T, user lab.User, driver ...string) {
	n := lab.Root.Serve(t, "--listen", "127.0.0.1:0")
	token := func(scope client.Scope) string {
		made, err := n.CreateToken(t.Context(), client.TokenRequest{Scope: scope})
		lab.Must(t, err)
		return fmt.Sprintf(`"address": %q, "token": %q,`, n.URL(), made.Token+"\r\n") // as read from a file
	}
	expect := startDriver(t, user.With("XDG_RUNTIME_DIR="+n.User.Runtime), driver)
	for _, via := range []string{"", token(client.ScopeOperate)} {
		sdkSteps(t, n, func(order, want string) { t.Helper(); expect(via+order, want) })
	}
	expect(token(client.ScopeRead)+`"op": "create"`, `"PermissionDeniedError"`)
	expect(fmt.Sprintf(`"address": %q, "op": "list"`, n.URL()), `"UnauthenticatedError"`)
	expect(`"address": "/run/nothing.sock", "op": "list"`, `"UnreachableError"`)
	expect(`"address": "http://198.51.100.63", "op": "list"`, `"PosternError"`)
}

func sdkSteps(t *testing.T, n *lab.Served, say func(order, want string)) {
	h, name := lab.NewHost(t).Web(nil), lab.Unique("box")
	fill := strings.NewReplacer("HOST", h.Name, "BOX", name).Replace
	expect := func(order, want string) { t.Helper(); say(fill(order), fill(want)) }

	expect(`"op": "create", "name": "BOX", "rules": {"allow": ["a.test"]}`, `{"name": "BOX", "network": {"allow": ["a.test"]}, "effective": ["a.test"]}`)
	expect(`"op": "create", "name": "BOX"`, `"ConflictError"`)
	inside := n.Enter(name)
	passes := func(want bool) {
		t.Helper()
		if status, _, err := lab.Get(inside.Client(t), "https://"+h.Name+"./"); (status == http.StatusOK) != want {
			t.Fatalf("got %d and %v; should pass: %v", status, err, want)
		}
	}
	passes(false)
	h.Untouched(t)
	lab.Eventually(t, "the refusal to be listed", func() bool {
		blocked, err := n.Blocked(t.Context(), name)
		return err == nil && len(blocked.Hosts) > 0
	})
	expect(`"op": "blocked", "name": "BOX"`, `[{"host": "HOST", "count": 1, "allow": {"allow": ["HOST"]}}]`)
	expect(`"op": "events", "name": "BOX", "size": 1`, `["HOST"]`)

	both := `"network": {"allow": ["a.test", "HOST"]}, "effective": ["a.test", "HOST"]}`
	expect(`"op": "merge", "name": "BOX", "rules": {"allow": ["HOST"]}`, `{"name": "BOX", `+both)
	passes(true)
	expect(`"op": "merge", "name": "BOX", "rules": {"allow": ["https://b.test/"]}`, `"InvalidError"`)
	expect(`"op": "replace", "name": "BOX", "rules": {}, "revision": 1`, `"PreconditionFailedError"`)
	expect(`"op": "fork", "name": "BOX", "to": "BOX-2"`, `{"name": "BOX-2", `+both)
	expect(`"op": "revoke", "name": "BOX-2", "rules": {"allow": ["HOST"]}`, `{"name": "BOX-2", "network": {"allow": ["a.test"]}, "effective": ["a.test"]}`)
	loam := `{"egress": [{"domain": "b.test", "action": "allow"}]}`
	expect(`"op": "replace", "name": "BOX", "rules": `+loam, `{"name": "BOX", "network": `+loam+`, "effective": ["b.test"]}`)
	passes(false)

	const size = 1 << 16
	go lab.Accept(inside.Listen(t, "127.0.0.1:7"), func(c net.Conn) { _, _ = io.CopyN(c, c, size) })
	go lab.Accept(inside.Listen(t, "127.0.0.1:9"), func(c net.Conn) {
		_, _ = io.CopyN(io.Discard, c, size)
		_ = c.(*net.TCPConn).SetLinger(0)
	})
	h.Serve(inside.Listen(t, "127.0.0.1:8000"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s", r.RequestURI, body)
	}))
	expect(fmt.Sprintf(`"op": "connect", "name": "BOX", "port": 7, "size": %d`, size), `true`)
	expect(fmt.Sprintf(`"op": "connect", "name": "BOX", "port": 9, "size": %d`, size), `"UnreachableError"`)
	expect(`"op": "connect", "name": "BOX", "port": 8, "size": 0`, `"UnavailableError"`)
	expect(`"op": "http", "name": "BOX", "port": 8000`, `["/a hello", "/b?c hello"]`)

	expect(`"op": "list"`, `["BOX", "BOX-2"]`)
	expect(`"op": "drain", "name": "BOX-2"`, `0`)
	expect(`"op": "remove", "name": "BOX"`, `null`)
	expect(`"op": "remove", "name": "BOX-2"`, `null`)
	expect(`"op": "get", "name": "BOX"`, `"NotFoundError"`)
}

func startDriver(t *testing.T, user lab.User, argv []string) (expect func(order, want string)) {
	cmd := user.Command(argv...)
	orders, err := cmd.StdinPipe()
	lab.Must(t, err)
	out, in, err := os.Pipe()
	lab.Must(t, err)
	t.Cleanup(func() { out.Close() })
	cmd.Stdout = in
	driver := user.Launch(t, cmd)
	in.Close()
	answers := bufio.NewReader(out)
	return func(order, want string) {
		t.Helper()
		fmt.Fprintf(orders, "{%s}\n", order)
		line, err := answers.ReadBytes('\n')
		if err != nil {
			t.Fatalf("{%s}: %v", order, driver.Wait())
		}
		var got, wanted any
		lab.Must(t, json.Unmarshal(line, &got))
		lab.Must(t, json.Unmarshal([]byte(want), &wanted))
		if diff := cmp.Diff(wanted, got); diff != "" {
			t.Errorf("{%s} (-want +got):\n%s", order, diff)
		}
	}
}
