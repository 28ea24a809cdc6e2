package oci

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/postern-sh/postern/internal/trust"
)

// addTrust mounts the stores that make a container trust the node's CA, and returns their variables.
func (b *bundle) addTrust(ca []byte) ([]string, error) {
	stores, err := trust.NewBundle(filepath.Join(stateDir, "trust"), ca, nil)
	if err != nil {
		return nil, err
	}
	rootfs, scratch := b.Root.Path, filepath.Join(b.dir, "postern-trust")
	if !filepath.IsAbs(rootfs) {
		rootfs = filepath.Join(b.dir, rootfs)
	}
	if err := os.RemoveAll(scratch); err != nil { // Podman uses a bundle again
		return nil, err
	}
	setup, err := stores.ForContainer(rootfs, scratch, b.Process.Env)
	if err != nil {
		return nil, err
	}
	volumes := slices.Clone(b.Mounts)
	for _, bind := range setup.Binds {
		if !inVolume(volumes, bind.Target) {
			b.bind(bind.Source, bind.Target, "ro")
		}
	}
	for _, dir := range setup.CopyUp {
		if !inVolume(volumes, dir) {
			b.Mounts = append(b.Mounts, specs.Mount{
				Type: "tmpfs", Source: "tmpfs", Destination: dir, Options: []string{"nosuid", "nodev", "noexec", "tmpcopyup", "size=16m"},
			})
		}
	}
	return setup.Env, b.giveToRoot(scratch)
}

// inVolume reports whether a path is on the host. A mount there would leave its mount point among
// the user's files, or fail if they are read-only.
func inVolume(mounts []specs.Mount, path string) bool {
	return slices.ContainsFunc(mounts, func(m specs.Mount) bool {
		return filepath.IsAbs(m.Source) && strings.HasPrefix(path+"/", filepath.Clean(m.Destination)+"/")
	})
}
