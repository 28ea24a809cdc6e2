package serve

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postern-sh/postern/internal/durable"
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
		// Records that were encrypted with a key which a power cut then lost could never be read.
		return key, durable.WriteFile(path, []byte(hex.EncodeToString(key[:])+"\n"), 0o600)
	}
	if err != nil {
		return key, err
	}
	if key, err = node.ParseKey(string(text)); err != nil {
		return key, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}
