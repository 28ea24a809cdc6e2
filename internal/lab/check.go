package lab

import (
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/postern-sh/postern/internal/lab/skip"
)

// Patience bounds every wait in the lab. It is long, so that tests pass on a loaded machine.
const Patience = 90 * time.Second

func deadline() time.Time { return time.Now().Add(Patience) }

var serial atomic.Int64

// Unique returns prefix with a number that no other call in this lab gets.
func Unique(prefix string) string { return prefix + strconv.FormatInt(serial.Add(1), 10) }

// Must ends the test if err is not nil.
func Must(t T, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("%v", err)
	}
}

// Eventually waits until ok is true, and ends the test if it never is.
func Eventually(t T, what string, ok func() bool) {
	t.Helper()
	end := deadline()
	for pause := time.Millisecond; !ok(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Need skips the test unless each tool, a program's name or a file's absolute path, is installed.
// Under `make test` it fails instead. It also works outside a lab.
func Need(t T, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := os.Stat(tool); err == nil && tool[0] == '/' {
			continue
		}
		if _, err := exec.LookPath(tool); err != nil {
			Lacks(t, tool+", which `make tools` installs")
		}
	}
}

// RealRoot reports whether the lab's root is the machine's. Otherwise it is the root of a user
// namespace with one id, which is not enough for Docker, sshd or chown.
func RealRoot() bool { return os.Getenv(rootVar) != "" }

// NeedRoot is Need for the machine's own root.
func NeedRoot(t T) {
	t.Helper()
	if !RealRoot() {
		Lacks(t, "root")
	}
}

// Lacks skips the test for want of something, or under `make test` fails it.
func Lacks(t T, what string) { t.Helper(); skip.Lacks(t, what) }
