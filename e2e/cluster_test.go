package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

// TestCluster has the tests that leave etcd running, and so can share one.
func TestCluster(t *testing.T) {
	t.Parallel()
	etcd := lab.NewEtcd(t, nil)
	for name, test := range map[string]func(*testing.T, *lab.Etcd){
		"a revoke cuts streams on every node":  revokeCutsOnEveryNode,
		"concurrent allows are all kept":       concurrentAllowsAreKept,
		"any node serves any sandbox":          anyNodeServesAnySandbox,
		"lists and events merge":               listsAndEventsMerge,
		"nodes are closed to sandboxes":        nodesAreClosedToSandboxes,
		"a node that does not belong":          strangersAreRefused,
		"export and import":                    exportAndImport,
		"a node moves into a cluster":          nodeMovesIntoACluster,
		"an emptied etcd takes no policy away": emptiedEtcd,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, etcd)
		})
	}
}

func threeNodes(t *testing.T, etcd *lab.Etcd) (cluster *lab.Cluster, a, b, c *lab.ClusterNode) {
	cluster = etcd.NewCluster(t, "a", "b", "c")
	return cluster, cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
}

// boxOnEach gives each node a sandbox of the project web, named box-NODE.
func boxOnEach(cluster *lab.Cluster) (boxes []*lab.Namespace) {
	for _, n := range cluster.Nodes {
		boxes = append(boxes, n.Box("box-"+n.Name, "--project", "web"))
	}
	return boxes
}

func streamFromEach(t *testing.T, boxes []*lab.Namespace, address string) (streams []net.Conn) {
	t.Helper()
	for _, box := range boxes {
		streams = append(streams, liveStream(t, box, address))
	}
	return streams
}

// wantNote checks how a command ended, and what it said on stderr.
func wantNote(t *testing.T, r lab.Result, code int, notes ...string) {
	t.Helper()
	if r.Code != code || slices.ContainsFunc(notes, func(note string) bool { return !strings.Contains(r.Stderr, note) }) {
		t.Errorf("want exit %d and %q, got %v", code, notes, r)
	}
}

func memberStates(t *testing.T, n *lab.ClusterNode) string {
	t.Helper()
	members, err := n.Nodes(t.Context())
	lab.Must(t, err)
	var states []string
	for _, m := range members {
		states = append(states, m.Name+":"+m.State)
	}
	return strings.Join(states, " ")
}

func revokeCutsOnEveryNode(t *testing.T, etcd *lab.Etcd) {
	cluster, a, b, c := threeNodes(t, etcd)
	h, address := echoHost(t)
	_, steady := echoHost(t)
	a.CLI("project", "set", "web", "--allow", "pypi,"+steady).OK(t)
	boxes := boxOnEach(cluster)
	others := streamFromEach(t, boxes, steady)
	for _, change := range []struct{ open, shut []string }{
		{[]string{"project", "allow", "web", address}, []string{"project", "revoke", "web", address}},
		{[]string{"sets", "set", "pypi", address}, []string{"sets", "restore", "pypi"}},
		{[]string{"defaults", "set", "--allow", address}, []string{"defaults", "set", "--allow", address, "--deny", h.Name}},
	} {
		b.CLI(change.open...).OK(t)
		streams := streamFromEach(t, boxes, address)
		wantNote(t, c.CLI(change.shut...), 0, "applied on a, b, c\n")
		for i, box := range boxes {
			wantCut(t, streams[i])
			wantClosedTo(t, box, h)
		}
		wantAlive(t, others...)
	}
	if strings.Contains(string(h.Received()), "too late") {
		t.Error("bytes passed after a change had returned")
	}
	a.CLI("rm", "box-a").OK(t)
	wantNote(t, a.CLI("project", "rm", "web"), 1, "in use by the sandbox box-b on the node b")
}

