package e2e

import (
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

func TestDoctorNeedsNoNetwork(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		u = u.Fresh(t).In(lab.NewNamespace(t)).With("NO_PROXY=*", "POSTERN_NODE=/no/such/node")
		report := u.Run(t, "postern", "doctor").OK(t)
		for _, line := range []string{"ok      a sandbox starts", "ok      an allowed host", "ok      a secret", "ok      nothing that was refused", "ABI "} {
			if !strings.Contains(report, line) {
				t.Errorf("no %q in:\n%s", line, report)
			}
		}
	})
}

func TestDoctorNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	lab.Need(t, "strace")
	for fault, want := range map[string]struct {
		status int
		text   string
	}{
		"seccomp:retval=0":                     {1, `"status":"failed","detail":"vsock is not filtered`},
		"close_range:error=ENOSYS":             {1, `"remedy":"Postern needs Linux 5.12`},
		"landlock_create_ruleset:error=ENOSYS": {0, `"status":"note","detail":"ABI 0`},
	} {
		result := lab.Plain.In(lab.NewNamespace(t)).Run(t, failing(fault, "postern", "doctor", "--json")...)
		if result.Code != want.status || !strings.Contains(result.Stdout, want.text) {
			t.Errorf("%s: %v", fault, result)
		}
	}
}
