package oci

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"

	"github.com/postern-sh/postern/internal/durable"
)

// RuntimeName is what Docker and Podman know Postern by.
const RuntimeName = "postern"

// The files that the engines read.
const (
	DockerFile = "/etc/docker/daemon.json"
	PodmanFile = "/etc/containers/containers.conf.d/postern.conf"
)

// command returns what an engine puts before runc's arguments.
func (r Runtime) command() ([]string, error) {
	argv := []string{r.Self, "docker", "runtime", "--node", r.Node.Address(), "--runtime", r.Real, "--"}
	for _, arg := range argv {
		// Docker pastes the arguments into a shell script without quotes.
		if strings.ContainsAny(arg, " \t\r\n\"'`$&|;<>()[]{}*?!#~\\") {
			return nil, fmt.Errorf("a container engine cannot pass on the path %q: choose one with no spaces or shell characters", arg)
		}
	}
	return argv, nil
}

// InstallDocker registers the runtime in Docker's daemon.json, and keeps all else that is there.
func (r Runtime) InstallDocker(path string) error {
	argv, err := r.command()
	if err != nil {
		return err
	}
	config, runtimes, err := readDaemonConfig(path)
	if err != nil {
		return err
	}
	err = errors.Join(runtimes.set(RuntimeName, map[string]any{"path": argv[0], "runtimeArgs": argv[1:]}), config.set("runtimes", runtimes))
	if err != nil {
		return err
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(config); err != nil {
		return err
	}
	return replace(path, text.Bytes(), 0o644)
}

func readDaemonConfig(path string) (config, runtimes object, err error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if data, err = unicode.UTF8BOM.NewDecoder().Bytes(data); err != nil {
		return nil, nil, err
	}
	if config, err = parseObject(data); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			path = fmt.Sprintf("%s:%d", path, 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")))
		}
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if runtimes, err = parseObject(config["runtimes"]); err != nil {
		return nil, nil, fmt.Errorf("%s: runtimes: %w", path, err)
	}
	return config, runtimes, nil
}

// parseObject takes nothing, and null, for an empty object.
func parseObject(data []byte) (o object, err error) {
	if len(bytes.TrimSpace(data)) > 0 {
		err = json.Unmarshal(data, &o)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("found a JSON %s where an object belongs", wrong.Value)
	}
	if o == nil {
		o = object{}
	}
	return o, err
}

// InstallPodman registers the runtime in a file of its own. Podman takes no arguments for a
// runtime, so a script beside that file holds them.
func (r Runtime) InstallPodman(path string) error {
	argv, err := r.command()
	if err != nil {
		return err
	}
	script, err := filepath.Abs(strings.TrimSuffix(path, ".conf") + "-runtime")
	if err != nil {
		return err
	}
	const heading = "# Written by postern docker install.\n"
	if old, _ := os.ReadFile(path); len(old) > 0 && !bytes.HasPrefix(old, []byte(heading)) {
		return fmt.Errorf("%s holds other settings: name a new file", path)
	}
	if err := replace(script, fmt.Appendf(nil, "#!/bin/sh\n%sexec %s \"$@\"\n", heading, strings.Join(argv, " ")), 0o755); err != nil {
		return err
	}
	return replace(path, fmt.Appendf(nil, "%s[engine.runtimes]\n%s = [%q]\n", heading, RuntimeName, script), 0o644)
}

// replace writes a file whole or not at all. An existing one keeps its mode, and links to it.
func replace(path string, data []byte, mode fs.FileMode) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if old, err := os.Stat(path); err == nil {
		mode = old.Mode()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // as the engine's package makes it
		return err
	}
	return durable.WriteFile(path, data, mode)
}
