package e2e

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/postern-sh/postern/internal/lab"
)

// secretValue has characters that a query must escape.
const secretValue = "sk-test-Zq8/vN3+xW7&kP2mR9tY4bL6hD1fG5jC0"

func basicCredentials(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestPlaceholderIsReplacedOnlyForItsHost(t *testing.T) {
	t.Parallel()
	h, other := lab.NewHost(t).Web(nil), lab.NewHost(t).Web(nil)
	s := withSecretFor(t, h.Name+"/v1", append(inspectAll(t, other.Name), "--allow", h.Name)...)
	key := s.Getenv("API_KEY")
	if key == "" || key == secretValue {
		t.Fatalf("the sandbox has %q", key)
	}
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		for _, c := range []struct {
			host *lab.Host
			path string
			want bool
		}{{h, "/v1", true}, {h, "/v1/a", true}, {h, "/v10", false}, {h, "/", false}, {other, "/v1", false}} {
			want := key
			if c.want && w != plainHTTP {
				want = secretValue
			}
			sendHTTP(t, w.client(t, s), "POST", w.url(c.host.Name, c.path+"?k="+key), key, "X-Key", "Key "+key, "Authorization", basicCredentials("me", key))
			got := lastRequest(t, c.host)
			if got.URI != c.path+"?k="+url.QueryEscape(want) || got.Header.Get("X-Key") != "Key "+want ||
				got.Header.Get("Authorization") != basicCredentials("me", want) || string(got.Body) != key {
				t.Errorf("%s%s got %+v", c.host.Name, c.path, got)
			}
		}
	})
}

func TestSecretInHeaderMode(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(nil)
	file := lab.File(t, "policy.yaml", fmt.Sprintf("allow: [%s]\nsecrets: [{env: API_KEY, hosts: [%[1]s], header: 'Authorization: Bearer {}'}]", h.Name))
	s := lab.Plain.With("API_KEY="+secretValue+"\n").Sandbox(t, "--policy", file)
	eachWay(t, httpWays, func(t *testing.T, w httpWay) {
		want := "Bearer " + secretValue
		if w == plainHTTP {
			want = "mine"
		}
		sendHTTP(t, w.client(t, s), "GET", w.url(h.Name, "/"), "", "Authorization", "mine")
		if got := lastRequest(t, h).Header["Authorization"]; len(got) != 1 || got[0] != want {
			t.Errorf("the origin got %q", got)
		}
	})
}

func TestRedirectDoesNotCarryTheSecret(t *testing.T) {
	t.Parallel()
	other := lab.NewHost(t).Web(nil)
	h := lab.NewHost(t).Web(http.RedirectHandler("https://"+other.Name+"/", http.StatusFound))
	s := withSecretFor(t, h.Name, inspectAll(t, other.Name)...)
	key := s.Getenv("API_KEY")
	if resp, _ := sendHTTP(t, s.Client(t), "GET", "https://"+h.Name, "", "X-Key", key); resp.StatusCode != http.StatusFound {
		t.Errorf("got %d", resp.StatusCode)
	}
	other.Untouched(t)
	s.Run("curl", "-fsSL", "-H", "X-Key: "+key, "https://"+h.Name).OK(t)
	if first, second := lastRequest(t, h).Header.Get("X-Key"), lastRequest(t, other).Header.Get("X-Key"); first != secretValue || second != key {
		t.Errorf("the secret's host got %q, and the other %q", first, second)
	}
}

// echoKey gives back the request's key in the place and form that the path names.
func echoKey(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("X-Key")
	switch r.URL.Path {
	case "/body":
		fmt.Fprint(w, "bad key ", key)
	case "/late":
		fmt.Fprint(w, strings.Repeat(".", 1<<20), key)
	case "/chunks":
		for _, b := range []byte(key) {
			_, _ = w.Write([]byte{b})
			w.(http.Flusher).Flush()
		}
	case "/header":
		w.Header().Set("Echo", key)
	case "/interim":
		w.Header().Set("Echo", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Echo")
	case "/trailer":
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"Echo", key)
	case "/query":
		w.Header().Set("Location", "/?"+r.URL.RawQuery)
	case "/basic":
		fmt.Fprint(w, r.Header.Get("Authorization"))
	case "/gzip", "/br":
		w.Header().Set("Content-Encoding", r.URL.Path[1:])
		fmt.Fprint(w, gzipped(strings.Repeat(key, 9)))
	case "/malformed":
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, key, "\r\n\r\n")
			conn.Close()
		} else {
			panic(http.ErrAbortHandler)
		}
	}
}

var echoPaths = []string{"/body", "/late", "/chunks", "/header", "/interim", "/trailer", "/query", "/basic", "/gzip", "/br", "/malformed"}

