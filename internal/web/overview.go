package web

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-sh/postern/client"
)

const (
	sandboxesPerPage = 50
	// maxAsking bounds the sandboxes whose questions the overview spells out.
	maxAsking = 8
	// maxEvents is as many as anyone reads on a page. The CLI and the API page through the rest.
	maxEvents = 100
)

type overview struct {
	Search      string
	BlockedOnly bool

	Sandboxes, Blocking, Questions int
	Totals                         client.Overview
	Asking                         []offer
	Projects                       []project

	Found, From, To int
	Previous, Next  string
}

type project struct {
	Name      string
	Total     int
	Sandboxes []*client.Sandbox
}

func (d *Dashboard) overviewPage(v *visit) (view, error) {
	all, err := d.sandboxes(v)
	if err != nil {
		return view{}, err
	}
	if v.node.Lone && len(all) == 1 {
		return view{redirect: "/sandboxes/" + all[0].Name}, nil
	}
	query := v.URL.Query()
	o := &overview{Search: strings.TrimSpace(query.Get("q")), BlockedOnly: query.Has("blocked")}
	o.addUp(all)
	o.listQuestions(v, all)
	o.paginate(slices.DeleteFunc(all, o.leavesOut), query)
	return view{template: "overview", Title: waiting(o.Questions) + "Sandboxes", Section: "sandboxes", Data: o}, nil
}

// waiting marks the title, so that a question is seen from another tab.
func waiting(questions int) string {
	if questions == 0 {
		return ""
	}
	return "(" + strconv.Itoa(questions) + ") "
}

func (o *overview) addUp(all []client.Sandbox) {
	for _, s := range all {
		o.Sandboxes++
		o.Blocking += min(s.Activity.BlockedHosts, 1)
		o.Questions += s.Questions
		o.Totals.Allowed += s.Activity.Allowed
		o.Totals.Refused += s.Activity.Refused
		for start, counts := range s.Activity.Traffic.Minutes {
			o.Totals.Traffic.Add(start, counts[0], counts[1])
		}
	}
}

func (o *overview) listQuestions(v *visit, all []client.Sandbox) {
	asked := 0
	for _, s := range all {
		if s.Questions > 0 && asked < maxAsking {
			asked++
			blocked, _ := v.api.Blocked(v.ctx, s.Name) // one that has just gone has no question
			o.Asking = append(o.Asking, questionOffers(v, s, blocked.Questions)...)
		}
	}
}

func (o *overview) leavesOut(s client.Sandbox) bool {
	search := strings.ToLower(o.Search)
	found := slices.ContainsFunc([]string{s.Name, s.Project, s.Group, s.Node}, func(name string) bool { return strings.Contains(name, search) })
	return !found || o.BlockedOnly && s.Activity.BlockedHosts == 0 && s.Questions == 0
}

func (o *overview) paginate(found []client.Sandbox, query url.Values) {
	page, _ := strconv.Atoi(query.Get("page"))
	page = max(min(page, (len(found)+sandboxesPerPage-1)/sandboxesPerPage), 1)
	o.Found, o.From, o.To = len(found), (page-1)*sandboxesPerPage+1, min(page*sandboxesPerPage, len(found))
	link := func(page int) string {
		query.Set("page", strconv.Itoa(page))
		return "/?" + query.Encode()
	}
	if page > 1 {
		o.Previous = link(page - 1)
	}
	if o.To < o.Found {
		o.Next = link(page + 1)
	}
	o.Projects = projectsOf(found, o.From-1, o.To)
}

// projectsOf orders sandboxes by project, with those that have none last, and keeps those in [from, to).
func projectsOf(sandboxes []client.Sandbox, from, to int) (projects []project) {
	members := map[string][]*client.Sandbox{}
	for i, s := range sandboxes {
		members[s.Project] = append(members[s.Project], &sandboxes[i])
	}
	for _, name := range slices.SortedFunc(maps.Keys(members), func(a, b string) int { return cmp.Compare(cmp.Or(a, "~"), cmp.Or(b, "~")) }) {
		total := len(members[name])
		if from < total && to > 0 {
			projects = append(projects, project{Name: name, Total: total, Sandboxes: members[name][max(from, 0):min(to, total)]})
		}
		from, to = from-total, to-total
	}
	return projects
}

type eventList struct {
	Query  client.EventQuery
	Events []*client.Event
}

func eventsPage(v *visit) (view, error) {
	query := v.URL.Query()
	list := eventList{Query: client.EventQuery{
		Sandbox: strings.TrimSpace(query.Get("sandbox")), Project: strings.TrimSpace(query.Get("project")),
		Refused: query.Has("refused"), Last: true, Limit: maxEvents,
	}}
	page, err := v.api.Events(v.ctx, list.Query)
	for i := range slices.Backward(page.Events) {
		list.Events = append(list.Events, &page.Events[i])
	}
	return view{template: "events", Title: "Events", Section: "events", Data: list}, err
}
