package node

import (
	"errors"
	"strconv"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/store"
)

func TestABackupIsRestoredThoughAWithoutHasGoneIdle(t *testing.T) {
	from, to := open(t, new(store.Memory)), open(t, new(store.Memory))
	setProject(t, from, "web", "{allow: [pypi], without: [pypi.org]}")
	_, err := from.PutSet(t.Context(), Owner(), "pypi", nil, client.Rules(`[".pypi.org"]`))
	check(t, err)
	export, err := from.Export(t.Context(), Owner())
	check(t, err)
	_, err = to.Import(t.Context(), Owner(), client.ImportRequest{Export: export})
	check(t, err)
	check(t, create(t, to, "box", "web", ""))
	if !passes(t, to, "box", "test.pypi.org") {
		t.Error("the project lacks its set")
	}
}

func TestAnImportThatIsCutShortLeavesANodeThatStarts(t *testing.T) {
	from, records := open(t, new(store.Memory)), new(store.Memory)
	put := func(name, entries string) {
		_, err := from.PutSet(t.Context(), Owner(), name, nil, client.Rules(entries))
		check(t, err)
	}
	put("zone", `["example.com"]`)
	put("npm", `["zone"]`)
	put("all", `["dev"]`) // which is built in, and names npm
	for i := range batchRecords {
		put("team"+strconv.Itoa(i), `["all"]`)
	}
	export, err := from.Export(t.Context(), Owner())
	check(t, err)
	to, commits := open(t, records), 0
	to.opts.Shared = interrupted{records, func() error {
		if commits++; commits > 1 {
			return errors.New("the disk is full")
		}
		return nil
	}}
	if _, err := to.Import(t.Context(), Owner(), client.ImportRequest{Export: export}); err == nil {
		t.Fatal("the import was not cut short")
	}
	_, err = open(t, records).Import(t.Context(), Owner(), client.ImportRequest{Export: export})
	check(t, err)
}
