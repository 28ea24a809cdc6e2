package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/policy"
)

// An import goes in transactions that fit etcd's default limits of 128 writes and 1.5 MiB.
const (
	batchRecords = 100
	batchBytes   = 1 << 20
)

// Import adds an export's records to the node's. It checks them all before it writes any, and one
// that was cut short is finished by repeating it.
func (n *Node) Import(ctx context.Context, c Caller, request client.ImportRequest) (client.Imported, error) {
	if err := c.Need(client.ScopeAdmin); err != nil {
		return client.Imported{}, err
	}
	from, err := n.readExport(request)
	if err != nil {
		return client.Imported{}, err
	}
	ctx = context.WithoutCancel(ctx)
	n.sharing.Lock()
	defer n.sharing.Unlock()
	done := client.Imported{Written: []string{}}
	err = n.untilCommitted(ctx, func(old *shared) error {
		entries, err := n.planImport(old, from, request.Replace)
		for err == nil && len(entries) > 0 {
			batch := entries[:batchSize(entries)]
			if old, err = n.commitShared(ctx, old, batch...); err == nil {
				done.Written, entries = append(done.Written, recordNames(batch)...), entries[len(batch):]
			}
		}
		return err
	})
	done.KeptCA = !sameCA(n.shared.Load(), from)
	return done, err
}

// readExport returns the snapshot that an export was made from.
func (n *Node) readExport(request client.ImportRequest) (from *shared, err error) {
	export, source := request.Export, &Node{opts: Options{Key: n.opts.Key}}
	if export.Format < 1 || export.Format > format {
		return nil, fail(client.CodeInvalid, "the export has format %d, and this Postern reads 1 to %d", export.Format, format)
	}
	if request.Key != "" {
		if source.opts.Key, err = ParseKey(request.Key); err != nil {
			return nil, invalid(err)
		}
	}
	var file policy.Config
	if present(export.Config) {
		if file, err = policy.ParseConfig("", export.Config); err != nil {
			return nil, prefixed("the export's config: ", err)
		}
	}
	var entries []store.Entry
	for name, value := range export.Records {
		if importOrder(SharedPrefix+name) < 0 {
			return nil, fail(client.CodeInvalid, "the export has an unknown record, %.140q", name)
		}
		entries = append(entries, store.Entry{Key: SharedPrefix + name, Value: value, Revision: 1})
	}
	from, err = source.advance(newShared(file), entries...)
	if errors.Is(err, ErrWrongKey) {
		return nil, hinted(fail(client.CodeInvalid, "the export's secrets are encrypted with another key"),
			"give --key the file named key in its node's state directory, or a file with its cluster's key")
	}
	if err == nil {
		err = from.checkImported()
	}
	return from, prefixed("the export: ", err)
}

// checkImported holds an export, which may have been edited, to what the API would have taken.
func (sh *shared) checkImported() error {
	err := checkDefaults(sh.defaults.value.Spec)
	for name := range sh.projects {
		if clean, bad := CheckName("project", name); bad != nil || clean != name {
			err = cmp.Or(err, bad, error(fail(client.CodeInvalid, "write the project %q as %s", name, clean)))
		}
	}
	for _, t := range sh.tokens {
		err = cmp.Or(err, sh.checkToken(t.value.TokenRequest))
	}
	return err
}

// importOrder puts a record after those that it needs, and what restricts before what allows. It
// is negative for an unknown key.
func importOrder(key string) int {
	prefix, _ := splitKey(key)
	return slices.IndexFunc([]string{caKey, secretPrefix, setPrefix, defaultsKey, projectPrefix, tokenPrefix},
		func(kind string) bool { return kind == key || kind == prefix })
}

// setDepths gives each set's key a greater number than those of the sets that it names, so that
// no batch ends with a set that names one still to come.
func setDepths(config policy.Config) map[string]int {
	depths := map[string]int{}
	var measure func(name string) int
	measure = func(name string) int {
		key := setPrefix + name
		if depths[key] != 0 {
			return depths[key]
		}
		depths[key] = 1
		set, _ := config.Set(name) // a missing set and a cycle are for check to refuse
		for _, e := range set.Entries {
			if e.Kind == policy.KindSet {
				depths[key] = max(depths[key], measure(string(e.Name))+1)
			}
		}
		return depths[key]
	}
	for name := range config.RuleSets {
		measure(name)
	}
	return depths
}

