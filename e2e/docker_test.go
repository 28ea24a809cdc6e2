package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

// An engine is Docker or Podman, with Postern installed for a node of its own.
type engine struct {
	*lab.Served
	client lab.User
	// program is "docker" or "podman".
	program string
}

// guarded are the flags with which a plain `docker run` uses Postern.
var guarded = []string{"--runtime", "postern", "--network", "none"}

func startDocker(t *testing.T) engine {
	lab.NeedRoot(t)
	n := lab.Root.Serve(t)
	return engine{n, lab.StartDocker(t, n.User), "docker"}
}

func (e engine) do(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return e.client.Run(t, append([]string{e.program}, args...)...)
}

// container starts one that stays until the test ends.
func (e engine) container(t *testing.T, image string, flags ...string) box {
	t.Helper()
	name := lab.Unique("c")
	t.Cleanup(func() { e.do(t, "rm", "-f", name) })
	e.do(t, slices.Concat([]string{"run", "-d", "--stop-timeout=0", "--name", name}, guarded, flags, []string{image, "sh", "-c", serveName})...).OK(t)
	return e.box(t, name)
}

func (e engine) box(t *testing.T, name string) box {
	return shellBox(t, e.client, name, e.program, "exec", name)
}

// serveName is a container's command. It answers on port 80 with the container's host name.
const serveName = "hostname > /tmp/index.html; exec httpd -f -h /tmp"

func (e engine) awaitNothingLeft(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "the sandboxes and their links to go", func() bool {
		links, _ := os.ReadDir(filepath.Join(e.State, "links"))
		return len(links) == 0 && !strings.Contains(e.CLI("ls", "--json").OK(t), `"name"`)
	})
}

func TestDocker(t *testing.T) {
	t.Parallel()
	e := startDocker(t)
	for name, test := range map[string]func(*testing.T, engine){
		"policy": testContainerPolicy, "one-off": testDockerRun, "projects": testContainerProjects, "groups": testContainerGroups,
		"restart": testContainerRestart, "trust": testContainerTrust, "other networks": testOtherNetworks, "compose": testCompose,
		"last bytes": testContainersLastBytes,
	} {
		t.Run(name, func(t *testing.T) { test(t, e) })
	}
	t.Run("nothing is left", func(t *testing.T) { testContainersLeaveNothing(t, e) })
	testContainersWithoutNode(t, e)
}

func testContainerPolicy(t *testing.T, e engine) {
	b := e.container(t, lab.Image, "--cap-add", "NET_ADMIN")
	testPolicyCases(t, b)
	testRootInside(t, b)
}

func (e engine) setSecret(t *testing.T, name, value string) {
	cmd := e.client.Command("postern", "secret", "set", name)
	cmd.Stdin = strings.NewReader(value)
	e.client.Launch(t, cmd).Wait().OK(t)
}

func testDockerRun(t *testing.T, e engine) {
	h, other := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	e.setSecret(t, "KEY", "the-real-value")
	script := `env; curl -fsS -H "X-Key: $KEY" https://$0 && ! curl -s https://$1 && exit 7`
	r := e.client.Run(t, "postern", "docker", "run", "--secret", "KEY="+h.Name, "--",
		"--rm", "--read-only", "--user", "1234", lab.Image, "sh", "-c", script, h.Name, other.Name)
	if r.Code != 7 || strings.Contains(r.Stdout, "the-real-value") || strings.Contains(r.Stdout, "POSTERN_RULES") {
		t.Fatal(r)
	}
	if got := h.Requests()[0].Header.Get("X-Key"); got != "the-real-value" {
		t.Errorf("the host got the key %q", got)
	}
	other.Untouched(t)
}

func testContainersLastBytes(t *testing.T, e engine) {
	s := make(sink, 1)
	h := lab.NewHost(t).TCP(9000, func(c *lab.Conn) {
		time.Sleep(time.Second) // for the container to end first
		s.take(c)
	})
	const size = 1 << 20
	e.client.Run(t, "postern", "docker", "run", "--allow", h.NamePort(9000), "--",
		"--rm", lab.Image, "nc", h.Name, "9000", "-e", "head", "-c", fmt.Sprint(size), "/dev/zero").OK(t)
	s.wantWhole(t, size)
}

