package node

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/store"
	"github.com/postern-sh/postern/policy"
)

func tryOpen(t *testing.T, shared store.Store, key byte) (*Node, error) {
	t.Helper()
	events, err := event.Open(event.Options{})
	check(t, err)
	n, err := Open(t.Context(), Options{Local: new(store.Memory), Shared: shared, Key: [KeySize]byte{key}, Events: events, Getenv: os.Getenv})
	if err == nil {
		t.Cleanup(n.Close)
	}
	return n, err
}

func open(t *testing.T, shared store.Store) *Node {
	t.Helper()
	n, err := tryOpen(t, shared, 0)
	check(t, err)
	return n
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rules(text string) client.Given { return client.Given{Network: client.RulesText(text)} }

func setProject(t *testing.T, n *Node, name, text string) {
	t.Helper()
	_, err := n.SetProject(t.Context(), Owner(), name, nil, rules(text))
	check(t, err)
}

// create makes a sandbox that has no link, and so moves no traffic.
func create(t *testing.T, n *Node, name, project, text string) error {
	_, err := n.Create(t.Context(), Owner(), client.CreateRequest{Name: name, Project: project, Kind: client.KindRun, Given: rules(text)})
	return err
}

func passes(t *testing.T, n *Node, name, target string) bool {
	t.Helper()
	answer, err := n.Check(Owner(), name, target)
	check(t, err)
	return answer.Allowed
}

func TestAChangeRecompilesOnlyWhatItTouches(t *testing.T) {
	n := open(t, new(store.Memory))
	setProject(t, n, "web", "allow: [npm]")
	_, err := n.SetSecret(t.Context(), Owner(), "KEY", nil, "old")
	check(t, errors.Join(err, create(t, n, "a", "web", ""), create(t, n, "b", "", "allow: [dev]"),
		create(t, n, "c", "", "secrets: [{env: KEY, hosts: [example.com]}]")))
	ctx, owner := t.Context(), Owner()
	for _, c := range []struct {
		recompiled string
		change     func() (any, error)
	}{
		{"a", func() (any, error) { return n.SetProject(ctx, owner, "web", nil, rules("allow: [npm, go]")) }},
		{"b", func() (any, error) { return n.PutSet(ctx, owner, "pypi", nil, client.Rules(`["pypi.org"]`)) }},
		{"ab", func() (any, error) { return n.PutSet(ctx, owner, "npm", nil, client.Rules(`["npm.example"]`)) }},
		{"c", func() (any, error) { return n.Merge(ctx, owner, "c", nil, client.Rules(`{"allow":["go"]}`)) }},
		{"", func() (any, error) { return n.SetSecret(ctx, owner, "KEY", nil, "new") }},
		{"", func() (any, error) { return n.CreateToken(ctx, owner, client.TokenRequest{Scope: client.ScopeRead}) }},
		{"", func() (any, error) { return nil, n.Reload(ctx, policy.Config{}) }},
		{"abc", func() (any, error) { return n.SetDefaults(ctx, owner, nil, rules("deny: [example.org]")) }},
	} {
		before := map[string]*policy.Policy{}
		for name, s := range n.sandboxes {
			before[name] = s.state.Load().policy
		}
		_, err := c.change()
		check(t, err)
		for name, s := range n.sandboxes {
			if got := s.state.Load().policy != before[name]; got != strings.Contains(c.recompiled, name) {
				t.Errorf("a change for %q: recompiled %s is %v", c.recompiled, name, got)
			}
		}
	}
}

func TestSandboxesMadeDuringAChangeGetIt(t *testing.T) {
	n := open(t, new(store.Memory))
	for round := range 20 {
		setProject(t, n, "web", "allow: [example.com]")
		var wg sync.WaitGroup
		for i := range 8 {
			wg.Go(func() {
				if err := create(t, n, strconv.Itoa(round*8+i), "web", ""); err != nil {
					t.Error(err)
				}
			})
		}
		setProject(t, n, "web", "")
		wg.Wait()
		for i := range 8 {
			if passes(t, n, strconv.Itoa(round*8+i), "example.com") {
				t.Fatal("a sandbox kept a rule that its project has lost")
			}
		}
	}
}

func TestNodesThatShareAStoreLoseNoChange(t *testing.T) {
	shared := new(store.Memory)
	first, second := open(t, shared), open(t, shared)
	setProject(t, first, "web", "")
	check(t, second.Refresh(t.Context()))
	check(t, create(t, second, "box", "web", ""))
	for i, n := range []*Node{first, second, first} { // each is behind the other
		_, err := n.MergeProject(t.Context(), Owner(), "web", nil, client.RulesText("allow: [host"+strconv.Itoa(i)+".example]"))
		check(t, err)
	}
	check(t, second.Refresh(t.Context()))
	for i := range 3 {
		if !passes(t, second, "box", "host"+strconv.Itoa(i)+".example") {
			t.Errorf("merge %d was lost", i)
		}
	}
}

func TestAWrongKeyOrANewerFormatIsRefused(t *testing.T) {
	shared := new(store.Memory)
	n := open(t, shared)
	if _, err := tryOpen(t, shared, 1); !errors.Is(err, ErrWrongKey) {
		t.Errorf("another key: %v", err)
	}
	newer := []byte(strconv.Itoa(format + 1))
	_, err := shared.Commit(t.Context(), store.Txn{Put: map[string][]byte{HeadKey: newer}})
	check(t, err)
	_, err = n.opts.Local.Commit(t.Context(), store.Txn{Put: map[string][]byte{localFormatKey: newer}})
	check(t, err)
	_, err = tryOpen(t, shared, 0)
	for _, err := range []error{err, n.Refresh(t.Context()), n.Restore(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "use a newer Postern") {
			t.Errorf("a newer format: %v", err)
		}
	}
}

func TestAChangeThatCannotBeStoredIsUndone(t *testing.T) {
	n := open(t, new(store.Memory))
	check(t, create(t, n, "box", "", ""))
	n.opts.Local = fullDisk{n.opts.Local}
	if _, err := n.Merge(t.Context(), Owner(), "box", nil, client.RulesText("allow: [example.com]")); err == nil || passes(t, n, "box", "example.com") {
		t.Errorf("a merge that was not stored: %v", err)
	}
	if err := create(t, n, "other", "", ""); err == nil || len(n.sandboxes) != 1 {
		t.Errorf("a create that was not stored: %v", err)
	}
}

type fullDisk struct{ store.Store }

func (fullDisk) Commit(context.Context, store.Txn) (int64, error) { return 0, syscall.ENOSPC }