func concurrentAllowsAreKept(t *testing.T, etcd *lab.Etcd) {
	cluster, a, _, _ := threeNodes(t, etcd)
	a.CLI("project", "set", "web").OK(t)
	a.CLI("create", "box", "--project", "web").OK(t)
	const rounds = 4
	var writers sync.WaitGroup
	created := make([]error, len(cluster.Nodes))
	for i, n := range cluster.Nodes {
		writers.Go(func() {
			_, created[i] = n.Create(t.Context(), client.CreateRequest{Name: "contested"})
			for round := range rounds {
				_, shared := n.MergeProject(t.Context(), "web", allowing(fmt.Sprintf("%s%d.project.example", n.Name, round)))
				_, own := n.Merge(t.Context(), "box", allowing(fmt.Sprintf("%s%d.own.example", n.Name, round)))
				if shared != nil || own != nil {
					t.Errorf("through %s: %v, %v", n.Name, shared, own)
				}
			}
		})
	}
	writers.Wait()
	if box, err := a.Sandbox(t.Context(), "box"); len(box.Effective) != 2*rounds*len(cluster.Nodes) {
		t.Errorf("some allows were lost: %v, %v", box.Effective, err)
	}
	if won := slices.DeleteFunc(created, func(err error) bool { return client.IsCode(err, client.CodeConflict) }); len(won) != 1 || won[0] != nil {
		t.Errorf("of three creates with one name, these met no conflict: %v", won)
	}
}

func anyNodeServesAnySandbox(t *testing.T, etcd *lab.Etcd) {
	cluster := etcd.NewCluster(t, "b", "c")
	a, b, c := cluster.Add("a", "--ui"), cluster.Nodes[0], cluster.Nodes[1]
	h, address := echoHost(t)
	a.CLI("project", "set", "web").OK(t)
	a.CLI("project", "set", "other").OK(t)
	box := b.Box("box", "--project", "web")
	wantNote(t, c.CLI("create", "Box"), 1, "exists already, on the node b")

	wantClosedTo(t, box, h)
	a.CLI("allow", "box", address).OK(t)
	stream := liveStream(t, box, address)
	c.CLI("revoke", "box", address).OK(t)
	wantCut(t, stream)
	a.CLI("fork", "box", "copy").OK(t)
	if forked, err := c.Sandbox(t.Context(), "copy"); forked.Node != "b" {
		t.Errorf("the fork is on %q, %v", forked.Node, err)
	}
	a.CLI("rm", "copy").OK(t)
	c.CLI("create", "copy").OK(t) // the name is free again

	holder := func(scope client.Scope, project string) (*client.Client, client.Token) {
		token, err := c.CreateToken(t.Context(), client.TokenRequest{Scope: scope, Project: project})
		lab.Must(t, err)
		through, err := client.New(a.Socket(), client.Options{Token: token.Token})
		lab.Must(t, err)
		return through, token
	}
	stranger, _ := holder(client.ScopeOperate, "other")
	reader, _ := holder(client.ScopeRead, "")
	operator, token := holder(client.ScopeOperate, "web")
	for through, code := range map[*client.Client]client.Code{stranger: client.CodeNotFound, reader: client.CodePermissionDenied, operator: client.CodePermissionDenied} {
		if _, err := through.Merge(t.Context(), "box", allowing("10.0.0.0/8")); !client.IsCode(err, code) {
			t.Errorf("a forwarded grant gave %v, want %s", err, code)
		}
	}
	list, listErr := stranger.Sandboxes(t.Context(), client.Filter{})
	if page, err := stranger.Events(t.Context(), client.EventQuery{}); len(list)+len(page.Events) > 0 || err != nil || listErr != nil {
		t.Errorf("another project's token sees %v and %v; %v, %v", list, page.Events, listErr, err)
	}

	go lab.Accept(box.Listen(t, "127.0.0.1:5432"), lab.Echo)
	tunnel, err := operator.Connect(t.Context(), "box", 5432)
	lab.Must(t, err)
	defer tunnel.Close()
	wantAlive(t, tunnel)
	c.CLI("token", "rm", token.ID).OK(t)
	lab.Eventually(t, "the revoked token's stream to end", func() bool { return echoes(tunnel, "ping") != nil })

	link := regexp.MustCompile(`dashboard is at (http://[^/]+)(\S+)`).FindStringSubmatch(a.Postern.Stderr())
	browser := a.Net.Client(t)
	browser.Jar, _ = cookiejar.New(nil)
	browser.CheckRedirect = nil
	for _, page := range [][2]string{{link[2], ""}, {"/", "/sandboxes/box"}, {"/sandboxes/box", h.Name}} {
		if status, body, err := lab.Get(browser, link[1]+page[0]); status != http.StatusOK || !strings.Contains(body, page[1]) {
			t.Errorf("the dashboard's %s lacks %q: %d %v\n%s", page[0], page[1], status, err, body)
		}
	}
}

