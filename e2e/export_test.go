package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

// wantSecretSent checks that the placeholder of KEY arrives as value, under the node's CA.
func wantSecretSent(t *testing.T, n *lab.Served, name string, h *lab.Host, value string) {
	t.Helper()
	box, err := n.Sandbox(t.Context(), name)
	lab.Must(t, err)
	web := n.Enter(name).Client(t)
	trustNode(t, n, web.Transport.(*http.Transport))
	wantGreeting(t, web, fmt.Sprintf("https://%s/?key=%s", h.Name, box.Env["KEY"]), h)
	if got := h.Requests()[len(h.Requests())-1].URI; got != "/?key="+value {
		t.Errorf("the origin got %s, want %s", got, value)
	}
}

// verdicts returns a sandbox's answers on targets that each kind of record decides.
func verdicts(t *testing.T, n *lab.Served, name string) (all []string) {
	t.Helper()
	for _, target := range []string{
		"stored.example", "filed.example", "default.example", "filed-default.example", "other.example", "a.wide.example",
		"denied.wide.example", "filed.wide.example", "POST https://a.wide.example/", "POST https://ro.wide.example/",
	} {
		answer, err := n.Check(t.Context(), name, target)
		lab.Must(t, err)
		all = append(all, fmt.Sprint(target, " ", answer.Allowed, " ", answer.Reason))
	}
	return all
}

func exportAndImport(t *testing.T, etcd *lab.Etcd) {
	const value = "sk-a-value-that-etcd-never-sees"
	site := lab.NewHost(t).Web(nil)
	old := lab.Root.Serve(t, "--config", lab.File(t, "node.yaml", `
rule_sets: {filed: [filed.example]}
default_rules: [filed-default.example]
deny: [filed.wide.example]
read_only: [ro.wide.example]`))
	_, err := old.SetSecret(t.Context(), "KEY", value)
	lab.Must(t, err)
	old.CLI("sets", "set", "stored", "stored.example").OK(t)
	old.CLI("defaults", "set", "--allow", "default.example", "--deny", "denied.wide.example").OK(t)
	old.CLI("project", "set", "web", "--allow", "stored,filed,.wide.example", "--secret", "KEY="+site.Name).OK(t)
	for i := range 130 { // more than one of etcd's transactions holds
		_, err := old.SetProject(t.Context(), fmt.Sprint("p", i), allowing("stored"))
		lab.Must(t, err)
	}
	token := strings.TrimSpace(old.CLI("token", "create", "--scope", "sandbox.read", "--project", "web").OK(t))
	old.CLI("create", "box", "--project", "web").OK(t)
	exported := old.CLI("export").OK(t)
	file, key := lab.File(t, "export.json", exported), filepath.Join(old.State, "key")
	wantNote(t, old.CLI("import", file), 0, "records written: 0")

	cluster, a, b, c := threeNodes(t, etcd)
	wantNote(t, a.CLI("import", file), 2, "encrypted with another key")
	wantNote(t, a.CLI("import", lab.File(t, "bad.json", strings.Replace(exported, "sets/stored", "sets/renamed", 1)), "--key", key), 2, "stored")
	wantNote(t, a.CLI("import", lab.File(t, "cut.json", exported[:len(exported)/2])), 2, "not what postern export prints")
	wantNote(t, a.CLI("project", "ls"), 0, "there are no projects")
	wantNote(t, a.CLI("import", file, "--key", key), 0, "applied on a, b, c\n", "records written: 137")
	wantNote(t, b.CLI("import", file, "--key", key), 0, "records written: 0")

	restored := etcd.NewCluster(t, "d").Nodes[0]
	backup, clusterKey := lab.File(t, "backup.json", c.CLI("export").OK(t)), lab.File(t, "key", cluster.Key+"\r\n")
	restored.CLI("import", backup, "--key", clusterKey).OK(t)
	for _, n := range []*lab.ClusterNode{c, restored} {
		n.CLI("create", "box", "--project", "web").OK(t)
		if got, want := verdicts(t, n.Served, "box"), verdicts(t, old, "box"); !slices.Equal(got, want) {
			t.Errorf("%s answers\n%q, want\n%q", n.Name, got, want)
		}
		wantSecretSent(t, n.Served, "box", site, value)
		n.User.With("POSTERN_TOKEN="+token).Run(t, "postern", "show", "box").OK(t)
	}

	b.CLI("project", "set", "p0").OK(t)
	wantNote(t, b.CLI("import", backup), 1, "differ from the export's: projects/p0\n")
	wantNote(t, b.CLI("import", backup, "--replace"), 0, "records written: 1\n")

	rawKey, _ := hex.DecodeString(cluster.Key)
	wantUnseen(t, etcd, cluster.Prefix, exported, value, token, "PRIVATE KEY", cluster.Key, string(rawKey))
}

