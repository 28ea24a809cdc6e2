package node

import (
	"slices"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/policy"
)

// A Caller is who asks, and with which rights. The zero Caller may do nothing.
type Caller struct {
	Scope client.Scope
	// Project, unless empty, is the only project whose sandboxes and events exist for the caller.
	Project string
	// Local means the node's Unix socket. PID is then the calling process, if the node can see it.
	Local bool
	PID   int
	// Credential is the caller's bearer token, if any, for another node to check.
	Credential string
	// Revoked is closed when the caller's token is removed. Streams must end then.
	Revoked <-chan struct{}
}

// Owner is the user who runs the node.
func Owner() Caller { return Caller{Scope: client.ScopeAdmin, Local: true} }

func rank(scope client.Scope) int {
	return slices.Index([]client.Scope{client.ScopeRead, client.ScopeOperate, client.ScopeAdmin}, scope)
}

// Can reports whether the caller's scope includes this one.
func (c Caller) Can(scope client.Scope) bool { return rank(c.Scope) >= max(rank(scope), 0) }

// Need returns an error unless the caller's scope includes this one.
func (c Caller) Need(scope client.Scope) error {
	if c.Can(scope) {
		return nil
	}
	return fail(client.CodePermissionDenied, "this needs a token with the scope %s", scope)
}

func (c Caller) sees(project string) bool { return c.Project == "" || c.Project == project }

// within returns the project that a request means, which a tied token may leave out.
func (c Caller) within(project string) (string, error) {
	project = fold(project)
	if project == "" {
		return c.Project, nil
	}
	if !c.sees(project) {
		return "", fail(client.CodePermissionDenied, "this token is for the project %s alone", c.Project)
	}
	return project, nil
}

// mayCreate checks what a new sandbox asks for beside its rules.
func (c Caller) mayCreate(request client.CreateRequest) error {
	switch {
	case request.Kind == client.KindRun && !c.Local:
		return hinted(fail(client.CodeInvalid, "a command can be attached only through the node's Unix socket"),
			"give --node the socket's path")
	case c.Can(client.ScopeAdmin):
		return nil
	case request.Netns != "":
		return fail(client.CodePermissionDenied, "only admin may name a namespace's path")
	case len(request.Env) > 0:
		return fail(client.CodePermissionDenied, "only admin may choose placeholders")
	}
	return nil
}

// mayGrant checks a sandbox's own layer as it goes from before to after. It sees the native rules
// that result, so no format, merge or fork leads around it. What an admin granted may stay, and
// what comes from the project or the node's sets is not in this layer.
func (c Caller) mayGrant(before, after policy.Spec) error {
	if c.Can(client.ScopeAdmin) {
		return nil
	}
	grants := after.Grants()
	if grant, ok := firstMissing(grants, before.Grants()); ok {
		return hinted(fail(client.CodePermissionDenied, "only admin may grant %s", grant),
			"ask for it in the sandbox's project, or in one of the node's sets")
	}
	// "allow 10.0.0.0/8, deny 10.0.0.5" is one grant, and so is a secret for a read-only host.
	if limit, ok := firstMissing(limits(before), limits(after)); ok && len(grants) > 0 {
		return fail(client.CodePermissionDenied, "only admin may drop %s while the sandbox has %s", limit, grants[0])
	}
	return nil
}

// limits words a layer's denies and read-only marks.
func limits(spec policy.Spec) (all []string) {
	for _, e := range spec.Deny {
		all = append(all, "the deny of "+e.String())
	}
	for _, e := range spec.ReadOnly {
		all = append(all, "the read-only mark of "+e.String())
	}
	for _, e := range spec.Allow {
		if e.ReadOnly { // worded apart, so that it cannot replace a listed mark: a without can lift it from a set
			all = append(all, "the read-only rule "+e.String())
		}
	}
	return all
}

// mayJoin lets a group span projects only if no tied token made a member. Else one could reach into
// another project by joining its group, or by taking the group's name first and waiting.
func (c Caller) mayJoin(members []*sandbox, r *record) error {
	// A token that took such a name first would keep a Compose project from starting.
	if strings.HasPrefix(r.Group, client.ComposeGroupPrefix) && !c.Can(client.ScopeAdmin) {
		return fail(client.CodePermissionDenied, "only admin may join the group %s, whose name is kept for Compose", r.Group)
	}
	if !slices.ContainsFunc(members, func(s *sandbox) bool { return s.project != r.Project }) {
		return nil
	}
	if r.Tied {
		return fail(client.CodePermissionDenied, "this token is for the project %s alone, and the group %s has another's sandboxes", r.Project, r.Group)
	}
	if i := slices.IndexFunc(members, func(s *sandbox) bool { return s.tied }); i >= 0 {
		return hinted(fail(client.CodeConflict, "the group %s is closed to other projects: a token of the project %s put %s in it", r.Group, members[i].project, members[i].name),
			"choose another group, or make all its sandboxes with a token that is tied to no project")
	}
	return nil
}

// mayListen keeps a token from having a root node listen where only root could.
func (c Caller) mayListen(hostPort uint16) error {
	const firstUnprivileged = 1024
	if c.Can(client.ScopeAdmin) || hostPort == 0 || hostPort >= firstUnprivileged {
		return nil
	}
	return fail(client.CodePermissionDenied, "only admin may publish on a port of the node below %d", firstUnprivileged)
}

// firstMissing returns the first of items that is not in others.
func firstMissing(items, others []string) (string, bool) {
	slices.Sort(others)
	for _, item := range items {
		if _, found := slices.BinarySearch(others, item); !found {
			return item, true
		}
	}
	return "", false
}
