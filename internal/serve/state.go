package serve

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postern-sh/postern/internal/node"
)

// keyFile is apart from the store, so that a copy of the store alone gives away no secret.
const keyFile = "key"

// loadKey returns the node's key, which it makes on the first start.
func loadKey(dir string) (key [node.KeySize]byte, err error) {
	path := filepath.Join(dir, keyFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		_, _ = rand.Read(key[:])
		return key, writeDurably(path, hex.EncodeToString(key[:])+"\n")
	}
	if err != nil {
		return key, err
	}
	if key, err = node.ParseKey(string(text)); err != nil {
		return key, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// writeDurably leaves the whole file or none, also after a power cut: records that were encrypted
// with a key which was then lost could never be read.
func writeDurably(path, text string) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
