// Package statedir lets a user's runs find the state directories of that user's nodes, to hide them.
//
// A node whose directory is not the default one leaves a symlink to it in one that every run hides.
// The link outlasts the node, as the key does.
package statedir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/trust"
)

const (
	// Records is the store's file, which every state directory has.
	Records  = "records.db"
	linksDir = "other-states"
)

// Note makes an absolute path known to Noted.
func Note(dir string) error {
	usual := client.StateDir()
	if dir == usual || usual != "" && link(usual, dir) == nil {
		return nil
	}
	keys, err := trust.UserKeyDir() // a user with no home has one too
	if err != nil {
		return err
	}
	return link(keys, dir)
}

func link(from, dir string) error {
	links := filepath.Join(from, linksDir)
	if err := os.MkdirAll(links, 0o700); err != nil {
		return err
	}
	err := os.Symlink(dir, filepath.Join(links, fmt.Sprintf("%.16x", sha256.Sum256([]byte(dir)))))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Noted returns the directories that were noted in any of Postern's own, and may still hold a node's state.
func Noted(own []string) (dirs []string) {
	for _, from := range own {
		links, _ := os.ReadDir(filepath.Join(from, linksDir)) // most have none
		for _, link := range links {
			dir, err := os.Readlink(filepath.Join(from, linksDir, link.Name()))
			if _, gone := os.Lstat(filepath.Join(dir, Records)); err == nil && (gone == nil || errors.Is(gone, fs.ErrPermission)) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}