func listsAndEventsMerge(t *testing.T, etcd *lab.Etcd) {
	cluster, a, _, c := threeNodes(t, etcd)
	a.CLI("project", "set", "web").OK(t)
	boxes := boxOnEach(cluster)
	var want []string
	refuse := func(box *lab.Namespace) string {
		host := lab.Unique("host") + ".example"
		_, _ = box.Resolver().LookupNetIP(t.Context(), "ip4", host+".")
		want = append(want, host)
		return host
	}
	for _, i := range []int{0, 1, 1, 1, 1, 2, 0, 2, 2, 1} {
		refuse(boxes[i])
	}
	var got []string
	query := client.EventQuery{Limit: 3}
	pageOn := func() (page client.EventPage) {
		for page.More = true; page.More; query.After = page.Cursor {
			var err error
			if page, err = a.Events(t.Context(), query); err != nil || len(page.Events) > query.Limit {
				t.Fatalf("%d events, %v", len(page.Events), err)
			}
			for _, e := range page.Events {
				got = append(got, e.Host)
			}
		}
		return page
	}
	lab.Eventually(t, "the events", func() bool { return pageOn().Unanswered == nil && len(got) >= len(want) })
	if last, err := a.Events(t.Context(), client.EventQuery{Last: true, Limit: 2}); len(last.Events) != 2 || last.Events[0].Host != want[len(want)-2] {
		t.Errorf("the last two are %v, %v", last.Events, err)
	}

	follower := a.User.Start(t, "postern", "events", "-f", "-n", "1")
	follower.WaitFor(want[len(want)-1])
	follower.WaitFor(refuse(boxes[2]))
	c.Postern.Stop()
	follower.WaitFor("no answer from c")
	listed := a.CLI("ls")
	wantNote(t, listed, 0, "no answer from c")
	if !regexp.MustCompile(`NODE\nbox-a .* a\nbox-b .* b\n$`).MatchString(listed.Stdout) {
		t.Errorf("%v", listed)
	}
	wantNote(t, a.CLI("show", "box-c"), 1, "on the node c, which did not answer")
	if page, states := pageOn(), memberStates(t, a); !slices.Equal(page.Unanswered, []string{"c"}) || states != "a:up b:up c:down" {
		t.Errorf("%v did not answer, and the nodes are %s", page.Unanswered, states)
	}
	c.Start()
	follower.WaitFor(refuse(boxes[2]))
	if pageOn(); !slices.Equal(got, want) || strings.Count(follower.Stdout(), ".example") != 3 {
		t.Errorf("the pages had\n%v, want\n%v; the stream had\n%s", got, want, follower.Stdout())
	}
}