func TestResponseThatHoldsTheSecretIsCutOff(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).Web(http.HandlerFunc(echoKey))
	s := withSecretFor(t, h.Name)
	eachWay(t, tlsWays, func(t *testing.T, w httpWay) {
		fetch := func(path, key string) (seen string, ok bool) {
			req, _ := http.NewRequest(http.MethodGet, w.url(h.Name, path+"?k="+key), nil)
			req.Header.Set("X-Key", key)
			req.SetBasicAuth("me", key)
			resp, err := w.client(t, s).Do(req)
			if err != nil {
				return err.Error(), false
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			return fmt.Sprint(resp.Header, resp.Trailer, string(body)), err == nil && resp.StatusCode == http.StatusOK
		}
		for _, path := range echoPaths {
			if seen, ok := fetch(path, s.Getenv("API_KEY")); ok || strings.Contains(seen, secretValue[:4]) {
				t.Errorf("%s got %.500s", path, seen)
			}
			if seen, ok := fetch(path, "harmless"); !ok && path != "/br" && path != "/malformed" {
				t.Errorf("%s with no secret got %.500s", path, seen)
			}
		}
	})
	if got := lastRequest(t, h).Header.Get("Accept-Encoding"); got != "identity" {
		t.Errorf("the origin was offered %q", got)
	}
}

// The origin sends the rest of the value only once the client has read what came with its start.
func TestASplitValueShowsNoneOfItsBytes(t *testing.T) {
	t.Parallel()
	const before = "bad key "
	read := make(chan bool)
	h := lab.NewHost(t).Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		at, _ := strconv.Atoi(r.URL.RawQuery)
		fmt.Fprint(w, before, r.Header.Get("X-Key")[:at])
		w.(http.Flusher).Flush()
		<-read
		fmt.Fprint(w, r.Header.Get("X-Key")[at:])
	}))
	s := withSecretFor(t, h.Name)
	key := s.Getenv("API_KEY")
	eachWay(t, tlsWays, func(t *testing.T, w httpWay) {
		client := w.client(t, s)
		for at := range secretValue {
			req, _ := http.NewRequest(http.MethodGet, w.url(h.Name, "/?"+strconv.Itoa(at)), nil)
			req.Header.Set("X-Key", key)
			resp, err := client.Do(req)
			lab.Must(t, err)
			_, err = io.ReadFull(resp.Body, make([]byte, len(before)))
			read <- true
			lab.Must(t, err)
			if rest, err := io.ReadAll(resp.Body); len(rest) > 0 || err == nil {
				t.Errorf("split at %d, got %q and %v", at, rest, err)
			}
			resp.Body.Close()
		}
	})
}

// searchSandbox prints the environment, what /proc shows of every process, and every file in the
// places where Postern keeps or puts any.
const searchSandbox = `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/[0-9]*/mountinfo
for pid in /proc/[0-9]*; do
	for dir in "$HOME" "$XDG_RUNTIME_DIR" "${SSL_CERT_FILE%/*}" /run; do
		find "$pid/root$dir/" -type f -size -2048k -exec cat {} +
	done
	find -L "$pid/fd" -maxdepth 1 -type f -exec cat {} +
done
grep ' rw' /proc/1/maps | while IFS=' -' read -r from to _; do
	[ $((0x$to - 0x$from)) -gt 16777216 ] || dd if=/proc/1/mem bs=4096 skip=$((0x$from / 4096)) count=$(((0x$to - 0x$from) / 4096))
done`

func TestSecretAndCAKeyAreNowhereInTheSandbox(t *testing.T) {
	eachUser(t, func(t *testing.T, u lab.User) {
		u = u.Fresh(t).With("API_KEY=" + secretValue)
		h := lab.NewHost(t).Web(http.HandlerFunc(echoKey))
		events := filepath.Join(lab.TempDir(t), "events")
		script := `for path; do curl -sv -H "X-Key: $API_KEY" -u "me:$API_KEY" --http1.1 "https://` + h.Name + `$path?k=$API_KEY"; done
			echo planted-in-a-file | tr a-z A-Z >"$HOME/planted"; ` + searchSandbox
		ran := u.Run(t, append([]string{"postern", "run", "-v", "--events", events, "--secret", "API_KEY=" + h.Name, "--", "sh", "-c", script, "sh"}, echoPaths...)...)
		log, err := os.ReadFile(events)
		lab.Must(t, err)
		if lastRequest(t, h).Header.Get("X-Key") != secretValue || !strings.Contains(ran.Stdout, "PLANTED-IN-A-FILE") ||
			!strings.Contains(ran.Stdout, "BEGIN CERTIFICATE") || !strings.Contains(string(log), "value of the secret API_KEY") {
			t.Fatalf("the secret was not used, or the search did not work:\n%s\n%.2000s", log, ran.Stderr)
		}
		needles := append(privateKeysUnder(t, u.Home), secretValue, url.QueryEscape(secretValue), basicCredentials("me", secretValue))
		for place, text := range map[string]string{"the sandbox": ran.Stdout, "the messages": ran.Stderr, "the events": string(log)} {
			for _, needle := range needles {
				if strings.Contains(text, needle) {
					t.Errorf("%q is in %s", needle, place)
				}
			}
		}
	})
}

// privateKeysUnder returns the keys that are stored below dir, as bytes and as a line of PEM.
func privateKeysUnder(t *testing.T, dir string) (keys []string) {
	lab.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if strings.Contains(block.Type, "PRIVATE KEY") {
				keys = append(keys, string(block.Bytes), base64.StdEncoding.EncodeToString(block.Bytes)[64:128])
			}
		}
		return err
	}))
	if len(keys) == 0 {
		t.Fatal("found no CA key to search for")
	}
	return keys
}
