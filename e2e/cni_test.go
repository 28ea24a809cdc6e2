package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"go.yaml.in/yaml/v4"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

// referencePlugins is where Debian keeps host-local.
const referencePlugins = "/usr/lib/cni"

// A cluster is a node, and libcni as a container runtime uses it.
type cluster struct {
	*lab.Served
	*libcni.CNIConfig
	t *testing.T
}

func startCluster(t *testing.T) cluster {
	t.Parallel()
	lab.NeedRoot(t)
	return cluster{lab.Root.Serve(t), freshCNI(t), t}
}

func freshCNI(t *testing.T) *libcni.CNIConfig {
	return libcni.NewCNIConfigWithCacheDir([]string{filepath.Dir(lab.Binary()), referencePlugins}, lab.TempDir(t), nil)
}

func (c cluster) network(name, settings string) *libcni.NetworkConfigList {
	network, err := libcni.NetworkConfFromBytes(fmt.Appendf(nil,
		`{"cniVersion": "1.1.0", "name": %q, "plugins": [{"type": "postern", "node": %q %s}]}`, name, c.Socket(), settings))
	lab.Must(c.t, err)
	return network
}

// shippedNetwork is the manifest's, pointed at the test's node.
func (c cluster) shippedNetwork(leases string) *libcni.NetworkConfigList {
	manifest, err := os.ReadFile(filepath.Join(lab.Repo, "packaging/kubernetes/postern.yaml"))
	lab.Must(c.t, err)
	var configMap struct{ Data map[string]string }
	lab.Must(c.t, yaml.Unmarshal([]byte(strings.Split(string(manifest), "\n---\n")[1]), &configMap))
	c.CLI("policy", "--config", lab.File(c.t, "config.yaml", configMap.Data["config.yaml"])).OK(c.t)
	here := strings.NewReplacer(`"type": "postern"`, `"type": "postern", "node": "`+c.Socket()+`"`, "/run/cni/networks", leases)
	network, err := libcni.NetworkConfFromBytes([]byte(here.Replace(configMap.Data["00-postern.conflist"])))
	lab.Must(c.t, err)
	return network
}

