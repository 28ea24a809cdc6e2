package e2e

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
)

// Each client gets a static site that its publish script builds in site/, and is told nothing about
// certificates or proxies. Its fetch script must print "fetched".
var unconfiguredClients = []struct {
	tool, publish, fetch string
}{
	{tool: "curl", fetch: `curl -fsS "$URL"`},
	{tool: "node", fetch: `node -e 'fetch(process.env.URL).then(r => r.text()).then(console.log)'`},
	{
		tool: "pip3",
		publish: `mkdir -p site/simple/pad pad-1.dist-info; echo 'print("fetched")' >pad.py
			printf 'Metadata-Version: 2.1\nName: pad\nVersion: 1\n' >pad-1.dist-info/METADATA
			printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >pad-1.dist-info/WHEEL; : >pad-1.dist-info/RECORD
			python3 -m zipfile -c site/simple/pad/pad-1-py3-none-any.whl pad.py pad-1.dist-info`,
		fetch: `pip3 install -q --disable-pip-version-check --index-url "$URL/simple" --target lib pad; cat lib/pad.py`,
	},
	{
		tool: "cargo",
		publish: `mkdir -p site/3/p pad-1.0.0/src; echo '// fetched' >pad-1.0.0/src/lib.rs
			printf '[package]\nname = "pad"\nversion = "1.0.0"\n' >pad-1.0.0/Cargo.toml; tar czf site/pad.crate pad-1.0.0
			echo '{"dl":"'$URL'/{crate}.crate"}' >site/config.json
			echo '{"name":"pad","vers":"1.0.0","deps":[],"features":{},"cksum":"'$(sha256sum <site/pad.crate | cut -c-64)'"}' >site/3/p/pad`,
		fetch: `mkdir src; : >src/lib.rs
			printf '[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\npad = { version = "1", registry = "lab" }\n' >Cargo.toml
			export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_SPARSE_REGISTRY=true # for Debian 12's cargo
			CARGO_REGISTRIES_LAB_INDEX="sparse+$URL/" cargo fetch; cat ~/.cargo/registry/src/*/pad-1.0.0/src/lib.rs`,
	},
	{
		tool: "gem",
		publish: `mkdir -p site/gems; echo '# fetched' >pad.rb
			echo 'Gem::Specification.new("pad", "1") { |s| s.summary = s.author = "test"; s.files = ["pad.rb"] }' >pad.gemspec
			gem build -o site/gems/pad-1.gem pad.gemspec; gem generate_index -d site; rm site/index.html`,
		fetch: `gem install -N --clear-sources --source "$URL" --install-dir gems pad; cat gems/gems/pad-1/pad.rb`,
	},
	{
		tool: "go",
		publish: `v=site/example.com/pad/@v; m=example.com/pad@v1.0.0; mkdir -p $v $m; echo 'package fetched' >$m/pad.go
			echo 'module example.com/pad' >$v/v1.0.0.mod; echo '{"Version":"v1.0.0"}' >$v/v1.0.0.info
			python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1], "w").write(sys.argv[2])' $v/v1.0.0.zip $m/pad.go`,
		fetch: `GOPROXY="$URL" GOSUMDB=off go mod download -modcacherw example.com/pad@v1.0.0; cat ~/go/pkg/mod/example.com/pad@v1.0.0/pad.go`,
	},
	{
		tool: "java",
		fetch: `echo 'class Fetch { public static void main(String[] a) throws Exception {
			new java.net.URL(a[0]).openStream().transferTo(System.out); } }' >Fetch.java; java Fetch.java "$URL"`,
	},
	{
		tool: "chromium",
		fetch: `[ "$(id -u)" != 0 ] || root=--no-sandbox
			chromium --headless $root --disable-gpu --no-first-run --disable-background-networking --disable-component-update --dump-dom "$URL"`,
	},
}

func TestClientsTrustAnInspectedHostUnconfigured(t *testing.T) {
	t.Parallel()
	for _, c := range unconfiguredClients {
		t.Run(c.tool, func(t *testing.T) {
			t.Parallel()
			lab.Need(t, c.tool)
			h, published := lab.NewHost(t), lab.TempDir(t)
			h.HTTPS(443, http.FileServer(http.Dir(published+"/site")))
			// cargo is often installed where only its owner can run it.
			u := cmp.Or(map[string]*lab.User{"cargo": &lab.Root}[c.tool], &lab.Plain).Fresh(t).With("URL=https://" + h.Name)
			u.Run(t, shellIn(published, "mkdir site; echo fetched >site/index.html\n"+c.publish)...).OK(t)
			s := u.Sandbox(t, "--allow", h.Name, "--read-only", h.Name)
			if got := s.Run(shellIn(lab.TempDir(t), c.fetch)...); got.Code != 0 || !strings.Contains(got.Stdout, "fetched") {
				t.Fatal(got)
			}
			s.Close()
			if !slices.ContainsFunc(requestEvents(s), func(e event.Event) bool { return e.Status == http.StatusOK }) {
				t.Errorf("no request was inspected: %+v", s.Events())
			}
		})
	}
}

func TestUsersOwnRootsStayTrusted(t *testing.T) {
	t.Parallel()
	public, inspected, private := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil), lab.NewHost(t)
	company := lab.NewAuthority(t)
	serveUnder(company, private)
	u := lab.Plain.Fresh(t).With("NODE_EXTRA_CA_CERTS=" + company.File)
	s := u.Sandbox(t, append(inspectAll(t, inspected.Name), "--allow", public.Name+","+private.Name)...)
	for _, h := range []*lab.Host{public, inspected, private} {
		if got := s.Run("curl", "-sS", "https://"+h.Name).OK(t); got != h.Greeting() {
			t.Errorf("got %q", got)
		}
	}
	if got := u.Sandbox(t, inspectAll(t, private.Name)...).Run("curl", "-sS", "https://"+private.Name).OK(t); got != private.Greeting() {
		t.Errorf("once inspected, the company's host gave %q", got)
	}
}