func nodesAreClosedToSandboxes(t *testing.T, etcd *lab.Etcd) {
	cluster := etcd.NewCluster(t, "a", "b")
	a, b, late := cluster.Nodes[0], cluster.Nodes[1], lab.NewNode(t)
	for _, ns := range []*lab.Namespace{b.Net, late} {
		go lab.Accept(ns.Listen(t, fmt.Sprint(":", echoPort)), lab.Echo)
	}
	at := func(ns *lab.Namespace) string { return fmt.Sprint(ns.Addr, ":", echoPort) }
	box := a.Box("box", "--allow", "198.51.100.0/24")
	stream := liveStream(t, box, at(late))
	c := cluster.User.In(late).Serve(t, "--name", "c", "--store", cluster.Store)
	wantCut(t, stream)
	c.CLI("create", "orphan").OK(t)
	wantNote(t, a.CLI("nodes", "rm", "c"), 1, "is running")
	c.Postern.Stop()
	a.Postern.Kill()
	a.Start()
	if reaches(box, at(b.Net)) || reaches(box, at(late)) {
		t.Error("a sandbox reaches another node")
	}
	if _, _, err := lab.Get(box.Client(t), "http://"+etcd.Members[0].Endpoint+"/version"); err == nil {
		t.Error("a sandbox reaches etcd")
	}
	wantNote(t, b.CLI("create", "orphan"), 1, "on the node c")
	b.CLI("nodes", "rm", "c").OK(t)
	b.CLI("create", "orphan").OK(t)
	liveStream(t, box, at(late))
	if out := a.CLI("nodes").OK(t); !regexp.MustCompile(`^NODE .*\na +up +\S+:7301 +1 .*\nb +up .*\n$`).MatchString(out) {
		t.Errorf("the nodes are\n%s", out)
	}
}

func strangersAreRefused(t *testing.T, etcd *lab.Etcd) {
	cluster := etcd.NewCluster(t, "a")
	a, user := cluster.Nodes[0], cluster.User.In(lab.NewNode(t))
	serve := func(u lab.User, flags ...string) lab.Result {
		return u.Fresh(t).Run(t, append([]string{"postern", "serve", "--store", cluster.Store}, flags...)...)
	}
	wantNote(t, serve(user.With("POSTERN_CLUSTER_KEY="+strings.Repeat("ab", 32))), 2, "POSTERN_CLUSTER_KEY is not this cluster's key")
	wantNote(t, serve(user.With("POSTERN_CLUSTER_KEY=abc")), 2, "64 hex digits")
	wantNote(t, serve(user, "--name", "A"), 1, "is named a already")
	wantNote(t, serve(user, "--store", ""), 2, "--store is empty")
	if states := memberStates(t, a); states != "a:up" {
		t.Errorf("the nodes are %s", states)
	}

	cert, err := lab.CA.Issue("b")
	lab.Must(t, err)
	for _, certs := range [][]tls.Certificate{nil, {*cert}} {
		caller := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certs}}}
		if status, body, err := lab.Get(caller, fmt.Sprintf("https://%s:7301/v1/sandboxes/any", a.Net.Addr)); err == nil {
			t.Errorf("a caller without the key got %d %s", status, body)
		}
	}

	alone := lab.TempDir(t) + "/postern"
	user.Run(t, "cp", lab.Binary(), alone).OK(t)
	wantNote(t, user.With("PATH=/none").Run(t, alone, "serve", "--store", cluster.Store), 1, "needs postern-cluster")
	wantNote(t, user.Fresh(t).Run(t, alone, "serve", "--store", "redis://db"), 2, "does not start with etcd://") // found on PATH
}

// gRPC alone would add milliseconds to every run.
func TestPosternDoesNotLinkEtcd(t *testing.T) {
	t.Parallel()
	trace := lab.Root.With("GODEBUG=inittrace=1")
	for program, linked := range map[string]bool{"postern": false, "postern-cluster": true} {
		if got := strings.Contains(trace.Run(t, program, "version").Stderr, "init google.golang.org/grpc"); got != linked {
			t.Errorf("%s links gRPC: %v", program, got)
		}
	}
}