// wantUnseen looks for secrets in an export, in all that etcd has ever been sent, and in what its
// sealed records decode to.
func wantUnseen(t *testing.T, etcd *lab.Etcd, prefix, exported string, secrets ...string) {
	t.Helper()
	seen := [][]byte{[]byte(exported)}
	logs, _ := filepath.Glob(filepath.Join(etcd.Dir, "*", "member", "wal", "*.wal"))
	log, err := os.ReadFile(logs[0])
	lab.Must(t, err)
	if seen = append(seen, bytes.TrimRight(log, "\x00")); !bytes.Contains(log, []byte(prefix+"shared/secrets/KEY")) {
		t.Fatal("etcd's log is not where its writes are")
	}
	for _, key := range []string{"shared/ca", "shared/secrets/KEY"} {
		var record struct{ Sealed []byte }
		lab.Must(t, json.Unmarshal([]byte(etcd.Ctl("get", "--print-value-only", prefix+key)), &record))
		seen = append(seen, record.Sealed)
	}
	for _, secret := range secrets {
		for _, spelling := range []string{secret, base64.RawStdEncoding.EncodeToString([]byte(secret[:len(secret)/3*3]))} {
			if slices.ContainsFunc(seen, func(data []byte) bool { return bytes.Contains(data, []byte(spelling)) }) {
				t.Errorf("%q is in the clear", secret)
			}
		}
	}
}

func nodeMovesIntoACluster(t *testing.T, etcd *lab.Etcd) {
	site, machine := lab.NewHost(t).Web(nil), lab.NewNode(t)
	old := lab.Root.In(machine).Serve(t)
	_, err := old.SetSecret(t.Context(), "KEY", "value")
	lab.Must(t, err)
	old.CLI("project", "set", "web", "--secret", "KEY="+site.Name).OK(t)
	old.CLI("create", "box", "--project", "web").OK(t)
	file, ca := lab.File(t, "export.json", old.CLI("export").OK(t)), old.CLI("ca", "--node", old.Socket()).OK(t)

	cluster := etcd.NewCluster(t, "a")
	a := cluster.Nodes[0]
	a.Box("early", "--allow", site.Name, "--read-only", site.Name)
	inspected := func() {
		web := a.Enter("early").Client(t)
		trustNode(t, a.Served, web.Transport.(*http.Transport))
		wantGreeting(t, web, "https://"+site.Name, site)
	}
	inspected()
	a.CLI("import", file, "--key", filepath.Join(old.State, "key")).OK(t)
	inspected() // with no certificate left over from the cluster's first CA

	old.Postern.Stop()
	old.Close()
	old.User.With("POSTERN_CLUSTER_KEY="+cluster.Key).Start(t, "postern", "serve", "--name", "moved", "--store", cluster.Store).WaitFor("msg=ready")
	wantSecretSent(t, old, "box", site, "value")
	if box, err := a.Sandbox(t.Context(), "box"); box.Node != "moved" || box.State != client.StateRunning {
		t.Errorf("%+v, %v", box, err)
	}

	other := lab.Root.Serve(t)
	wantNote(t, a.CLI("import", lab.File(t, "other.json", other.CLI("export").OK(t)), "--key", filepath.Join(other.State, "key"), "--replace"), 0, "keeps its own CA")
	if got := a.CLI("ca", "--node", a.Socket()).OK(t); got != ca {
		t.Errorf("the cluster's CA is\n%s, want the one that the sandbox trusts\n%s", got, ca)
	}
}
