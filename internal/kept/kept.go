// Package kept holds what a container must have again after a restart, since its sandbox goes when
// it stops. The node writes it at every change, and the container runtime reads it.
//
// Saving it when the container stops would be too late: in a reboot the node may stop first, and a
// live deny would be undone.
package kept

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/durable"
)

const (
	// DirLabel is the sandbox's label for the directory that lasts until the container is removed.
	DirLabel = "container.dir"
	fileName = "postern-kept.json"
	version  = 1
)

// Own is a container's own layer of policy.
type Own struct {
	Network client.Rules `json:"network,omitempty"`
	Offline bool         `json:"offline,omitempty"`
}

// State is all that is kept.
type State struct {
	Own
	// Env holds the placeholders, which a program may have saved.
	Env map[string]string `json:"env,omitempty"`
}

type file struct {
	Version int `json:"version"`
	State
}

// Write saves the state in dir, unless that has gone with its container.
func Write(dir string, s State) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	data, err := json.Marshal(file{version, s})
	if err != nil {
		return err
	}
	path := filepath.Join(dir, fileName)
	if old, _ := os.ReadFile(path); bytes.Equal(old, data) {
		return nil
	}
	return durable.WriteFile(path, data, 0o600)
}

// Read returns what was kept in dir, or else the rules that the container was created with.
func Read(dir string, created Own) (State, error) {
	path := filepath.Join(dir, fileName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return State{Own: created}, nil
	} else if err != nil {
		return State{}, err
	}
	var f file
	switch err := json.Unmarshal(data, &f); {
	case f.Version > version:
		return State{}, fmt.Errorf("%s has version %d, from a newer Postern", path, f.Version)
	case err != nil:
		return State{}, fmt.Errorf("%s: %w", path, err)
	}
	return f.State, nil
}
