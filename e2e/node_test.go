package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

func wantOutput(t *testing.T, result lab.Result, code int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, part) {
			t.Errorf("want exit %d and %q from %v", code, part, result)
		}
	}
}

func TestLoneRunIsChangedFromAnotherTerminal(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		u = u.Fresh(t)
		h, address := echoHost(t)
		s := u.Sandbox(t)
		var listed []client.Sandbox
		lab.Must(t, json.Unmarshal([]byte(u.Run(t, "postern", "ls", "--json").OK(t)), &listed))
		name := listed[0].Name
		follower := u.Start(t, "postern", "events", "-f", name)
		wantClosedTo(t, s.Namespace, h)
		follower.WaitFor("refused dns:" + h.Name)
		wantOutput(t, u.Run(t, "postern", "blocked", name), 0, "postern allow "+name+" "+h.Name)

		u.Run(t, "postern", "allow", name, address).OK(t)
		stream := liveStream(t, s.Namespace, address)
		wantOutput(t, u.Run(t, "postern", "blocked", name), 0, "allowed now")
		wantOutput(t, u.Run(t, "postern", "show", name), 0, address)
		u.Run(t, "postern", "revoke", name, address).OK(t)
		wantCut(t, stream)

		s.Postern.Signal(syscall.SIGSTOP)
		lab.Eventually(t, "the run to be found suspended", func() bool {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Postern.Pid))
			return strings.Contains(string(status), "(stopped)")
		})
		wantOutput(t, u.Run(t, "postern", "allow", name, "pypi"), 1, "is suspended")
		wantOutput(t, u.Run(t, "postern", "ls"), 0, "is suspended")
		s.Postern.Signal(syscall.SIGCONT)

		wantOutput(t, u.Run(t, "postern", "run", "--name", name, "--", "true"), 125, "exists already")
		wantOutput(t, u.Run(t, "postern", "fork", name, "copy"), 2, "a lone run has one sandbox")
		u.Run(t, "postern", "rm", name).OK(t)
		s.Postern.Wait()
		follower.Wait().OK(t)
		wantOutput(t, u.Run(t, "postern", "show", name), 1, "there is no sandbox named")
	})
}

func TestWaysInIgnoreEgressRules(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t, "--listen", "127.0.0.1:0")
	server := n.Box("server", "--offline")
	go lab.Accept(server.Listen(t, "127.0.0.1:3000"), lab.Echo)
	published := strings.TrimSpace(n.CLI("port", "server", "0:3000").OK(t))
	liveStream(t, lab.Node, published)

	token := strings.TrimSpace(n.CLI("token", "create", "--scope", "sandbox.operate").OK(t))
	overTCP, err := client.New(n.URL(), client.Options{Token: token})
	lab.Must(t, err)
	var conns []net.Conn
	for _, c := range []*client.Client{n.Client, overTCP} {
		conn, err := c.Connect(t.Context(), "server", 3000)
		lab.Must(t, err)
		sent := noise(1 << 20)
		go func() { _, _ = conn.Write(sent) }()
		if got, err := io.ReadAll(io.LimitReader(conn, int64(len(sent)))); !bytes.Equal(got, sent) {
			t.Errorf("connect gave back %d bytes, %v", len(got), err)
		}
		if _, err := c.Connect(t.Context(), "server", 3001); !client.IsCode(err, client.CodeUnavailable) {
			t.Errorf("connect to a closed port: %v", err)
		}
		conns = append(conns, conn)
	}
	n.CLI("port", "server", "--rm", "3000").OK(t)
	if reaches(lab.Node, published) {
		t.Error("the port is still published")
	}
	s := make(sink, 1)
	go lab.Accept(server.Listen(t, "127.0.0.1:3002"), func(c net.Conn) { _, _ = c.Write([]byte("?")); s.take(c) })
	upload, err := n.Connect(t.Context(), "server", 3002)
	lab.Must(t, err)
	_, err = upload.Read(make([]byte, 1))
	lab.Must(t, err)
	n.CLI("rm", "server").OK(t)
	s.wantCut(t)
	for _, conn := range append(conns, upload) {
		if _, err := io.ReadAll(conn); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("a stream that was cut looks like a clean end: %v", err)
		}
	}
}

