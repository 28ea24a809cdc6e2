// Package e2e tests the built binary from outside, with real traffic in the sealed lab.
package e2e

import (
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m.Run, "./cmd/...") }

// eachUser runs a test as a plain user and as root, in parallel with all others.
func eachUser(t *testing.T, test func(t *testing.T, u lab.User)) {
	t.Parallel()
	for _, u := range []lab.User{lab.Plain, lab.Root} {
		t.Run(u.Name, func(t *testing.T) {
			t.Parallel()
			test(t, u)
		})
	}
}