// planImport returns the entries to write, once they are known to leave a sound snapshot.
func (n *Node) planImport(old, from *shared, replace bool) ([]store.Entry, error) {
	have, want := old.records(), from.foldFile(old.file).records()
	if !old.unused() {
		delete(want, caKey) // running sandboxes and guests' images trust the one that is there
	}
	var entries, clashes []store.Entry
	for key, value := range want {
		if sameRecord(have[key], value) {
			continue
		}
		if s, ok := value.(sealed); ok {
			value = sealed{Sealed: n.seal(key, s.plain).Sealed, Updated: s.Updated}
		}
		data, _ := json.Marshal(value) // it was read from JSON
		entry := store.Entry{Key: key, Value: data, Revision: old.revisions[HeadKey] + 1}
		if entries = append(entries, entry); have[key] != nil && key != caKey && !replace {
			clashes = append(clashes, entry)
		}
	}
	if len(clashes) > 0 {
		return nil, hinted(fail(client.CodeConflict, "these exist already, and differ from the export's: %.400s",
			strings.Join(slices.Sorted(slices.Values(recordNames(clashes))), ", ")), "--replace takes the export's")
	}
	next, err := n.advance(old, entries...)
	if err != nil {
		return nil, invalid(err)
	}
	depth := setDepths(next.config)
	slices.SortFunc(entries, func(a, b store.Entry) int {
		return cmp.Or(importOrder(a.Key)-importOrder(b.Key), depth[a.Key]-depth[b.Key], strings.Compare(a.Key, b.Key))
	})
	return entries, n.check(old.accepting(from), next)
}

// accepting returns the snapshot as if it had accepted the rules of an export's projects. Their
// node did, and a without that has gone idle since must not keep a backup from being restored.
func (sh *shared) accepting(from *shared) *shared {
	excused := *sh
	excused.projects = maps.Clone(sh.projects)
	for name, project := range from.projects {
		excused.projects[name] = stored[layer]{value: project.value, revision: sh.projects[name].revision}
	}
	return &excused
}

// foldFile returns the snapshot with its config file's rules as stored ones, less those that
// another file has too.
func (sh *shared) foldFile(other policy.Config) *shared {
	folded := *sh
	folded.sets = maps.Clone(sh.sets)
	for name, entries := range sh.file.RuleSets {
		if theirs, both := other.RuleSets[name]; sh.sets[name].revision == 0 && (!both || !sameEntries(entries, theirs)) {
			folded.sets[name] = stored[policy.Spec]{value: policy.Spec{Allow: entries}, revision: 1}
		}
	}
	lacking := policy.Spec{
		Allow: entriesLess(sh.file.DefaultRules, other.DefaultRules),
		Deny:  entriesLess(sh.file.Deny, other.Deny), ReadOnly: entriesLess(sh.file.ReadOnly, other.ReadOnly),
	}
	if !lacking.IsZero() {
		folded.defaults = stored[layer]{value: layer{Spec: lacking.Plus(sh.defaults.value.Spec)}, revision: 1}
	}
	return &folded
}

func entriesLess(entries, others []policy.Entry) []policy.Entry {
	text := func(e policy.Entry) string {
		data, _ := json.Marshal(e) // an entry always marshals
		return string(data)
	}
	known := map[string]bool{}
	for _, e := range others {
		known[text(e)] = true
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e policy.Entry) bool { return known[text(e)] })
}

// records returns the snapshot's values by key.
func (sh *shared) records() map[string]any {
	all := map[string]any{}
	if sh.ca != nil {
		all[caKey] = sealed{plain: string(sh.ca.Marshal())}
	}
	if !sh.defaults.value.Spec.IsZero() {
		all[defaultsKey] = sh.defaults.value
	}
	addRecords(all, secretPrefix, sh.secrets)
	addRecords(all, setPrefix, sh.sets)
	addRecords(all, projectPrefix, sh.projects)
	addRecords(all, tokenPrefix, sh.tokens)
	return all
}

func addRecords[T any](all map[string]any, prefix string, records map[string]stored[T]) {
	for name, record := range records {
		all[prefix+name] = record.value
	}
}

// unused reports whether nothing has been stored but tokens, of which an import may need one.
func (sh *shared) unused() bool {
	return len(sh.secrets)+len(sh.sets)+len(sh.projects) == 0 && sh.defaults.revision == 0
}

func sameRecord(a, b any) bool {
	if secret, ok := a.(sealed); ok {
		return secret.plain == b.(sealed).plain
	}
	x, _ := json.Marshal(a) // both were read from JSON
	y, _ := json.Marshal(b)
	return bytes.Equal(x, y)
}

func sameCA(own, from *shared) bool {
	return from.ca == nil || own.ca != nil && own.ca.Cert.Equal(from.ca.Cert)
}

func batchSize(entries []store.Entry) int {
	size := 0
	for i, entry := range entries {
		if size += len(entry.Value); i == batchRecords || i > 0 && size > batchBytes {
			return i
		}
	}
	return len(entries)
}

func recordNames(entries []store.Entry) (names []string) {
	for _, entry := range entries {
		names = append(names, recordName(entry.Key))
	}
	return names
}
