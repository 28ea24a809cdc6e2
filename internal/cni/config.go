package cni

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/postern-sh/postern/client"
)

// config is the plugin's entry in a network's configuration.
type config struct {
	types.PluginConf
	Node                 string `json:"node"`
	Project              string `json:"project"`
	ProjectFromNamespace bool   `json:"projectFromNamespace"`
}

// pod is what Kubernetes passes in CNI_ARGS. The library matches fields to keys by name.
//
//nolint:revive // see above
type pod struct {
	types.CommonArgs
	K8S_POD_NAMESPACE, K8S_POD_NAME types.UnmarshallableString
}

func newCall(args *skel.CmdArgs) (*call, error) {
	c := &call{CmdArgs: args}
	err := json.Unmarshal(args.StdinData, &c.config)
	if err == nil {
		c.node, err = client.New(cmp.Or(c.Node, client.DefaultSocket()), client.Options{})
	}
	if err != nil {
		return nil, invalidConfig("%v", err)
	}
	return c, nil
}

// validate refuses what would quietly give a pod another policy than the one meant. DEL skips it,
// so that a pod can always go.
func (c *call) validate() error {
	var keys map[string]json.RawMessage
	if err := json.Unmarshal(c.StdinData, &keys); err != nil {
		return invalidConfig("%v", err)
	}
	known := strings.Fields("node project projectFromNamespace " +
		"cniVersion cniVersions name type ipam dns args capabilities runtimeConfig prevResult")
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		matches := func(k string) bool { return strings.EqualFold(k, key) }
		if !slices.ContainsFunc(known, matches) && !strings.HasPrefix(key, "cni.dev/") {
			return invalidConfig("unknown key %q: Postern's own are node, project and projectFromNamespace", key)
		}
		if matches("project") && c.Project == "" {
			return invalidConfig("project is empty: name one, or leave the key out")
		}
	}
	if c.Project != "" && c.ProjectFromNamespace {
		return invalidConfig("give project or projectFromNamespace, not both")
	}
	return nil
}

func (c *call) request() (client.CreateRequest, error) {
	if err := c.validate(); err != nil {
		return client.CreateRequest{}, err
	}
	p := pod{CommonArgs: types.CommonArgs{IgnoreUnknown: true}}
	if err := types.LoadArgs(c.Args, &p); err != nil {
		return client.CreateRequest{}, types.NewError(types.ErrInvalidEnvironmentVariables, err.Error(), "")
	}
	project := c.Project
	if c.ProjectFromNamespace {
		if project = string(p.K8S_POD_NAMESPACE); project == "" {
			return client.CreateRequest{}, invalidConfig("projectFromNamespace needs K8S_POD_NAMESPACE in CNI_ARGS")
		}
	}
	return client.CreateRequest{
		Name: c.sandboxName(p), Project: project, Netns: c.Netns, Interface: c.IfName,
		Labels: map[string]string{networkLabel: c.Name, containerLabel: c.ContainerID, interfaceLabel: c.IfName},
	}, nil
}

// sandboxName ends in a digest of the attachment, since a pod's new namespace can be added before
// its old one is deleted. The rest is cut to keep within the node's limit on names.
func (c *call) sandboxName(p pod) string {
	name := c.Name
	if p.K8S_POD_NAME != "" && p.K8S_POD_NAMESPACE != "" {
		name = string(p.K8S_POD_NAMESPACE + "." + p.K8S_POD_NAME)
	}
	digest := sha256.Sum256([]byte(c.Name + "/" + c.ContainerID + "/" + c.IfName))
	return fmt.Sprintf("%.100s.%x", name, digest[:4])
}

func invalidConfig(format string, args ...any) error {
	return types.NewError(types.ErrInvalidNetworkConfig, fmt.Sprintf(format, args...), "")
}
