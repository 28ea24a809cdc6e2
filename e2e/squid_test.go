package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

const squidHelper = "/usr/lib/squid/basic_ncsa_auth"

// A squid is a company's proxy: it wants a password, and refuses CONNECT to port 80.
type squid struct{ address, log string }

// startSquid starts one that knows the given lines of a hosts file beside the lab's DNS.
func startSquid(t *testing.T, password, hosts string) squid {
	lab.Need(t, "squid", "openssl", squidHelper)
	s := squid{address: lab.NewHost(t).AddrPort(3128), log: filepath.Join(lab.TempDir(t), "access.log")}
	hash := lab.Plain.Run(t, "openssl", "passwd", "-apr1", password).OK(t)
	config := lab.File(t, "squid.conf", fmt.Sprintf(`http_port %s
auth_param basic program %s %s
acl known proxy_auth REQUIRED
acl plain port 80
http_access deny CONNECT plain
http_access allow known
hosts_file %s
access_log stdio:%s
cache_log /dev/null
cache deny all
pid_filename none
pinger_enable off
visible_hostname proxy.test
shutdown_lifetime 0 seconds
`, s.address, squidHelper, lab.File(t, "users", "me:"+hash), lab.File(t, "hosts", hosts), s.log))
	p := lab.Plain.In(lab.Internet).Start(t, "squid", "-N", "-n", lab.Unique("lab"), "-f", config)
	t.Cleanup(func() {
		p.Kill()
		log, _ := os.ReadFile(s.log)
		t.Logf("Squid's log:\n%s", log)
	})
	p.WaitForPort(lab.Node, s.address)
	return s
}

func (s squid) waitForLog(t *testing.T, text string) {
	t.Helper()
	lab.Eventually(t, "Squid to log "+text, func() bool {
		log, _ := os.ReadFile(s.log)
		return strings.Contains(string(log), text+" me ")
	})
}

func TestBehindSquidWithAPassword(t *testing.T) {
	t.Parallel()
	const password, escaped = "p@ss:word", "p%40ss%3Aword"
	h := lab.NewHost(t).Web(nil).TCP(22, nil)
	// Only the proxy can resolve these.
	hidden, hiddenAPI := "www."+lab.NewDomain(), "api."+lab.NewDomain()
	parent := startSquid(t, password, fmt.Sprintln(h.Addr, hidden, hiddenAPI))
	u := lab.Plain.With("HTTPS_PROXY=http://me:"+escaped+"@"+parent.address, "API_KEY="+secretValue)

	t.Run("names", func(t *testing.T) {
		s := u.Sandbox(t, "--allow", h.Name+","+hidden+":22,80,443", "--secret", "API_KEY="+hiddenAPI)
		for _, url := range []string{"http://" + h.Name, "https://" + h.Name, "http://" + hidden, "https://" + hidden, "https://" + hiddenAPI} {
			got := s.Run("curl", "-fsS", "-H", "X-Key: "+s.Getenv("API_KEY"), url).OK(t)
			if arrived := lastRequest(t, h); got != h.Greeting() || !strings.HasSuffix(url, "/"+arrived.Host) || arrived.Header["Proxy-Authorization"] != nil {
				t.Errorf("%s: got %q, and the origin %+v", url, got, arrived)
			}
		}
		if got := lastRequest(t, h).Header.Get("X-Key"); got != secretValue {
			t.Errorf("the secret's host got %q", got)
		}
		if strings.Contains(s.Run("env").OK(t), escaped) {
			t.Error("the sandbox has the proxy's password")
		}
		wantEcho(t, s, "tcp", hidden+":22")
		s.Close()
		for _, line := range []string{"GET http://" + h.Name + "/", "CONNECT " + h.NamePort(443), "GET http://" + hidden + "/",
			"CONNECT " + hidden + ":443", "CONNECT " + hiddenAPI + ":443", "CONNECT " + hidden + ":22"} {
			parent.waitForLog(t, line)
		}
	})

	t.Run("addresses", func(t *testing.T) {
		allowed, other := lab.NewHost(t).Web(nil).TCP(22, nil), lab.NewHost(t).Web(nil)
		s := u.Sandbox(t, "--allow", allowed.Addr.String(), "--deny", "denied.test")
		s.Run("curl", "-fsS", "https://"+allowed.Addr.String()).OK(t)
		s.Run("curl", "-fsS", "-H", "Host: "+other.Name, "http://"+allowed.Addr.String()).OK(t)
		other.Untouched(t)
		wantEcho(t, s, "tcp", allowed.AddrPort(22))
		s.Close()
		parent.waitForLog(t, "CONNECT "+allowed.AddrPort(443))
		parent.waitForLog(t, "CONNECT "+allowed.AddrPort(22))
	})

	t.Run("every host", func(t *testing.T) {
		u.Run(t, "postern", "run", "--allow", "*", "--", "curl", "-fsS", "http://"+h.Name+"/star").OK(t)
		if got := lastRequest(t, h); got.Host != h.Name {
			t.Errorf("the origin got %+v", got)
		}
	})

	t.Run("error pages", func(t *testing.T) {
		closed := lab.NewHost(t)
		s := u.Sandbox(t, "--allow", closed.Name, "--proxy-env")
		for _, method := range []string{http.MethodGet, http.MethodTrace} {
			got := s.Run("curl", "-sS", "-X", method, "-H", "Max-Forwards: 0", "http://"+closed.Name).OK(t)
			if !strings.Contains(got, "the parent proxy answered 503") || strings.Contains(got, base64.StdEncoding.EncodeToString([]byte("me:"+password))) {
				t.Errorf("%s got %s", method, got)
			}
		}
	})

	t.Run("wrong password", func(t *testing.T) {
		origin := lab.NewHost(t).Web(nil)
		config := lab.File(t, "config.yaml", "upstream_proxy: http://me:mistaken@"+parent.address)
		got := lab.Plain.Run(t, "postern", "run", "-v", "--config", config, "--allow", origin.Name, "--read-only", origin.Name, "--", "curl", "-sS", "https://"+origin.Name)
		if !strings.Contains(got.Stdout, "407") || strings.Contains(got.Stdout+got.Stderr, "mistaken") {
			t.Error(got)
		}
		origin.Untouched(t)
	})
}