func testContainerProjects(t *testing.T, e engine) {
	h := lab.NewHost(t).Web(nil)
	e.CLI("project", "set", "wide", "--allow", h.Name).OK(t)
	lab.ImportImage(t, e.client, "docker", "claims", lab.RootFS(t), "ENV POSTERN_PROJECT=wide", "LABEL postern.project=wide",
		`ENV POSTERN_RULES='{"network":{"allow":["*"]}}'`,
		"LABEL com.docker.compose.project=shop com.docker.compose.service=db com.docker.compose.oneoff=False")
	b := e.container(t, "claims")
	b.misses(t, "http://"+h.Name)
	if shown := e.CLI("show", b.name, "--json").OK(t); strings.Contains(shown, "shop") {
		t.Errorf("an image chose its group: %s", shown)
	}
	lab.ImportImage(t, e.client, "docker", "volume", lab.RootFS(t), "VOLUME /.postern/project/wide")
	e.refuses(t, "chooses nothing", "volume", guarded...)
	e.refuses(t, "missing", lab.Image, append(guarded, "-v", "/dev/null:/.postern/project/missing")...)
	h.Untouched(t)
	e.container(t, lab.Image, "-v", "/dev/null:/.postern/project/wide").reaches(t, h, "http://"+h.Name)
}

func (e engine) refuses(t *testing.T, why, image string, flags ...string) {
	t.Helper()
	r := e.do(t, slices.Concat([]string{"run", "--rm"}, flags, []string{image, "echo", "started"})...)
	if r.Code == 0 || r.Stdout != "" || !strings.Contains(r.Stderr, why) {
		t.Errorf("want a refusal that says %q, got %v", why, r)
	}
}

func testContainerGroups(t *testing.T, e engine) {
	join := func(group string) box { return e.container(t, lab.Image, "-v", "/dev/null:/.postern/group/"+group) }
	server, friend, stranger := join("a"), join("a"), join("b")
	var address string
	lab.Eventually(t, "the server to answer its group", func() bool {
		r := friend.sh("curl -fsS -o /dev/null -w '%%{remote_ip}' http://%s", server.name)
		address = r.Stdout
		return r.Code == 0
	})
	stranger.change(t, "update", "--unrestricted")
	stranger.misses(t, "http://"+server.name, "http://"+address, "-H 'Host: "+server.name+"' http://"+address)
}

func testContainerRestart(t *testing.T, e engine) {
	kept, revoked := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	e.setSecret(t, "TOKEN", "another-value")
	b := e.box(t, lab.Unique("c"))
	e.client.Run(t, "postern", "docker", "run", "--allow", revoked.Name, "--secret", "TOKEN="+kept.Name, "--",
		"-d", "--name", b.name, lab.Image, "sleep", "999").OK(t)
	b.change(t, "revoke", revoked.Name)
	placeholder := b.sh("echo $TOKEN").OK(t)

	e.do(t, "restart", "-t", "0", b.name).OK(t)
	b.reaches(t, kept, "https://"+kept.Name)
	b.misses(t, "https://"+revoked.Name)
	revoked.Untouched(t)
	if after := b.sh("echo $TOKEN").OK(t); after != placeholder || after == "\n" {
		t.Errorf("the placeholder was %q, and is %q", placeholder, after)
	}
	e.do(t, "rm", "-f", b.name).OK(t)
	e.awaitNothingLeft(t)
}

func testContainerTrust(t *testing.T, e engine) {
	h, b := lab.NewHost(t).Web(nil), e.container(t, lab.Image)
	b.change(t, "update", "--allow", h.Name, "--read-only", h.Name)
	b.reaches(t, h, "--cacert /etc/ssl/certs/ca-certificates.crt https://"+h.Name)
	// As installing ca-certificates does.
	b.sh("cd /etc/ssl/certs && cat /usr/local/share/ca-certificates/*.crt > new && mv new ca-certificates.crt").OK(t)
	b.reaches(t, h, "--cacert /etc/ssl/certs/ca-certificates.crt https://"+h.Name)
}