func TestNoSandboxReachesAPublishedPortOrTheAPI(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t, "--listen", "127.0.0.1:0")
	accepted := echoIn(t, n.Box("server"), "127.0.0.1:3000")
	plain := lab.Node.Listen(t, "127.0.0.1:0")
	go lab.Accept(plain, lab.Echo)
	portOf := func(address string) string { return strings.TrimSpace(address[strings.LastIndexByte(address, ':')+1:]) }
	published, api, service := portOf(n.CLI("port", "server", "0:3000").OK(t)), portOf(n.URL()), portOf(plain.Addr().String())
	box := n.Box("box", "--unrestricted", "--host-port", published+","+api+","+service)
	liveStream(t, box, "127.0.0.1:"+service) // host ports work, but for those two
	for _, host := range []string{"127.0.0.1", "192.0.0.1", lab.Node.Addr.String()} {
		if reaches(box, host+":"+published) || accepted.Load() != 0 {
			t.Errorf("another sandbox's published port is reachable at %s", host)
		}
		if status, _, _ := lab.Get(box.Client(t), "http://"+host+":"+api+"/healthz"); status == http.StatusOK {
			t.Errorf("the API is reachable at %s", host)
		}
	}
}

func TestGroupMembersReachEachOtherByName(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	h, address := echoHost(t)
	n.CLI("project", "set", "web", "--allow", address).OK(t)
	n.CLI("project", "set", "data").OK(t)
	agent := n.Box("agent", "--group", "task", "--project", "web")
	db := n.Box("task_db_1", "--group", "task", "--project", "data", "--alias", "db")
	accepted := echoIn(t, db, "127.0.0.1:5432")
	echoIn(t, agent, "0.0.0.0:80")
	for _, outsider := range []*lab.Namespace{n.Box("alone", "--unrestricted"), n.Box("elsewhere", "--unrestricted", "--group", "other")} {
		if reaches(outsider, "db:5432") || accepted.Load() != 0 {
			t.Error("a sandbox outside the group reaches into it")
		}
	}
	stream := liveStream(t, agent, "db:5432")
	wantAlive(t, liveStream(t, agent, "task_db_1:5432"), liveStream(t, db, "agent:80"), liveStream(t, agent, address))
	wantClosedTo(t, db, h)
	n.CLI("rm", "task_db_1").OK(t)
	if reaches(agent, "db:5432") {
		t.Error("a member is reachable after its removal")
	}
	wantCut(t, stream)
}

func TestATokenThatTakesAGroupsNameFirstReachesNoOtherProject(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	n.CLI("project", "set", "web").OK(t)
	holder := n.User.With("POSTERN_TOKEN=" + n.CLI("token", "create", "--scope", "sandbox.operate", "--project", "web").OK(t))
	holder.Run(t, "postern", "create", "early", "--group", "task").OK(t)
	n.Postern.Kill()
	n.Start()
	wantOutput(t, n.CLI("create", "db", "--group", "task"), 1, "closed to other projects", "early")

	accepted := echoIn(t, n.Box("db", "--group", "other"), "127.0.0.1:5432")
	if reaches(n.Enter("early"), "db:5432") || accepted.Load() != 0 {
		t.Error("the token's sandbox reaches admin's")
	}
	liveStream(t, n.Box("agent", "--group", "other", "--project", "web"), "db:5432")
}

func TestTCPNeedsATokenAndTLS(t *testing.T) {
	t.Parallel()
	address := lab.Node.Addr.String() + ":0"
	wantOutput(t, lab.Plain.Fresh(t).Run(t, "postern", "serve", "--listen", address), 2, "in the clear", "--tls-cert")
	cert, key := lab.CA.IssueFiles(t, lab.Node.Addr.String())
	n := lab.Root.Serve(t, "--listen", address, "--tls-cert", cert, "--tls-key", key)
	n.CLI("create", "box").OK(t)
	remote := lab.Plain.Fresh(t).With("POSTERN_NODE=" + n.URL())
	wantOutput(t, remote.Run(t, "postern", "ls"), 1, "the token is missing")
	remote = remote.With("POSTERN_TOKEN=" + n.CLI("token", "create", "--scope", "sandbox.read").OK(t))
	wantOutput(t, remote.Run(t, "postern", "ls"), 0, "box")
	wantOutput(t, remote.Run(t, "postern", "allow", "box", "pypi"), 1, "sandbox.operate")
	if info, err := os.Stat(n.Socket()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is not its owner's alone: %v, %v", info, err)
	}
	wantOutput(t, n.CLI("serve"), 1, "in use by another node")
}

