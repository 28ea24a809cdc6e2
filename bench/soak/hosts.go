package main

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/lab"
)

// downloadSize is large enough for the relay to splice.
const downloadSize = 512 << 10

type hosts struct {
	// open is always allowed, closed never, and toggled by each sandbox's own rules.
	open, closed, toggled *lab.Host
	readOnly              *lab.Host
	// resets ends each connection with a reset. flaky's names resolve, fail or time out.
	resets, flaky *lab.Host
	writes        *atomic.Int64 // requests other than GET that reached readOnly
}

func newHosts(t lab.T) hosts {
	h := hosts{writes: new(atomic.Int64)}
	download := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			h.writes.Add(1)
		}
		_, _ = io.WriteString(w, strings.Repeat("x", downloadSize))
	})
	h.open = lab.NewHost(t).Web(download).TCP(7, nil).UDP(7, nil)
	h.closed = lab.NewHost(t).Web(nil).TCP(7, nil).UDP(7, nil)
	h.toggled = lab.NewHost(t).TCP(7, nil)
	h.readOnly = lab.NewHost(t).Web(download)
	h.resets = lab.NewHost(t).TCP(7, func(c *lab.Conn) { _, _ = c.Read(make([]byte, 1)); c.Reset() })
	h.flaky = lab.NewHost(t).Web(download)
	h.flaky.Alias("*.good." + h.flaky.Domain)
	lab.Answer(t, "*.silent."+h.flaky.Domain, func(dns.Question, *dns.Msg) bool { return false })
	lab.Answer(t, "*.failing."+h.flaky.Domain, func(_ dns.Question, reply *dns.Msg) bool {
		reply.Rcode = dns.RcodeServerFailure
		return true
	})
	return h
}

func (h hosts) checkOrigins(t lab.T) {
	h.closed.Untouched(t)
	if asked := lab.Queries(h.closed.Domain); len(asked) > 0 {
		t.Errorf("a refused name was asked upstream %d times", len(asked))
	}
	if n := h.writes.Load(); n > 0 {
		t.Errorf("%d writes reached the read-only host", n)
	}
}
