package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/postern-sh/postern/internal/link"
)

const (
	specFile   = "config.json"
	resolvConf = "/etc/resolv.conf"
)

// An object is JSON that is edited in part. Decoding all of it would drop what a newer engine
// wrote and these types do not know, such as a new restriction.
type object map[string]json.RawMessage

func (o object) set(key string, value any) (err error) {
	o[key], err = json.Marshal(value)
	return err
}

// A bundle is a container's spec, being edited.
type bundle struct {
	specs.Spec
	dir string
	raw object
}

func readBundle(dir string) (*bundle, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	b := &bundle{dir: dir}
	if err := readJSON(filepath.Join(dir, specFile), &b.Spec, &b.raw); err != nil {
		return nil, err
	}
	if b.Process == nil || b.Root == nil || b.Linux == nil {
		return nil, fmt.Errorf("%s is not a Linux container's bundle", dir)
	}
	return b, nil
}

func (b *bundle) hasOwnNetwork() bool {
	return slices.ContainsFunc(b.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == specs.NetworkNamespace })
}

// bind mounts source at destination, in place of whatever the spec had there.
func (b *bundle) bind(source, destination, mode string) {
	b.Mounts = slices.DeleteFunc(b.Mounts, func(m specs.Mount) bool { return filepath.Clean(m.Destination) == destination })
	b.Mounts = append(b.Mounts, specs.Mount{
		Type: "bind", Source: source, Destination: destination, Options: []string{"bind", "rprivate", "nosuid", "nodev", mode},
	})
}

// addResolver writes the container's own resolv.conf in dir. The engine's names the host's
// servers and search domains.
func (b *bundle) addResolver(dir string) error {
	file, mode := filepath.Join(dir, "postern-resolv.conf"), "rw"
	if b.Root.Readonly {
		mode = "ro"
	}
	b.bind(file, resolvConf, mode)
	err := os.WriteFile(file, []byte("nameserver "+link.GatewayAddr.String()+"\n"), 0o600)
	return errors.Join(err, os.Chmod(file, 0o644), b.giveToRoot(file)) //nolint:gosec // for every user inside, whatever the umask
}

// giveToRoot makes the files at or below path those of the container's root. In a user namespace the
// host's would be nobody's, and runc cannot copy them if nobody has no ID there.
func (b *bundle) giveToRoot(path string) error {
	if len(b.Linux.UIDMappings) == 0 {
		return nil
	}
	uid, gid := hostRoot(b.Linux.UIDMappings), hostRoot(b.Linux.GIDMappings)
	return filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() { // whoever owned a directory could swap what is about to be mounted
			return err
		}
		return os.Lchown(path, uid, gid)
	})
}

// hostRoot returns the host's ID for a container's 0, or -1 if it has none.
func hostRoot(mappings []specs.LinuxIDMapping) int {
	for _, m := range mappings {
		if m.ContainerID == 0 {
			return int(m.HostID)
		}
	}
	return -1
}

func (b *bundle) addHooks(r Runtime) {
	hook := func(step string) specs.Hook {
		seconds := int(timeout.Seconds())
		return specs.Hook{Path: r.Self, Args: []string{r.Self, "docker", step, "--node", r.Node.Address()}, Timeout: &seconds}
	}
	if b.Hooks == nil {
		b.Hooks = new(specs.Hooks)
	}
	// Last, to see any network that the engine's own hooks add; and first, since runc stops at a
	// hook that fails.
	b.Hooks.CreateRuntime = append(b.Hooks.CreateRuntime, hook("attach"))
	b.Hooks.Poststop = slices.Insert(b.Hooks.Poststop, 0, hook("detach"))
}

func (b *bundle) write(env []string) error {
	var process object
	if err := json.Unmarshal(b.raw["process"], &process); err != nil {
		return err
	}
	err := errors.Join(process.set("env", withEnv(b.Process.Env, env)),
		b.raw.set("process", process), b.raw.set("mounts", b.Mounts), b.raw.set("hooks", b.Hooks))
	if err != nil {
		return err
	}
	return writeJSON(filepath.Join(b.dir, specFile), b.raw)
}

// amendProcess edits the process that exec is to start. Engines build it from their own record of
// the container, which has none of Postern's variables.
func amendProcess(id, file string) error {
	if file == "" {
		return nil // runc then starts from the spec
	}
	var (
		p       plan
		process specs.Process
		raw     object
	)
	if err := readJSON(runningFile(id), &p); err != nil {
		return fmt.Errorf("the container has no sandbox: %w", err)
	}
	if err := readJSON(file, &process, &raw); err != nil {
		return err
	}
	if err := raw.set("env", withEnv(process.Env, p.Env)); err != nil {
		return err
	}
	return writeJSON(file, raw)
}

// withEnv returns env with ours in place of any variables of the same names.
func withEnv(env, ours []string) []string {
	replaced := map[string]bool{rulesVariable: true}
	for _, entry := range ours {
		name, _, _ := strings.Cut(entry, "=")
		replaced[name] = true
	}
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return replaced[name]
	})
	return append(env, ours...)
}

// readJSON decodes a file into each of values.
func readJSON(path string, values ...any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for _, value := range values {
		if err := json.Unmarshal(data, value); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
