package cluster

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/api"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/store"
)

func TestParseStore(t *testing.T) {
	for text, want := range map[string]string{
		"etcd://a:1,b:2":                "[a:1 b:2] /postern/",
		" ETCD://a, 10.0.0.1:2 /Prod/ ": "[a:2379 10.0.0.1:2] /prod/",
		"etcd://a:1,etcd://b:2/":        "[a:1 b:2] /postern/",
		"etcd://[::1]:2379":             "[[::1]:2379] /postern/",
		"https://a:1":                   "does not start with etcd://",
		"etcd://user:sesame@a:1":        "takes no user or password",
		"etcd://":                       "is not HOST:PORT",
		"etcd://a:1,,b:2":               "is not HOST:PORT",
		"etcd://a:70000":                "is not HOST:PORT",
		"etcd://a:1,https://b:2":        "is not HOST:PORT",
		"etcd://a:1/postern/shared":     "is not a name for a prefix",
	} {
		endpoints, prefix, err := parseStore(text)
		if got := fmt.Sprint(endpoints, " ", prefix, " ", err); !strings.Contains(got, want) || strings.Contains(got, "sesame") {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestAThousandNodesFitInHeaders(t *testing.T) {
	at, names := cursor{since: 1, places: map[nodeID]event.Cursor{}}, []string{}
	for i := range 1000 {
		names = append(names, fmt.Sprintf("ip-10-0-%d.eu-central-1.compute.internal", i))
		at.advance(member{name: names[i]}, client.EventPage{Cursor: fmt.Sprint(1<<52 + i)})
	}
	text, list := at.String(), api.NodeList(names)
	again, err := parseCursor(text)
	if err != nil || len(again.places) != len(names) || !maps.Equal(again.places, at.places) || len(text) > 20<<10 {
		t.Errorf("a cursor of %d bytes came back with %d places, %v", len(text), len(again.places), err)
	}
	if shown := strings.Count(list, "ip-"); len(list) > 3<<10 || !strings.HasSuffix(list, fmt.Sprintf(", +%d", len(names)-shown)) {
		t.Errorf("the list is %s", list)
	}
}

func FuzzCursor(f *testing.F) {
	f.Add(cursor{since: 5, places: map[nodeID]event.Cursor{{1}: 2}}.String())
	f.Add("1798898897000000")
	f.Fuzz(func(t *testing.T, text string) {
		if at, err := parseCursor(text); err == nil {
			if again, err := parseCursor(at.String()); err != nil || again.since != at.since || !maps.Equal(again.places, at.places) {
				t.Errorf("%v came back as %v, %v", at, again, err)
			}
		}
	})
}

func TestMirrorNeverGoesBack(t *testing.T) {
	local := new(store.Memory)
	m := newMirror(nil, local, "p/", "p/head")
	change := func(revision int64, key string, keyRevision int64) {
		m.update([]store.Entry{{Key: "p/head", Revision: revision}, {Key: key, Revision: keyRevision}}, revision)
		if err := m.save(t.Context(), m.current.Load()); err != nil {
			t.Fatal(err)
		}
	}
	change(4, "p/token", 4)
	change(6, "p/token", 0)
	change(4, "p/token", 4) // the watch, late with what a read has overtaken
	m.update([]store.Entry{{Key: "p/head"}}, 7)
	change(8, "p/token", 8) // of another history

	restarted := newMirror(nil, local, "p/", "p/head")
	if err := restarted.load(t.Context()); err != nil {
		t.Fatal(err)
	}
	restarted.fallBack()
	for _, s := range []*snapshot{m.current.Load(), restarted.current.Load()} {
		if got := s.list(""); s.revision != 6 || len(got) != 1 || got[0].Key != "p/head" {
			t.Errorf("the copy is %v at %d", got, s.revision)
		}
	}
}
