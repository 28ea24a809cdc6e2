// Package skip is the one way in which a test may skip. It stands apart from the lab, for the tests
// of packages that the lab imports.
package skip

import "os"

// strictVar turns skips into failures. `make test` sets it.
const strictVar = "LAB_STRICT"

// T is the part of testing.TB that a skip uses.
type T interface {
	Name() string
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Lacks skips the test for want of something, or under `make test` fails it.
func Lacks(t T, what string) {
	t.Helper()
	if os.Getenv(strictVar) != "" {
		t.Fatalf("needs %s", what)
	}
	note(t.Name() + " needs " + what)
	t.Skipf("needs %s", what)
}

// note names a skipped test on the terminal, since `go test` hides a passing package's output.
func note(text string) {
	out, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0)
	if err != nil {
		out = os.Stderr
	} else {
		defer out.Close()
	}
	_, _ = out.WriteString("skipped: " + text + "\n")
}
