package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

// repeatedly calls each step over and over, at least once, until stop is called.
func repeatedly(t *testing.T, steps ...func()) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*lab.Patience)
	var running sync.WaitGroup
	for _, step := range steps {
		running.Go(func() {
			for step(); ctx.Err() == nil; step() {
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// A storm is a cluster under traffic and changes, while parts of it fail.
type storm struct {
	t       *testing.T
	cluster *lab.Cluster
	boxes   []*lab.Namespace
	steady  string
	refused *lab.Host

	mu           sync.Mutex
	acknowledged []string
}

// during runs a failure. All sandboxes keep trying a refused host, and the spared nodes must carry
// allowed traffic without a break while they take changes.
func (s *storm) during(spared []int, failure func()) {
	var steps []func()
	for _, box := range s.boxes {
		steps = append(steps, func() { s.tryRefused(box) })
	}
	for _, i := range spared {
		n, stream := s.cluster.Nodes[i], liveStream(s.t, s.boxes[i], s.steady)
		steps = append(steps, func() { s.change(n) }, func() {
			if err := echoes(stream, "ping"); err != nil || !reaches(s.boxes[i], s.steady) {
				s.t.Errorf("allowed traffic on %s stopped: %v", n.Name, err)
			}
		})
	}
	defer repeatedly(s.t, steps...)()
	failure()
}

func (s *storm) tryRefused(box *lab.Namespace) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	if conn, err := box.DialContext(ctx, "tcp", s.refused.AddrPort(echoPort)); err == nil {
		_, _ = io.WriteString(conn, "let me out")
		_ = conn.Close()
	}
}

func (s *storm) change(n *lab.ClusterNode) {
	host := lab.Unique("host") + ".example"
	_, err := n.MergeProject(context.Background(), "web", allowing(host))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.acknowledged = append(s.acknowledged, host)
	} else if !client.IsCode(err, client.CodeUnavailable) {
		s.t.Errorf("a change through %s: %v", n.Name, err)
	}
}

// shut empties a set through a node, and tries again for as long as the report is not the one wanted.
func (s *storm) shut(n *lab.ClusterNode, set, report string) {
	s.t.Helper()
	lab.Eventually(s.t, "a change to be "+report, func() bool {
		return strings.Contains(n.CLI("sets", "set", set, "none.example").Stderr, report)
	})
}

func awaitRefusal(t *testing.T, n *lab.ClusterNode, h *lab.Host) {
	t.Helper()
	lab.Eventually(t, n.Name+" to catch up past the compaction", func() bool {
		answer, err := n.Check(t.Context(), "box-"+n.Name, h.AddrPort(echoPort))
		return err == nil && !answer.Allowed
	})
}

func TestClusterUnderFailures(t *testing.T) {
	t.Parallel()
	etcd := lab.NewEtcd(t, nil)
	cluster, a, b, c := threeNodes(t, etcd)
	s := &storm{t: t, cluster: cluster}
	_, s.steady = echoHost(t)
	s.refused, _ = echoHost(t)
	hosts := map[string]*lab.Host{}
	for _, set := range []string{"first", "second", "third"} {
		hosts[set], _ = echoHost(t)
		a.CLI("sets", "set", set, hosts[set].AddrPort(echoPort)).OK(t)
	}
	a.CLI("project", "set", "web", "--allow", "first,second,third,"+s.steady).OK(t)
	s.boxes = boxOnEach(cluster)

	s.during([]int{0, 1, 2}, func() {
		streams := streamFromEach(t, s.boxes, hosts["first"].AddrPort(echoPort))
		etcd.Leader().Kill()
		s.shut(b, "first", "applied on a, b, c\n")
		for _, stream := range streams {
			wantCut(t, stream)
		}
		etcd.Start()
	})
	s.during([]int{0, 1}, func() {
		streams := streamFromEach(t, s.boxes, hosts["second"].AddrPort(echoPort))
		c.Net.Cut(t)
		stranded := c.User.Start(t, "postern", "project", "allow", "web", s.refused.AddrPort(echoPort))
		s.shut(a, "second", "applied on a, b\npostern: not yet applied on c;")
		wantCut(t, streams[0])
		wantCut(t, streams[1])
		wantNote(t, stranded.Wait(), 1, "nothing was changed: etcd is unavailable")
		etcd.Compact()
		c.Net.Heal(t)
		awaitRefusal(t, c, hosts["second"])
		wantCut(t, streams[2])
	})
	s.during([]int{0, 2}, func() {
		liveStream(t, s.boxes[1], hosts["third"].AddrPort(echoPort))
		b.Postern.Kill()
		s.shut(c, "third", "not yet applied on b;")
		etcd.Compact()
		b.Start()
		if strings.Contains(b.Postern.Stderr(), "starting with the last records") { // etcd was too slow for its start
			awaitRefusal(t, b, hosts["third"])
		}
		wantClosedTo(t, s.boxes[1], hosts["third"])
	})

	s.shut(a, "third", "applied on a, b, c\n")
	s.refused.Untouched(t)
	t.Logf("%d changes were acknowledged", len(s.acknowledged))
	for i, n := range cluster.Nodes {
		for _, h := range hosts {
			wantClosedTo(t, s.boxes[i], h)
		}
		box, err := n.Sandbox(t.Context(), "box-"+n.Name)
		lab.Must(t, err)
		for _, host := range s.acknowledged {
			if !slices.ContainsFunc(box.Effective, func(r client.Rule) bool { return r.Rule == host }) {
				t.Errorf("%s has lost the allow of %s", n.Name, host)
			}
		}
	}
	b.CLI("project", "allow", "web", s.refused.AddrPort(echoPort)).OK(t)
	streamFromEach(t, s.boxes, s.refused.AddrPort(echoPort))
}

func TestClusterWithEtcdDown(t *testing.T) {
	t.Parallel()
	etcd := lab.NewEtcd(t, nil)
	cluster, a, b, c := threeNodes(t, etcd)
	kept, toKept := echoHost(t)
	revoked, toRevoked := echoHost(t)
	site := lab.NewHost(t).Web(nil)
	_, err := a.SetSecret(t.Context(), "KEY", "the-value")
	lab.Must(t, err)
	a.CLI("project", "set", "web", "--allow", toKept, "--allow", toRevoked, "--allow", c.Net.Addr.String(), "--secret", "KEY="+site.Name).OK(t)
	boxes := boxOnEach(cluster)
	go lab.Accept(c.Net.Listen(t, fmt.Sprint(":", echoPort)), lab.Echo)
	a.CLI("project", "revoke", "web", toRevoked).OK(t)
	streams := streamFromEach(t, boxes, toKept)

	etcd.Kill()
	b.Postern.Kill()
	wrongKey := b.User.With("POSTERN_CLUSTER_KEY="+strings.Repeat("0", 64)).Run(t, "postern", "serve", "--name", "b", "--store", cluster.Store)
	wantNote(t, wrongKey, 2, "is not this cluster's key")
	wantNote(t, b.User.Fresh(t).Run(t, "postern", "serve", "--store", cluster.Store), 1, "etcd is unavailable", "first start needs etcd")
	b.Start()
	streams[1] = liveStream(t, boxes[1], toKept)
	wantClosedTo(t, boxes[1], revoked)
	wantSecretSent(t, b.Served, "box-b", site, "the-value")
	if reaches(boxes[1], fmt.Sprint(c.Net.Addr, ":", echoPort)) {
		t.Error("a restarted node has forgotten the others' addresses")
	}
	wantNote(t, b.CLI("project", "allow", "web", toRevoked), 1, "nothing was changed: etcd is unavailable")
	wantNote(t, b.CLI("create", "named"), 1, "cannot tell whether the name named is free: etcd is unavailable", "containers and pods must wait")
	wantPodsToWait(t, b.Served)
	b.CLI("run", "--node", b.Socket(), "--project", "web", "--", "true").OK(t)
	unnamed, err := b.Create(t.Context(), client.CreateRequest{})
	lab.Must(t, err)
	a.CLI("deny", "box-c", kept.Name).OK(t) // a finds the owner without etcd
	wantCut(t, streams[2])
	a.CLI("rm", "box-c").OK(t)
	lab.Eventually(t, "every node to miss etcd", func() bool { return memberStates(t, a) == "a:no-etcd b:no-etcd c:no-etcd" })
	wantAlive(t, streams[:2]...)

	etcd.Start()
	lab.Eventually(t, "every node to find etcd", func() bool { return memberStates(t, a) == "a:up b:up c:up" })
	wantNote(t, a.CLI("create", unnamed.Name), 1, "on the node b")
	a.CLI("create", "box-c").OK(t)
	wantNote(t, a.CLI("project", "revoke", "web", toKept), 0, "applied on a, b, c\n")
	wantCut(t, streams[1])
}

func emptiedEtcd(t *testing.T, etcd *lab.Etcd) {
	cluster := etcd.NewCluster(t, "a")
	a := cluster.Nodes[0]
	h, address := echoHost(t)
	a.CLI("defaults", "set", "--deny", h.Name).OK(t)
	box := a.Box("box", "--allow", address)
	etcd.Ctl("del", "--prefix", cluster.Prefix)
	wantNote(t, a.CLI("project", "set", "web"), 1, "older than this node's")
	wantClosedTo(t, box, h)
	a.Postern.Stop()
	wantNote(t, a.CLI("serve"), 2, "is that of a cluster's node")
	a.Start()
	wantClosedTo(t, box, h)
	rescued := lab.File(t, "rescued.json", a.CLI("export").OK(t))
	a.Postern.Stop()
	a.User.Start(t, "postern", "serve", "--name", "a", "--store", cluster.Store, "--store-reset").WaitFor("msg=ready")
	liveStream(t, box, address)
	a.CLI("import", rescued).OK(t)
	wantClosedTo(t, box, h)
}

func TestClusterWithEtcdTLSAndAuthentication(t *testing.T) {
	t.Parallel()
	ca := lab.NewAuthority(t)
	etcd := lab.NewEtcd(t, ca)
	cluster := etcd.NewCluster(t)
	for _, command := range []string{
		"user add root:unused", "user grant-role root root", "role add nodes", "role grant-permission nodes --prefix readwrite " + cluster.Prefix,
		"user add postern:sesame", "user grant-role postern nodes", "auth enable",
	} {
		etcd.Ctl(strings.Fields(command)...)
	}
	as := func(name string, flags ...string) []string {
		cert, key := ca.IssueFiles(t, name)
		return append([]string{"--store-ca", ca.File, "--store-cert", cert, "--store-key", key}, flags...)
	}
	cluster.User = cluster.User.With("POSTERN_STORE_PASSWORD=sesame")
	a, b := cluster.Add("a", as("anyone", "--store-user", "postern")...), cluster.Add("b", as("postern")...) // b goes by its certificate
	cluster.Add("c", as("postern")...)

	refused := func(u lab.User, flags []string, code int, note string) {
		t.Helper()
		wantNote(t, u.Fresh(t).Run(t, append([]string{"postern", "serve", "--store", cluster.Store}, flags...)...), code, note)
	}
	refused(cluster.User.With("POSTERN_STORE_PASSWORD=wrong"), as("anyone", "--store-user", "postern"), 1, "authentication failed")
	refused(cluster.User, as("anyone"), 1, "permission denied")
	refused(cluster.User, as("postern", "--store-ca", lab.CA.File), 1, "certificate signed by unknown authority")
	refused(cluster.User, []string{"--store-ca", ca.File}, 1, "etcd is unavailable")
	refused(cluster.User, nil, 1, "etcd is unavailable")
	refused(cluster.User, []string{"--store-user", "postern"}, 2, "in the clear")

	passwd := lab.Root.Command(slices.Concat([]string{"etcdctl", "--endpoints", etcd.Members[0].Endpoint}, etcd.CtlFlags, []string{"user", "passwd", "postern", "--interactive=false"})...)
	passwd.Stdin = strings.NewReader("sesame\n")
	lab.Root.Launch(t, passwd).Wait().OK(t) // this ends a's token, as five idle minutes would
	for _, n := range []*lab.ClusterNode{a, b} {
		wantNote(t, n.CLI("project", "set", "from-"+n.Name), 0, "applied on a, b, c\n")
	}
	if _, err := a.Project(t.Context(), "from-b"); err != nil || strings.Contains(a.Postern.Stderr(), "sesame") {
		t.Error(errors.Join(err, errors.New(a.Postern.Stderr())))
	}
}
