package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

const javaFetch = `public class Fetch {
	public static void main(String[] args) throws Exception {
		java.net.URI.create("https://" + args[0]).toURL().openStream().transferTo(System.out);
	}
}`

func TestRealProgramsNeedNoConfiguration(t *testing.T) {
	t.Parallel()
	// Each takes a host name as its last argument.
	programs := [][]string{
		{"curl", "-fsS", "--proto-default", "https"},
		{"python3", "-c", "import sys, urllib.request as r; print(r.urlopen('https://' + sys.argv[1]).read().decode(), end='')"},
		{"node", "-e", "fetch('https://' + process.argv[1]).then(r => r.text()).then(s => process.stdout.write(s))"},
		{"java", "-XX:TieredStopAtLevel=1", lab.File(t, "Fetch.java", javaFetch)},
		{"busybox", "wget", "-qO-"},
	}
	for _, argv := range programs {
		t.Run(argv[0], func(t *testing.T) {
			lab.Need(t, argv[0])
			eachUser(t, func(t *testing.T, u lab.User) {
				allowed, refused := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
				s := u.Sandbox(t, "--allow", allowed.Name)
				if got := s.Run(append(slices.Clip(argv), allowed.Name)...); got.Stdout != allowed.Greeting() {
					t.Errorf("%v", got)
				}
				if got := s.Run(append(slices.Clip(argv), refused.Name)...); got.Code == 0 {
					t.Errorf("%v", got)
				}
				refused.Untouched(t)
				if summary := s.Close().Stderr; !strings.Contains(summary, "allow with: --allow "+refused.Name) {
					t.Errorf("the summary gives no remedy:\n%s", summary)
				}
			})
		})
	}
}

func TestDigSeesAnswersAndTheReasonForARefusal(t *testing.T) {
	lab.Need(t, "dig")
	eachUser(t, func(t *testing.T, u lab.User) {
		allowed, refused := lab.NewHost(t), lab.NewHost(t)
		s := u.Sandbox(t, "--allow", allowed.Name)
		for _, transport := range []string{"+notcp", "+tcp", "+noedns"} {
			if got := s.Run("dig", "+short", "+timeout=60", transport, allowed.Name).OK(t); got != allowed.Addr.String()+"\n" {
				t.Errorf("%s: got %q", transport, got)
			}
		}
		if got := s.Run("dig", "+timeout=60", refused.Name).OK(t); !strings.Contains(got, "NXDOMAIN") || !strings.Contains(got, "EDE:") {
			t.Errorf("got %s", got)
		}
	})
}

// sshGitServer serves one repository over HTTPS and through a real sshd. It returns the
// repository's path and a private key that sshd takes for root.
func sshGitServer(t *testing.T, h *lab.Host) (repo string, key []byte) {
	dir := lab.TempDir(t)
	lab.Root.Run(t, "sh", "-ec", `cd "$0"; mkdir -p /run/sshd
		ssh-keygen -qt ed25519 -N '' -f key
		git init -q app; cd app; echo hello >README; git add .
		git -c user.name=lab -c user.email=lab@lab.test commit -qm Start; git update-server-info`, dir).OK(t)
	h.HTTPS(443, http.FileServer(http.Dir(dir)))
	config := fmt.Sprintf("ListenAddress %s\nHostKey %s/key\nAuthorizedKeysFile %[2]s/key.pub\nStrictModes no\nPidFile none\n", h.Addr, dir)
	lab.Root.In(lab.Internet).Start(t, "/usr/sbin/sshd", "-Def", lab.File(t, "sshd_config", config)).WaitFor("listening")
	key, err := os.ReadFile(filepath.Join(dir, "key"))
	lab.Must(t, err)
	return filepath.Join(dir, "app"), key
}

func TestGitClonesOverHTTPSAndSSH(t *testing.T) {
	lab.Need(t, "git", "ssh", "/usr/sbin/sshd")
	lab.NeedRoot(t)
	eachUser(t, func(t *testing.T, u lab.User) {
		h := lab.NewHost(t)
		repo, key := sshGitServer(t, h)
		keyFile := lab.File(t, "id", string(key))
		lab.Must(t, os.Chmod(keyFile, 0o600))
		lab.Must(t, u.Own(keyFile))
		u = u.With("GIT_SSH_COMMAND=ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i " + keyFile)
		clone := func(rule, url string) lab.Result {
			return u.Run(t, "postern", "run", "--allow", rule, "--", "sh", "-c", `git clone -q "$0" "$1" && cat "$1/README"`, url, lab.TempDir(t)+"/app")
		}
		overSSH := "root@" + h.Name + ":" + repo
		if got := clone(h.Name, overSSH); got.Code == 0 || !strings.Contains(got.Stderr, "--allow "+h.NamePort(22)) {
			t.Errorf("without port 22: %v", got)
		}
		for _, url := range []string{overSSH, "https://" + h.Name + "/app/.git"} {
			if got := clone(h.Name+":22,443", url); got.Stdout != "hello\n" {
				t.Errorf("%v", got)
			}
		}
	})
}
