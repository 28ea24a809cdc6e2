package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/policy"
)

// maxPreview is how many of a record's rules its row in a list shows.
const maxPreview = 4

type settings struct {
	Defaults       editor
	Sets, Projects []record
}

// A record is a set or a project.
type record struct {
	Name    string
	Badge   string
	Preview slice[policy.Entry]
	Editor  editor
	// Remove labels the button that removes the stored set, if there is one.
	Remove string
}

func settingsPage(v *visit) (view, error) {
	defaults, err := v.api.Defaults(v.ctx)
	if err != nil {
		return view{}, err
	}
	s := settings{Defaults: layerEditor(defaults, "/settings/defaults", "Rules for every sandbox", "allow:\n  - mirror.example.com\ndeny:\n  - pastebin.com")}
	sets, err := v.api.Sets(v.ctx)
	if err != nil {
		return view{}, err
	}
	for _, set := range sets {
		s.Sets = append(s.Sets, record{Name: set.Name, Badge: setBadge(set), Preview: preview(setPolicy(set))})
	}
	projects, err := v.api.Projects(v.ctx)
	for _, p := range projects {
		s.Projects = append(s.Projects, record{Name: p.Name, Preview: preview(p.Native)})
	}
	return view{template: "settings", Title: "Settings", Section: "settings", Data: s}, err
}

func layerEditor(l client.Layer, action, label, example string) editor {
	return editor{Action: action, Label: label, Example: example, Text: policyText(l.Network, l.Native), Revision: l.Revision}
}

func preview(native client.Rules) slice[policy.Entry] {
	spec, _ := policy.ParseSpec("", native) // the node wrote it
	return firstOf(spec.Allow, maxPreview)
}

// setPolicy returns a set as the policy that allows its entries, which is how it is edited.
func setPolicy(set client.Set) client.Rules { return fmt.Appendf(nil, `{"allow": %s}`, set.Rules) }

func isBuiltIn(name string) bool {
	return slices.ContainsFunc(policy.Config{}.Sets(), func(s policy.Set) bool { return s.Name == name })
}

func setBadge(set client.Set) string {
	switch {
	case set.Source != "stored":
		return set.Source
	case isBuiltIn(set.Name):
		return "edited"
	}
	return "custom"
}

func setPage(v *visit) (view, error) {
	name, err := policy.ParseSetName(v.URL.Query().Get("name"))
	if err != nil {
		return view{}, invalid(err)
	}
	set, err := v.api.Set(v.ctx, name)
	if client.IsCode(err, client.CodeNotFound) {
		set, err = client.Set{Name: name, Source: "new", Rules: client.Rules("[]")}, nil
	}
	r := record{Name: name, Badge: setBadge(set)}
	r.Remove = map[string]string{"edited": "Restore the built-in set", "custom": "Remove this set"}[r.Badge]
	r.Editor = layerEditor(client.Layer{Native: setPolicy(set), Revision: set.Revision},
		"/settings/sets/"+name, "What the set allows", "allow:\n  - api.example.com\n  - .cdn.example.com")
	return view{template: "set", Title: "Set " + name, Section: "settings", Data: r}, err
}

func projectPage(v *visit) (view, error) {
	name, err := node.CheckName("project", strings.TrimSpace(v.URL.Query().Get("name")))
	if err != nil {
		return view{}, err
	}
	r := record{Name: name}
	layer, err := v.api.Project(v.ctx, name)
	if client.IsCode(err, client.CodeNotFound) {
		r.Badge, err = "new", nil
	}
	r.Editor = layerEditor(layer, "/settings/projects/"+name, "The project’s rules", "allow:\n  - dev\n  - api.example.com")
	return view{template: "project", Title: "Project " + name, Section: "settings", Data: r}, err
}

func saveDefaults(v *visit) (result, error) {
	saved, err := v.api.SetDefaults(v.ctx, v.editedRules().Network, v.ifUnchanged())
	return result{Message: "Saved, and in force for every sandbox", Revision: saved.Revision}, err
}

func saveProject(v *visit) (result, error) {
	saved, err := v.api.SetProject(v.ctx, v.PathValue("name"), v.editedRules().Network, v.ifUnchanged())
	return result{Message: "Saved, and in force for the project’s sandboxes", Revision: saved.Revision}, err
}

func saveSet(v *visit) (result, error) {
	entries, err := parseSet(v.PostForm.Get("text"))
	if err != nil {
		return result{}, err
	}
	saved, err := v.api.PutSet(v.ctx, v.PathValue("name"), entries, v.ifUnchanged())
	return result{Message: "Saved, and in force for the sandboxes that use it", Revision: saved.Revision}, err
}

func parseSet(text string) (client.Rules, error) {
	spec, err := policy.ParseSpec("", []byte(text))
	if err != nil {
		return nil, invalid(err)
	}
	entries := append([]policy.Entry{}, spec.Allow...)
	if spec.Allow = nil; !spec.IsZero() {
		return nil, &client.Error{Code: client.CodeInvalid, Message: "a set has an allow list and nothing else"}
	}
	return json.Marshal(entries)
}

// invalid words a fault in rules as the API does.
func invalid(err error) error {
	refusal := &client.Error{Code: client.CodeInvalid, Message: err.Error()}
	if fault, ok := errors.AsType[*policy.Error](err); ok {
		if refusal.Hint = fault.Hint; fault.Line > 0 {
			refusal.Message = fmt.Sprintf("line %d: %s", fault.Line, fault.Message)
		}
	}
	return refusal
}

func removeSet(v *visit) (result, error) {
	name := v.PathValue("name")
	if err := v.api.RemoveSet(v.ctx, name); err != nil {
		return result{}, err
	}
	if _, err := v.api.Set(v.ctx, name); err != nil {
		return result{Location: "/settings"}, nil //nolint:nilerr // it is gone, as was asked
	}
	return result{Location: "/settings/set?name=" + url.QueryEscape(name)}, nil
}