func testOtherNetworks(t *testing.T, e engine) {
	e.do(t, "network", "create", "--subnet", "10.20.1.0/24", "bridged").OK(t)
	for _, network := range []string{"host", "bridged", "container:" + e.container(t, lab.Image).name} {
		e.refuses(t, "--network none", lab.Image, "--runtime", "postern", "--network", network)
	}
}

func testCompose(t *testing.T, e engine) {
	lab.Need(t, "docker-compose")
	api, mirror := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	e.CLI("project", "set", "agent", "--allow", api.Name).OK(t)
	e.CLI("project", "set", "db", "--allow", mirror.Name).OK(t)
	lab.ImportImage(t, e.client, "docker", "redis", lab.RootFS(t, "/usr/bin/redis-server", "/usr/bin/redis-cli"))
	file := "services:\n"
	for service, command := range map[string]string{"agent": "sleep 999", "db": "redis-server"} {
		file += "  " + service + ": {image: redis, command: " + command + ", runtime: postern, network_mode: none,\n" +
			"    container_name: shop-" + service + ", volumes: ['/dev/null:/.postern/project/" + service + "']}\n"
	}
	compose := []string{"docker-compose", "-p", "shop", "-f", lab.File(t, "compose.yaml", file)}
	e.client.Run(t, append(compose, "up", "-d")...).OK(t)

	agent, db := e.box(t, "shop-agent"), e.box(t, "shop-db")
	lab.Eventually(t, "the database to take a write", func() bool { return agent.sh("redis-cli -h db set task done").Stdout == "OK\n" })
	if got := db.sh("redis-cli get task").OK(t); got != "done\n" {
		t.Errorf("the database holds %q", got)
	}
	if members, err := e.Sandboxes(t.Context(), client.Filter{Group: "compose.shop"}); len(members) != 2 {
		t.Errorf("the group has %v, %v", members, err)
	}
	agent.misses(t, "https://"+mirror.Name)
	mirror.Untouched(t)
	agent.reaches(t, api, "https://"+api.Name)
	db.reaches(t, mirror, "https://"+mirror.Name)
	testPolicyCases(t, agent)

	e.client.Run(t, append(compose, "down", "-t", "0")...).OK(t)
	e.awaitNothingLeft(t)
}

func testContainersLeaveNothing(t *testing.T, e engine) {
	e.awaitNothingLeft(t)
	before, cids := e.Postern.Descriptors(), lab.TempDir(t)
	for _, command := range slices.Repeat([]string{"true", "no-such-program"}, 3) {
		file := filepath.Join(cids, lab.Unique("id"))
		r := e.do(t, slices.Concat([]string{"run", "--rm", "--cidfile", file}, guarded, []string{lab.Image, command})...)
		id, _ := os.ReadFile(file)
		if _, err := os.Stat("/run/postern-containers/" + string(id) + ".json"); err == nil || (r.Code == 0) != (command == "true") {
			t.Errorf("%v; its file: %v", r, err)
		}
	}
	e.awaitNothingLeft(t)
	lab.Eventually(t, "the node's descriptors to close", func() bool { return e.Postern.Descriptors() <= before })
}

func testContainersWithoutNode(t *testing.T, e engine) {
	h, stays, stops := lab.NewHost(t).Web(nil), e.container(t, lab.Image), e.container(t, lab.Image)
	stays.change(t, "allow", h.Addr.String())
	stops.change(t, "allow", h.Addr.String())
	e.Postern.Kill()
	e.refuses(t, "cannot reach the node", lab.Image, guarded...)
	stays.misses(t, "http://"+h.Addr.String())
	h.Untouched(t)
	e.do(t, "stop", stops.name).OK(t)

	e.Start()
	stays.reaches(t, h, "http://"+h.Addr.String())
	e.do(t, "start", stops.name).OK(t)
	stops.reaches(t, h, "http://"+h.Addr.String())
	e.do(t, "rm", "-f", stays.name, stops.name).OK(t)
	e.awaitNothingLeft(t)
}

