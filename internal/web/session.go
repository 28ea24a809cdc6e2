package web

import (
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/postern-sh/postern/client"
)

// A browser sends a host's cookies to every port of it, and so to a port that a sandbox published on
// 127.0.0.1. The cookie alone therefore only reads. A change also needs the session's key, which the
// browser is told once, at sign-in, and keeps in storage that belongs to this one origin.
const keyHeader = "Postern-Key"

const (
	sessionLife   = 7 * 24 * time.Hour
	maxSessions   = 4096
	maxSignInForm = 4 << 10
)

// A digest stands in for a secret, so that no comparison's timing tells of the secret.
type digest [sha256.Size]byte

func digestOf(secret string) digest { return sha256.Sum256([]byte(secret)) }

type session struct {
	who     identity
	key     digest
	expires time.Time
}

type sessions struct {
	byCookie *lru.Cache[digest, *session]
	code     atomic.Pointer[digest] // of the sign-in link, until it is used
}

func newSessions() *sessions {
	byCookie, _ := lru.New[digest, *session](maxSessions) // the size is valid
	return &sessions{byCookie: byCookie}
}

// SignInPath returns the path of a link that signs one browser in as the node's owner, once.
func (d *Dashboard) SignInPath() string {
	code := strings.ToLower(rand.Text())
	d.sessions.code.Store(new(digestOf(code)))
	return "/signin?code=" + code
}

func (s *sessions) redeem(code string) bool {
	want := s.code.Load()
	return want != nil && *want == digestOf(code) && s.code.CompareAndSwap(want, nil)
}

// cookieName has the port in it, so that the dashboards of several runs do not sign each other out.
func cookieName(r *http.Request) string {
	_, port := splitHost(r)
	return "postern" + port
}

func setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName(r), Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode,
	})
}

func cookieOf(r *http.Request) digest {
	cookie, err := r.Cookie(cookieName(r))
	if err != nil {
		return digest{}
	}
	return digestOf(cookie.Value)
}

func (s *sessions) find(r *http.Request) (*session, error) {
	found, ok := s.byCookie.Get(cookieOf(r))
	if !ok || time.Now().After(found.expires) {
		return nil, &client.Error{Code: client.CodeUnauthenticated, Message: "you are not signed in"}
	}
	if r.Method == http.MethodPost && found.key != digestOf(r.Header.Get(keyHeader)) {
		return nil, &client.Error{Code: client.CodePermissionDenied, Message: "this browser may look but not change", Hint: "sign in again"}
	}
	return found, nil
}

// signIn shows the form, and takes a token from it or a code from a link.
func (d *Dashboard) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxSignInForm)
	who, err := d.identify(r)
	if who == nil {
		// The browser that has used a link may follow it again, as from the terminal's history.
		if _, none := d.sessions.find(r); none == nil && err != nil && r.Method == http.MethodGet {
			http.Redirect(w, r, "/", http.StatusSeeOther)
			return
		}
		status := http.StatusOK
		if err != nil {
			status = http.StatusUnauthorized
		}
		render(w, status, "signin", view{Title: "Sign in", Data: signInForm{Lone: d.lone, Problem: problemOf(err)}})
		return
	}
	cookie, key := rand.Text(), rand.Text()
	d.sessions.byCookie.Add(digestOf(cookie), &session{who: *who, key: digestOf(key), expires: time.Now().Add(sessionLife)})
	setCookie(w, r, cookie, int(sessionLife/time.Second))
	http.Redirect(w, r, "/#key="+key, http.StatusSeeOther)
}

type signInForm struct {
	Lone    bool
	Problem *result
}

// identify returns whoever r proves to be, or nil.
func (d *Dashboard) identify(r *http.Request) (*identity, error) {
	if code := r.URL.Query().Get("code"); code != "" && r.Method == http.MethodGet {
		if !d.sessions.redeem(code) {
			return nil, &client.Error{Message: "that link has been used already, or is not this node's"}
		}
		return &identity{owner: true}, nil
	}
	if r.Method != http.MethodPost {
		return nil, nil
	}
	who := identity{token: strings.TrimSpace(r.PostFormValue("token"))}
	if _, err := d.newClient(who, nil).Node(r.Context()); err != nil {
		return nil, &client.Error{Message: "that token is wrong or revoked"}
	}
	return &who, nil
}

func (d *Dashboard) signOut(w http.ResponseWriter, r *http.Request) {
	d.sessions.byCookie.Remove(cookieOf(r))
	setCookie(w, r, "", -1)
	http.Redirect(w, r, "/signin", http.StatusSeeOther)
}
