package node

import (
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/kept"
	"github.com/postern-sh/postern/internal/store"
)

func TestAChangeThatFailsIsNotKeptWithTheContainer(t *testing.T) {
	n, dir := open(t, new(store.Memory)), t.TempDir()
	check(t, create(t, n, "job", "", ""))
	_, st, err := n.find(Owner(), client.ScopeRead, "job")
	check(t, err)
	st.Netns, st.Labels = "/proc/1/ns/net", map[string]string{kept.DirLabel: dir} // as a container's has

	_, err = n.Merge(t.Context(), Owner(), "job", nil, client.RulesText("allow: [a.example]"))
	check(t, err)
	n.opts.Local = fullDisk{n.opts.Local}
	_, failure := n.Merge(t.Context(), Owner(), "job", nil, client.RulesText("allow: [b.example]"))
	got, err := kept.Read(dir, kept.Own{})
	if failure == nil || string(got.Network) != `{"allow":["a.example"]}` {
		t.Errorf("after %v, the container keeps %s, %v", failure, got.Network, err)
	}
}
