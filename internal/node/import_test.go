package node

import (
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
