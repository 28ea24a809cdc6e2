package jail

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/lab/skip"
)

// shell runs a script in a new jail, and returns its status and all that it printed.
func shell(t *testing.T, v View, script string, args ...string) (int, string) {
	t.Helper()
	j := Start()
	defer j.Close()
	if err := j.Confine(v); errors.Is(err, unix.EPERM) {
		skip.Lacks(t, "user namespaces: "+err.Error())
	} else if err != nil {
		t.Fatal(err)
	}
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	status, err := j.Run(Command{
		Args: append([]string{"sh", "-c", script, "sh"}, args...), Env: os.Environ(),
		Stdio: [3]*os.File{os.Stdin, output, output},
	})
	if err != nil {
		t.Fatal(err)
	}
	printed, _ := os.ReadFile(output.Name())
	return status, string(printed)
}

func TestArgumentsArriveByteForByte(t *testing.T) {
	args := []string{"caf\xe9", "", "a=b\n", strings.Repeat("x", 100_000), strings.Repeat("y", 120_000), strings.Repeat("z", 120_000)}
	status, printed := shell(t, View{}, `printf '%s|' "$@"; exit 7`, args...)
	if status != 7 || printed != strings.Join(args, "|")+"|" {
		t.Errorf("status %d, printed %.60q", status, printed)
	}
}

func TestPrivateDirectoriesStayPrivate(t *testing.T) {
	for _, nested := range []bool{false, true} {
		home := t.TempDir()
		private := filepath.Join(home, "link", "postern")
		err := errors.Join(os.MkdirAll(filepath.Join(home, "share", "postern"), 0o700), os.Symlink("share", filepath.Join(home, "link")),
			os.WriteFile(filepath.Join(private, "key"), []byte("secret"), 0o600))
		if err != nil {
			t.Fatal(err)
		}
		_, printed := shell(t, View{Private: []string{private}, Nested: nested}, `cd "$1"; exec 2>/dev/null
			cat share/postern/key
			echo changed > share/postern/key
			mv share moved && echo moved
			rm link && echo unlinked
			umount share/postern && echo unmounted
			touch share/other && ln share/other linked && echo hard links work`, home)
		if printed != "hard links work\n" {
			t.Errorf("nested %v: %q", nested, printed)
		}
		if key, _ := os.ReadFile(filepath.Join(private, "key")); string(key) != "secret" {
			t.Errorf("nested %v: the key is now %q", nested, key)
		}
	}
}

func TestBindsAreReadOnlyAndCopiesAreNot(t *testing.T) {
	private := t.TempDir()
	source := filepath.Join(private, "store")
	if err := errors.Join(os.Mkdir(source, 0o700), os.WriteFile(filepath.Join(source, "file"), []byte("original\n"), 0o644)); err != nil {
		t.Fatal(err)
	}
	_, printed := shell(t, View{Private: []string{private}, Binds: []Bind{
		{Source: source, Target: "/run/bound"}, {Source: source, Target: "/run/copied", Copy: true},
	}}, `cd "$1"; exec 2>/dev/null; echo changed > bound/file; echo changed > copied/file; cat bound/file copied/file`, "/run")
	if printed != "original\nchanged\n" {
		t.Errorf("%q", printed)
	}
}