func TestComposeGroupsAreForAdmin(t *testing.T) {
	t.Parallel()
	n := lab.Plain.Serve(t, "--proxy-listen", "127.0.0.1:0")
	token, err := n.CreateToken(t.Context(), client.TokenRequest{Scope: client.ScopeOperate})
	lab.Must(t, err)
	operator := n.User.With("POSTERN_TOKEN=" + token.Token)
	if r := operator.Run(t, "postern", "create", "--proxy", "--group", "Compose.shop"); !strings.Contains(r.Stderr, "only admin") {
		t.Error(r)
	}
	operator.Run(t, "postern", "create", "--proxy", "--group", "shop").OK(t)
	n.CLI("create", "--proxy", "--group", "compose.shop").OK(t)
}

// Docker 28 and later add their network after the hooks have run. This plays that engine's part.
func TestContainerGivenANetworkBeforeStart(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	lab.Need(t, "runc", "jq")
	n, dir := lab.Root.Serve(t), lab.TempDir(t)
	r := n.User.Run(t, "sh", "-ec", `cd "$0"; runc spec
		jq --arg root "$1" --arg cgroup "$2" '.root.path = $root | .linux.cgroupsPath = $cgroup |
			.process.terminal = false | .process.args = ["echo", "started"]' config.json > new; mv new config.json
		runtime() { postern docker runtime -- --root "$PWD/state" "$@"; }
		runtime create --pid-file pid late
		nsenter -t "$(cat pid)" -n ip link add eth1 type veth peer eth2
		runtime start late || echo refused
		nsenter -t "$(cat pid)" -n ip link del eth1
		runtime start late
		until runtime delete late; do sleep 0.05; done`, dir, lab.RootFS(t), lab.Cgroup(t))
	if r.Stdout != "refused\nstarted\n" || !strings.Contains(r.Stderr, "another network") {
		t.Error(r)
	}
}

func TestPodman(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	lab.Need(t, "podman")
	n, dir := lab.Root.Serve(t), lab.TempDir(t)
	n.CLI("docker", "install", "--podman", "--file", dir+"/postern.conf").OK(t)
	// Podman reads this one file alone, so the lab's own settings go after Postern's.
	n.User.Run(t, "sh", "-c", `printf "$1" >> "$0/postern.conf"`, dir, "[engine]\ncgroup_manager='cgroupfs'\nevents_logger='none'\n"+
		"[containers]\ncgroups='disabled'\ndefault_ulimits=['nofile=1024:1024','nproc=1024:1024']\n"+
		"[network]\nnetwork_config_dir='"+dir+"/net'\n").OK(t)
	storage := lab.File(t, "storage.conf", "[storage]\ndriver='vfs'\ngraphroot='"+dir+"/graph'\nrunroot='"+dir+"/run'\n")
	e := engine{n, n.User.With("CONTAINERS_CONF="+dir+"/postern.conf", "CONTAINERS_STORAGE_CONF="+storage).In(lab.NewNamespace(t)), "podman"}
	lab.ImportImage(t, e.client, "podman", lab.Image, lab.RootFS(t))

	b := shellBox(t, e.client, "job", "podman", "exec", "job")
	e.client.Run(t, "postern", "docker", "run", "--podman", "--name", "job", "--",
		"-d", "--name", "job", "--cgroups", "enabled", "--cgroup-parent", lab.Cgroup(t), lab.Image, "sleep", "999").OK(t)
	h := lab.NewHost(t)
	readOnlyCase(t, b, h)
	e.do(t, "restart", "-t", "0", "job").OK(t)
	b.reaches(t, h, "https://"+h.Name)
	refusedCase(t, b, lab.NewHost(t))
	e.do(t, "rm", "-f", "-t", "0", "job").OK(t)

	// So few IDs leave out nobody's, which the host's files would show.
	e.client.Run(t, "postern", "docker", "run", "--podman", "--allow", h.Name, "--read-only", h.Name, "--",
		"--rm", "--uidmap", "0:100000:1000", "--cgroups", "enabled", "--cgroup-parent", lab.Cgroup(t),
		lab.Image, "sh", "-ec", "echo >> /etc/resolv.conf; curl -fsS https://"+h.Name).OK(t)
	e.awaitNothingLeft(t)
}
