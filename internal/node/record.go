package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
)

// format is the version of the keys and values below. A store with a greater one is refused.
const format = 1

// The keys of Options.Local.
const (
	localFormatKey = "local/format"
	sandboxPrefix  = "local/sandboxes/"
)

// The keys of Options.Shared, all of which start with SharedPrefix.
const (
	SharedPrefix = "shared/"
	// HeadKey holds the format. Every shared change rewrites it on condition of its revision, which
	// puts the changes of all nodes in one order and makes that revision the version of the whole.
	HeadKey       = SharedPrefix + "format"
	caKey         = SharedPrefix + "ca"
	defaultsKey   = SharedPrefix + "defaults"
	projectPrefix = SharedPrefix + "projects/"
	setPrefix     = SharedPrefix + "sets/"
	secretPrefix  = SharedPrefix + "secrets/"
	tokenPrefix   = SharedPrefix + "tokens/"
)

// recordName returns a shared key as users see it, such as projects/web.
func recordName(key string) string { return strings.TrimPrefix(key, SharedPrefix) }

// A record is all that is stored of a sandbox. Its slices and maps are replaced, never changed.
type record struct {
	Name    string            `json:"name"`
	Kind    client.Kind       `json:"kind"`
	Project string            `json:"project,omitempty"`
	Group   string            `json:"group,omitempty"`
	Aliases []string          `json:"aliases,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Created time.Time         `json:"created"`
	// Tied marks a sandbox that was made with a token for its project alone.
	Tied bool `json:"tied,omitempty"`

	Layer        layer             `json:"layer"`
	Offline      bool              `json:"offline,omitempty"`
	Placeholders map[string]string `json:"placeholders,omitempty"`
	Ports        []client.Port     `json:"ports,omitempty"`

	Netns     string  `json:"netns,omitempty"`
	Address   string  `json:"address,omitempty"`
	Interface string  `json:"interface,omitempty"`
	ProxyHash string  `json:"proxy_hash,omitempty"`
	Control   string  `json:"control,omitempty"`
	Owner     process `json:"owner,omitzero"`
}

// save stores a sandbox's record and returns its revision. A caller who hangs up does not stop it.
func (n *Node) save(ctx context.Context, r *record) (revision int64, err error) {
	value := []byte("{}") // a lone run needs the revision, and never reads the record back
	if !n.opts.Lone {
		if value, err = json.Marshal(r); err != nil {
			return 0, err
		}
	}
	return n.opts.Local.Commit(context.WithoutCancel(ctx), store.Txn{Put: map[string][]byte{sandboxPrefix + r.Name: value}})
}

func formatValue() []byte { return []byte(strconv.Itoa(format)) }

// stampFormat marks a new store with the format, and checks that of an old one.
func stampFormat(ctx context.Context, s store.Store, key string) error {
	entry, err := s.Get(ctx, key)
	if err != nil {
		return err
	}
	if entry.Revision != 0 {
		return checkFormat(entry)
	}
	_, err = s.Commit(ctx, store.Txn{If: map[string]int64{key: 0}, Put: map[string][]byte{key: formatValue()}})
	if errors.Is(err, store.ErrConflict) {
		return nil // another node was first; its stamp is checked when the records are read
	}
	return err
}

func checkFormat(entry store.Entry) error {
	if found, err := strconv.Atoi(string(entry.Value)); err != nil || found > format {
		return fmt.Errorf("the store has format %q, and this Postern reads up to %d: use a newer Postern", entry.Value, format)
	}
	return nil
}
