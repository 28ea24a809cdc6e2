package e2e

import (
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestAProjectsRevokeSaysWhatIsStillAllowed(t *testing.T) {
	t.Parallel()
	n := lab.Root.Serve(t)
	n.CLI("project", "set", "web", "--allow", "pypi").OK(t)
	n.CLI("project", "revoke", "web", "pypi.org").OK(t)
	n.CLI("project", "allow", "web", "pypi.org").OK(t)
	wantOutput(t, n.CLI("project", "revoke", "web", "pypi.org"), 0, "pypi.org is still allowed (project, set pypi)")
	if again := n.CLI("project", "revoke", "web", "pypi.org"); again.Code != 0 || again.Stderr != "" {
		t.Errorf("the second revoke: %v", again)
	}
}