func TestANodesOwnStateDirectoryIsHiddenFromLoneRuns(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		parent := lab.TempDir(t)
		lab.Must(t, u.Own(parent))
		state := parent + "/above/state"
		n := u.Serve(t, "--state", state)
		n.Postern.Stop()
		list := "ls " + state + "; "
		wantOutput(t, n.User.Run(t, "sh", "-c", list), 0, "key", "records.db")
		script := list + "exec 2>/dev/null; rm -rf $XDG_STATE_HOME/postern/*; mv " + parent + "/above " + parent + "/moved && echo moved; true"
		for range 2 { // the first must not uncover it for the second
			if got := n.User.Run(t, runShell(script)...).OK(t); got != "" {
				t.Errorf("inside: %q", got)
			}
		}
		lab.Must(t, os.Remove(state+"/records.db"))
		wantOutput(t, n.User.Run(t, runShell(list)...), 0, "events")
	})
}

func TestEventsArePagedAndFiltered(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	n.CLI("project", "set", "web").OK(t)
	box, other := n.Box("box", "--project", "web"), n.Box("other")
	var want []string
	for range 5 {
		h, _ := echoHost(t)
		reaches(box, h.AddrPort(echoPort))
		reaches(other, h.AddrPort(echoPort))
		want = append(want, h.Addr.String())
	}
	var got []string
	for query, more := (client.EventQuery{Project: "web", Limit: 2}), true; more; {
		page, err := n.Events(t.Context(), query)
		lab.Must(t, err)
		for _, e := range page.Events {
			got = append(got, e.Address.String())
		}
		query.After, more = page.Cursor, page.More
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("the pages hold %v, want %v", got, want)
	}
	for args, lines := range map[string]int{"": 10, "box": 5, "--since 1h --json": 10, "--until 1h": 0, "other -n 2": 2} {
		if out := n.CLI(strings.Fields("events " + args)...).OK(t); strings.Count(out, "\n") != lines {
			t.Errorf("events %s: want %d lines in\n%s", args, lines, out)
		}
	}
	n.CLI("rm", "box").OK(t)
	n.CLI("create", "box").OK(t)
	wantOutput(t, n.CLI("blocked", "box"), 0, "there are no blocked hosts") // a namesake starts afresh
}

func TestStoredSetsAreListed(t *testing.T) {
	t.Parallel()
	n := lab.Plain.Serve(t)
	n.CLI("sets", "set", "corp", "git.example.com:22", "--allow-private", "mirror.example.com").OK(t)
	wantOutput(t, n.CLI("sets", "corp"), 0, "git.example.com:22", "private")
	wantOutput(t, n.CLI("sets", "ls"), 0, "stored")
	n.CLI("sets", "rm", "corp").OK(t)
	wantOutput(t, n.CLI("sets", "corp"), 2, "is not a rule set")
	wantOutput(t, n.CLI("create", "--allow", "pypi"), 2, "only a node that runs as root", "run --node")
}

func TestBlockedShowsQuestionsAndAllowAnswersThem(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	h, address := echoHost(t)
	box, answered := n.Box("box", "--mode", "ask"), make(chan bool)
	go func() { answered <- reaches(box, address) }()
	lab.Eventually(t, "the question", func() bool { return strings.Contains(n.CLI("blocked", "box").OK(t), "waiting") })
	h.Untouched(t)
	n.CLI("allow", "box", address).OK(t)
	if !<-answered {
		t.Error("the held connection did not go on")
	}
}
