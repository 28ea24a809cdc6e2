package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-sh/postern/client"
)

func TestPagesCutAcrossProjects(t *testing.T) {
	var all []client.Sandbox
	for i := range 120 {
		all = append(all, client.Sandbox{Name: strconv.Itoa(i), Project: []string{"", "web", "api"}[i%3]})
	}
	for page, want := range map[string]string{
		"":   "api: 40 from 2; web: 10 from 1; ",
		"2":  "web: 30 from 31; : 20 from 0; ",
		"99": ": 20 from 60; ",
	} {
		var o overview
		o.paginate(all, url.Values{"page": {page}})
		got := ""
		for _, p := range o.Projects {
			got += fmt.Sprintf("%s: %d from %s; ", p.Name, len(p.Sandboxes), p.Sandboxes[0].Name)
		}
		if got != want {
			t.Errorf("page %q has %q, want %q", page, got, want)
		}
	}
}

func TestASessionLastsAWeek(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, reply := &Dashboard{sessions: newSessions()}, httptest.NewRecorder()
		d.signIn(reply, httptest.NewRequest(http.MethodGet, d.SignInPath(), nil))
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.AddCookie(reply.Result().Cookies()[0])
		time.Sleep(7 * 24 * time.Hour)
		if _, err := d.sessions.find(r); err != nil {
			t.Errorf("at the week's end: %v", err)
		}
		time.Sleep(time.Second)
		if _, err := d.sessions.find(r); !client.IsCode(err, client.CodeUnauthenticated) {
			t.Errorf("after it: %v", err)
		}
	})
}
