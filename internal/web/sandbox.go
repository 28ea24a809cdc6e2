package web

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/policy"
)

// maxRules bounds the rules on a page. A policy may have 100,000, and the search box finds the rest.
const maxRules = 300

type sandboxTab struct {
	client.Sandbox
	Tab string
	// Asking is on every tab, since a question does not wait long.
	Asking []offer

	Blocked      []offer
	Unlisted     int
	Destinations []client.Destination

	Search string
	Rules  slice[client.Rule]
	Editor editor
}

// An offer is a blocked host or a question, with the answers that the viewer may give.
type offer struct {
	Sandbox, Project string
	Host, Protocol   string
	Port             uint16
	Count            int
	When             time.Time

	Reason, Why, Request string
	Passes               bool
	// Adds tells what Allow will do, if that is more than the host in the row.
	Adds string
	// Allow and Deny are rules to merge. A button is shown for each that is not empty.
	Allow, Deny string
	ForProject  bool
}

// Key tells a row from the others as the page changes.
func (o offer) Key() string {
	return o.Sandbox + " " + event.Target(o.Host, o.Port, o.Protocol) + " " + o.Reason
}

func (o offer) withAnswers(v *visit, s client.Sandbox, hint string, allow, deny client.Rules) offer {
	o.Sandbox, o.Project = s.Name, s.Project
	if v.mayOperate() {
		o.Allow, o.Deny = string(allow), string(deny)
		o.ForProject = s.Project != "" && v.node.Scope == client.ScopeAdmin
	}
	switch rule := strings.TrimPrefix(hint, "--allow "); {
	case o.Allow == "" || strings.TrimSuffix(rule, ".") == o.Host || rule == event.Target(o.Host, o.Port, o.Protocol):
	case strings.Contains(rule, "."):
		o.Adds = hint
	default:
		o.Adds = "the set " + rule
	}
	return o
}

func questionOffers(v *visit, s client.Sandbox, questions []client.Question) (offers []offer) {
	for _, q := range questions {
		o := offer{Host: q.Host, Port: q.Port, Protocol: q.Protocol, Count: q.Count, When: q.Since}
		offers = append(offers, o.withAnswers(v, s, q.Hint, q.Allow, q.Deny))
	}
	return offers
}

func blockedOffers(v *visit, s client.Sandbox, hosts []client.BlockedHost) (offers []offer) {
	for _, b := range hosts {
		o := offer{
			Host: b.Host, Port: b.Port, Protocol: b.Protocol, Count: b.Count, When: b.Last,
			Reason: b.Reason, Why: policy.Reason(b.Reason).Explain(b.Rule), Request: strings.TrimSpace(b.Method + " " + b.Path), Passes: b.Passes,
		}
		offers = append(offers, o.withAnswers(v, s, b.Hint, b.Allow, nil))
	}
	// What has been dealt with goes last.
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Compare(rank(a.Passes), rank(b.Passes)) })
	return offers
}

func rank(late bool) int {
	if late {
		return 1
	}
	return 0
}

func loadSandbox(v *visit, name string) (tab *sandboxTab, page view, err error) {
	tab = &sandboxTab{Tab: name}
	if tab.Sandbox, err = v.api.Sandbox(v.ctx, v.PathValue("name")); err != nil {
		return nil, page, err
	}
	blocked, err := v.api.Blocked(v.ctx, tab.Name)
	tab.Asking, tab.Blocked = questionOffers(v, tab.Sandbox, blocked.Questions), blockedOffers(v, tab.Sandbox, blocked.Hosts)
	tab.Unlisted = blocked.Unlisted
	return tab, view{template: name, Title: waiting(len(tab.Asking)) + tab.Name, Section: "sandboxes", Data: tab}, err
}

func activityPage(v *visit) (view, error) {
	tab, page, err := loadSandbox(v, "activity")
	if err == nil {
		tab.Destinations, err = v.api.Destinations(v.ctx, tab.Name)
	}
	return page, err
}

func rulesPage(v *visit) (view, error) {
	tab, page, err := loadSandbox(v, "rules")
	if err != nil {
		return page, err
	}
	tab.Search = strings.TrimSpace(v.URL.Query().Get("q"))
	search := strings.ToLower(tab.Search)
	tab.Rules = firstOf(slices.DeleteFunc(tab.Effective, func(r client.Rule) bool {
		return search != "" && !strings.Contains(r.Action+" "+r.Rule+" "+r.Origin(), search)
	}), maxRules)
	tab.Editor = editor{
		Action: "/sandboxes/" + tab.Name + "/rules", Label: "This sandbox’s own rules", Revision: tab.Revision, ReadOnly: !v.mayOperate(),
		Text: policyText(tab.Network, tab.Native), Example: "allow:\n  - pypi\n  - github.com:22,443\ndeny:\n  - gist.github.com",
	}
	return page, nil
}

// answer merges the rules of a button into a sandbox's own, or into its project's.
func answer(v *visit) (result, error) {
	form, name := v.PostForm, v.PathValue("name")
	var err error
	switch host := form.Get("host"); {
	case form.Has("deny"):
		_, err = v.api.Merge(v.ctx, name, client.RulesText(form.Get("deny")))
		return result{Message: "Denied " + host + " for " + name}, err
	case form.Has("project"):
		_, err = v.api.MergeProject(v.ctx, form.Get("project"), client.RulesText(form.Get("allow")))
		return result{Message: "Allowed " + host + " for the project " + form.Get("project")}, err
	default:
		_, err = v.api.Merge(v.ctx, name, client.RulesText(form.Get("allow")))
		return result{Message: "Allowed " + host + " for " + name}, err
	}
}

func saveRules(v *visit) (result, error) {
	saved, err := v.api.Update(v.ctx, v.PathValue("name"), client.UpdateRequest{Given: v.editedRules()}, v.ifUnchanged())
	return result{Message: "Saved, and in force now", Revision: saved.Revision}, err
}

func check(v *visit) (result, error) {
	a, err := v.api.Check(v.ctx, v.PathValue("name"), v.PostForm.Get("target"))
	verdict := result{Failed: !a.Allowed, Message: "Refused (" + string(a.Reason) + ")", Hint: cmp.Or(a.Detail, a.Reason.Explain(a.Rule))}
	switch {
	case a.Allowed && a.Reason != policy.ReasonAllowed:
		verdict.Message = "Passes only because of audit mode"
	case a.Allowed:
		verdict.Message = "Passes"
	case a.Hint != "":
		verdict.Hint += "; it needs " + a.Hint
	}
	return verdict, err
}
