package e2e

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

// proxyNode runs on a machine of its own, where the default proxy port is free.
func proxyNode(t *testing.T) *lab.Served {
	t.Parallel()
	return lab.Plain.In(lab.NewNode(t)).Serve(t)
}

// proxyBox is a shell whose programs use a proxy URL.
func proxyBox(t *testing.T, n *lab.Served, name, proxy string) box {
	roots := lab.File(t, "roots.pem", rootsFor(t, n.User))
	return shellBox(t, n.User.With("http_proxy="+proxy, "https_proxy="+proxy, "CURL_CA_BUNDLE="+roots, "GIT_SSL_CAINFO="+roots), name)
}

func createProxy(t *testing.T, n *lab.Served, args ...string) *url.URL {
	proxy, err := url.Parse(strings.TrimSpace(n.CLI(args...).OK(t)))
	lab.Must(t, err)
	return proxy
}

func TestProxySandbox(t *testing.T) {
	t.Parallel()
	n := lab.Plain.Serve(t, "--proxy-listen", lab.Node.Addr.String()+":0")
	for _, scheme := range []string{"http", "socks5h"} {
		proxy := createProxy(t, n, "create", scheme, "--proxy")
		proxy.Scheme = scheme
		b := proxyBox(t, n, scheme, proxy.String())
		testPolicyCases(t, shellBox(t, b.node.In(lab.Internet), scheme))
	}
}

func TestGitThroughAProxySandbox(t *testing.T) {
	n := proxyNode(t)
	lab.Need(t, "git")
	dir := lab.TempDir(t)
	h := lab.NewHost(t).Web(gitServer(t, dir, ""))
	b := proxyBox(t, n, "job", createProxy(t, n, "create", "job", "--proxy", "--allow", h.Name, "--read-only", h.Name).String())
	lab.Root.Run(t, "git", "init", "-q", "--bare", dir+"/app.git").OK(t)
	b.sh("git clone -q https://%s/app.git && git -C app -c user.name=t -c user.email=t@example.com commit -qm one --allow-empty", h.Name).OK(t)

	before := len(h.Requests())
	if r := b.sh("git -C app push origin HEAD"); r.Code == 0 || !strings.Contains(r.Stderr, "read-only") || len(h.Requests()) != before {
		t.Errorf("a push to a read-only host: %v", r)
	}
	b.change(t, "update", "--allow", h.Name)
	b.sh("git -C app push origin HEAD").OK(t)
}

func TestProxyCredentials(t *testing.T) {
	n := proxyNode(t)
	h := lab.NewHost(t).Web(nil)
	own := createProxy(t, n, "create", "job", "--proxy", "--allow", h.Name)
	fork, closed := createProxy(t, n, "fork", "job", "fork"), createProxy(t, n, "create", "closed", "--proxy")
	password := func(u *url.URL) string { p, _ := u.User.Password(); return p }
	b := shellBox(t, n.User, "job")
	via := func(scheme, credential string) string {
		return "-x " + scheme + "://" + credential + own.Host + " http://" + h.Name
	}

	for _, scheme := range []string{"http", "socks5h"} {
		for _, credential := range []string{"", "job:@", "job:" + password(fork) + "@", "nobody:" + password(own) + "@", closed.User.String() + "@"} {
			b.misses(t, via(scheme, credential))
		}
	}
	h.Untouched(t)

	n.Postern.Kill()
	records, err := os.ReadFile(n.State + "/records.db")
	lab.Must(t, err)
	n.Start()
	if strings.Contains(string(records)+n.CLI("show", "job", "--json").OK(t), password(own)) {
		t.Error("the node keeps the password")
	}
	b.reaches(t, h, via("http", own.User.String()+"@"))
	b.reaches(t, h, via("socks5h", fork.User.String()+"@"))

	n.CLI("rm", "job").OK(t)
	createProxy(t, n, "create", "job", "--proxy", "--allow", h.Name)
	b.misses(t, via("http", own.User.String()+"@"))
}