func (c cluster) pod(namespace string) *libcni.RuntimeConf {
	name := lab.Unique("pod")
	lab.Root.Run(c.t, "ip", "netns", "add", name).OK(c.t)
	return &libcni.RuntimeConf{ContainerID: name, NetNS: "/run/netns/" + name, IfName: "eth0",
		Args: [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", namespace}, {"K8S_POD_NAME", name}, {"K8S_POD_UID", "1"}}}
}

func (c cluster) sandboxes() []client.Sandbox {
	all, err := c.Sandboxes(c.t.Context(), client.Filter{})
	lab.Must(c.t, err)
	return all
}

// wantPodsToWait checks that ADD tells the runtime to try again, and that its DEL then works.
func wantPodsToWait(t *testing.T, n *lab.Served) {
	c := cluster{n, freshCNI(t), t}
	network, pod := c.network("any", ""), c.pod("any")
	_, err := c.AddNetworkList(t.Context(), network, pod)
	if e, ok := errors.AsType[*types.Error](err); !ok || e.Code != types.ErrTryAgainLater {
		t.Errorf("ADD gave %v, want code %d", err, types.ErrTryAgainLater)
	}
	lab.Must(t, c.DelNetworkList(t.Context(), network, pod))
}

func TestCNIPod(t *testing.T) {
	c, ctx := startCluster(t), t.Context()
	lab.Need(t, referencePlugins+"/host-local")
	h, leases := lab.NewHost(t).Web(nil), lab.TempDir(t)
	c.CLI("project", "set", "agents", "--allow", h.Name).OK(t)
	network, pod := c.shippedNetwork(leases), c.pod("agents")
	added, err := c.AddNetworkList(ctx, network, pod)
	lab.Must(t, err)
	if result, _ := current.GetResult(added); result.IPs[0].Address.String() != "10.250.0.2/16" {
		t.Errorf("ADD gave %+v", result)
	}
	lab.Must(t, c.CheckNetworkList(ctx, network, pod))

	root := lab.RootFS(t)
	lab.Must(t, errors.Join(os.WriteFile(root+"/roots.pem", []byte(rootsFor(t, c.User)), 0o644),
		os.WriteFile(root+"/etc/resolv.conf", []byte("nameserver 10.96.0.10\nsearch svc.cluster.local\noptions ndots:5\n"), 0o644)))
	b := shellBox(t, c.User.With("CURL_CA_BUNDLE=/roots.pem"), c.sandboxes()[0].Name, "nsenter", "--net="+pod.NetNS, "chroot", root)
	b.reaches(t, h, "https://"+h.Name)
	testPolicyCases(t, b)
	testRootInside(t, b)

	b.sh("ip link del eth0").OK(t)
	if c.CheckNetworkList(ctx, network, pod) == nil {
		t.Error("CHECK passed a pod with no link")
	}
	lab.Must(t, errors.Join(c.DelNetworkList(ctx, network, pod), c.DelNetworkList(ctx, network, pod)))
	if held, _ := filepath.Glob(leases + "/*/10.*"); len(held)+len(c.sandboxes()) > 0 {
		t.Errorf("DEL left %v and %v", held, c.sandboxes())
	}
}

func TestCNICollectsGarbage(t *testing.T) {
	c, ctx := startCluster(t), t.Context()
	c.CLI("project", "set", "ci").OK(t)
	c.CLI("create", "not-a-pod").OK(t)
	network, other := c.network("one", `, "project": "ci"`), c.network("two", "")
	for namespace, network := range map[string]*libcni.NetworkConfigList{"stale": network, "other": other} {
		_, err := c.AddNetworkList(ctx, network, c.pod(namespace))
		lab.Must(t, err)
	}
	valid := c.pod("valid")
	_, err := c.AddNetworkList(ctx, network, valid)
	lab.Must(t, err)

	// A runtime that has lost its cache cannot call DEL, and leaves the work to the plugin.
	lab.Must(t, freshCNI(t).GCNetworkList(ctx, network, &libcni.GCArgs{
		ValidAttachments: []types.GCAttachment{{ContainerID: valid.ContainerID, IfName: valid.IfName}},
	}))
	var left []string
	for _, s := range c.sandboxes() {
		left = append(left, strings.Split(s.Name, ".")[0]+":"+s.Project)
	}
	if got := strings.Join(left, " "); got != "not-a-pod: other: valid:ci" {
		t.Errorf("GC left %s", got)
	}
}

func TestCNIRefuses(t *testing.T) {
	c, ctx := startCluster(t), t.Context()
	for settings, why := range map[string]string{
		`, "projekt": "ci"`:                               `unknown key "projekt"`,
		`, "project": ""`:                                 "project is empty",
		`, "projectFromNamespace": true`:                  "no-project",
		`, "projectFromNamespace": true, "project": "ci"`: "not both",
	} {
		network, pod := c.network("bad", settings), c.pod("no-project")
		if _, err := c.AddNetworkList(ctx, network, pod); err == nil || !strings.Contains(err.Error(), why) || len(c.sandboxes()) > 0 {
			t.Errorf("%s: want %q, got %v", settings, why, err)
		}
		lab.Must(t, c.DelNetworkList(ctx, network, pod))
	}

	network := c.network("good", "")
	lab.Must(t, c.GetStatusNetworkList(ctx, network))
	c.Postern.Stop()
	_, added := c.AddNetworkList(ctx, network, c.pod("a"))
	for code, err := range map[uint]error{50: c.GetStatusNetworkList(ctx, network), types.ErrTryAgainLater: added} {
		if e, ok := errors.AsType[*types.Error](err); !ok || e.Code != code {
			t.Errorf("with the node down: want code %d, got %v", code, err)
		}
	}
}
