package e2e

import (
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestAFollowerSaysWhenARunsStreamIsCut(t *testing.T) {
	t.Parallel()
	u := lab.Plain.Fresh(t)
	first, _ := echoHost(t)
	second, _ := echoHost(t)
	for _, killed := range []bool{false, true} {
		s := u.Sandbox(t, "--name", "job")
		follower := u.Start(t, "postern", "events", "-f", "job")
		// The first may come in a page, and only the second shows that the stream is open.
		for _, h := range []*lab.Host{first, second} {
			wantClosedTo(t, s.Namespace, h)
			follower.WaitFor("refused dns:" + h.Name)
		}
		if killed {
			s.Postern.Kill()
			wantOutput(t, follower.Wait(), 0, "its last events may be missing")
			continue
		}
		s.Close()
		if result := follower.Wait(); result.Code != 0 || result.Stderr != "" {
			t.Errorf("after a run that ended well: %v", result)
		}
	}
}
