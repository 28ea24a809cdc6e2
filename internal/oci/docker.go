package oci

// The OCI spec carries neither a container's name nor its labels, and Docker's API does not answer
// for a container that is starting. So they are read from Docker's own files. Where those are not
// as expected, a container goes by its short ID and joins no group unless a mount says so.

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const composeLabel = "com.docker.compose."

// dockerDir returns the directory that Docker keeps for a container until it is removed, or "".
func dockerDir(id string, mounts []specs.Mount) string {
	for _, m := range mounts {
		dir := filepath.Dir(m.Source)
		if slices.Contains([]string{"/etc/hostname", "/etc/hosts", resolvConf}, m.Destination) && filepath.Base(dir) == id {
			return dir
		}
	}
	return ""
}

// dockerConfig is the part of a container's or an image's file that matters here.
type dockerConfig struct {
	Name, Image, Driver string
	Config              struct{ Labels map[string]string }
}

// identify returns a container's name, and its Compose project and service if it has them.
func identify(dir string) (name, project, service string) {
	var c dockerConfig
	if dir == "" || readJSON(filepath.Join(dir, "config.v2.json"), &c) != nil {
		return "", "", ""
	}
	if c.madeByCompose(filepath.Join(dir, "..", "..")) {
		project, service = c.Config.Labels[composeLabel+"project"], c.Config.Labels[composeLabel+"service"]
	}
	return strings.TrimPrefix(c.Name, "/"), project, service
}

// madeByCompose looks for a label that did not come from the image. A container inherits its
// image's labels, so an image could otherwise put itself in any group. Compose overwrites the ones
// that count.
func (c dockerConfig) madeByCompose(dataRoot string) bool {
	// Compose 2 and later record the image's digest, which no image can hold.
	if c.Image != "" && c.Config.Labels[composeLabel+"image"] == c.Image {
		return true
	}
	const always = composeLabel + "oneoff"
	if _, labelled := c.Config.Labels[always]; !labelled {
		return false
	}
	var image dockerConfig
	algorithm, sum, _ := strings.Cut(c.Image, ":")
	err := readJSON(filepath.Join(dataRoot, "image", c.Driver, "imagedb", "content", algorithm, sum), &image)
	_, inherited := image.Config.Labels[always]
	return err == nil && !inherited
}
