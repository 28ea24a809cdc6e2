package node

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/policy"
)

// A shared is the shared records at one revision, parsed, and the config file. It is immutable.
type shared struct {
	// revisions has every key that the snapshot holds. That of HeadKey dates the whole.
	revisions map[string]int64

	file policy.Config
	// config is file with the stored sets and defaults laid over it.
	config policy.Config

	ca       *trust.CA
	defaults stored[layer]
	projects map[string]stored[layer]
	sets     map[string]stored[policy.Spec] // the entries are under allow
	secrets  map[string]stored[sealed]
	tokens   map[string]stored[token]
}

// A stored is a parsed record. Its revision is 0 if there is none.
type stored[T any] struct {
	value    T
	revision int64
}

func newShared(file policy.Config) *shared {
	return &shared{
		revisions: map[string]int64{}, file: file, config: file,
		projects: map[string]stored[layer]{}, sets: map[string]stored[policy.Spec]{},
		secrets: map[string]stored[sealed]{}, tokens: map[string]stored[token]{},
	}
}

// changesTo returns the entries that turn the snapshot into a listing of the store. One with
// revision 0 is a deletion.
func (sh *shared) changesTo(listing []store.Entry) []store.Entry {
	var changes []store.Entry
	gone := maps.Clone(sh.revisions)
	for _, entry := range listing {
		if delete(gone, entry.Key); sh.revisions[entry.Key] != entry.Revision {
			changes = append(changes, entry)
		}
	}
	for key := range gone {
		changes = append(changes, store.Entry{Key: key})
	}
	return changes
}

// advance returns the snapshot that follows from some changes. It parses no other record.
func (n *Node) advance(old *shared, changes ...store.Entry) (*shared, error) {
	sh := *old
	sh.revisions, sh.projects, sh.sets = maps.Clone(sh.revisions), maps.Clone(sh.projects), maps.Clone(sh.sets)
	sh.secrets, sh.tokens = maps.Clone(sh.secrets), maps.Clone(sh.tokens)
	for _, entry := range changes {
		if err := n.absorb(&sh, entry); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Key, err)
		}
		if sh.revisions[entry.Key] = entry.Revision; entry.Revision == 0 {
			delete(sh.revisions, entry.Key)
		}
	}
	sh.config = overlay(sh.file, sh.defaults.value.Spec, sh.sets)
	return &sh, nil
}

func (n *Node) absorb(sh *shared, entry store.Entry) (err error) {
	unseal := func(s *sealed) error { return n.unseal(entry.Key, s) }
	switch prefix, name := splitKey(entry.Key); {
	case entry.Key == HeadKey:
		return checkFormat(entry)
	case entry.Key == caKey:
		ca, err := decode(entry, unseal)
		if err == nil {
			sh.ca, err = trust.ParseCA([]byte(ca.value.plain))
		}
		return err
	case entry.Key == defaultsKey:
		sh.defaults, err = decode[layer](entry, nil)
		return err
	case prefix == projectPrefix:
		return decodeInto(sh.projects, name, entry, nil)
	case prefix == setPrefix:
		return decodeInto(sh.sets, name, entry, nil)
	case prefix == secretPrefix:
		return decodeInto(sh.secrets, name, entry, unseal)
	case prefix == tokenPrefix:
		return decodeInto(sh.tokens, name, entry, func(t *token) error {
			if t.revoked = sh.tokens[name].value.revoked; t.revoked == nil {
				t.revoked = make(chan struct{})
			}
			return nil
		})
	}
	return nil
}

func splitKey(key string) (prefix, name string) {
	i := strings.LastIndexByte(key, '/') + 1
	return key[:i], key[i:]
}

// decode parses an entry, and has finish, unless nil, complete the value.
func decode[T any](entry store.Entry, finish func(*T) error) (stored[T], error) {
	record := stored[T]{revision: entry.Revision}
	if entry.Revision == 0 {
		return record, nil
	}
	err := json.Unmarshal(entry.Value, &record.value)
	if err == nil && finish != nil {
		err = finish(&record.value)
	}
	return record, err
}

func decodeInto[T any](records map[string]stored[T], name string, entry store.Entry, finish func(*T) error) error {
	record, err := decode(entry, finish)
	if records[name] = record; entry.Revision == 0 {
		delete(records, name)
	}
	return err
}
