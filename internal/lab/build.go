package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// raceOptions spares every exit the race detector's pause of a second.
const raceOptions = "atexit_sleep_ms=0"

// Race reports whether this program, and so the lab's Postern, has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Binary returns the path of the lab's Postern. It is also on PATH.
func Binary() string { return filepath.Join(Dir, "bin", "postern") }

// Executable returns the path of this program's copy in the lab, which every user may run.
func Executable() string { return filepath.Join(Dir, "bin", "lab-self") }

// prepare fills Dir with the programs that will run in the lab.
func prepare(build []string) error {
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("finding the checkout: %w", err)
	}
	Repo = filepath.Dir(strings.TrimSpace(string(gomod)))
	bin := filepath.Join(Dir, "bin")
	err = errors.Join(os.Chmod(Dir, 0o755), mkdirShared(bin), mkdirShared(filepath.Join(Dir, "race")),
		copyProgram("/proc/self/exe", Executable()))
	if err != nil || len(build) == 0 {
		return err
	}
	return compile(build, bin)
}

// compile builds into a directory that lasts, where the Go tool links only what has changed.
func compile(patterns []string, bin string) error {
	out, race, cgo := filepath.Join(Repo, ".tools", "lab"), "-race=false", "CGO_ENABLED=0"
	if Race() {
		out, race, cgo = out+"-race", "-race", "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", append([]string{"build", race, "-o", out + "/"}, patterns...)...)
	cmd.Dir, cmd.Env = Repo, append(os.Environ(), cgo)
	if text, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", patterns, err, text)
	}
	programs, err := os.ReadDir(out)
	for _, p := range programs {
		err = errors.Join(err, copyProgram(filepath.Join(out, p.Name()), filepath.Join(bin, p.Name())))
	}
	return err
}

func copyProgram(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}

// noteSources looks at the source files during a test. `go test` then knows that a cached result
// depends on them, though the test binary does not import them.
var noteSources = sync.OnceFunc(func() {
	for _, dir := range []string{"cmd", "internal", "policy", "client"} {
		_ = filepath.WalkDir(filepath.Join(Repo, dir), func(path string, _ fs.DirEntry, _ error) error {
			_, _ = os.Stat(path)
			return nil
		})
	}
})

// reportRaces fails the run if the race detector spoke in any program that the tests started.
func reportRaces() error {
	reports, err := filepath.Glob(filepath.Join(Dir, "race", "*"))
	for _, file := range reports {
		text, _ := os.ReadFile(file)
		err = errors.Join(err, fmt.Errorf("a program in the lab had a data race:\n%s", text))
	}
	return err
}
