package oci

// A sandbox goes when its container stops, so what it must have again after a restart is kept
// with the container. The node writes it at every change. Saving it when the container stops would
// be too late: in a reboot the node may stop first, and a live deny would be undone.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// dirLabel names the directory that the engine keeps until the container is removed.
	dirLabel    = "container.dir"
	keptFile    = "postern-kept.json"
	keptVersion = 1
)

type kept struct {
	Version int `json:"version"`
	Own
	// Env holds the placeholders, which a program may have saved.
	Env map[string]string `json:"env,omitempty"`
}

// Keep saves a sandbox's own rules and placeholders, if its labels say that it is a container's.
// The labels must come from an administrator.
func Keep(labels map[string]string, own Own, env map[string]string) error {
	dir := labels[dirLabel]
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	data, err := json.Marshal(kept{keptVersion, own, env})
	if err != nil {
		return err
	}
	path := filepath.Join(dir, keptFile)
	old, err := os.ReadFile(path)
	// Most containers have only their project's rules, and need not wait for the disk.
	nothing := string(own.Network) == "{}" && !own.Offline && len(env) == 0
	if bytes.Equal(old, data) || nothing && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return replace(path, data, 0o600)
}

// readKept returns what was kept in dir, or else the rules that the container was created with.
func readKept(dir string, created Own) (k kept, err error) {
	path := filepath.Join(dir, keptFile)
	switch err = readJSON(path, &k); {
	case errors.Is(err, fs.ErrNotExist):
		return kept{Own: created}, nil
	case k.Version > keptVersion:
		return k, fmt.Errorf("%s has version %d, from a newer Postern", path, k.Version)
	}
	return k, err
}
