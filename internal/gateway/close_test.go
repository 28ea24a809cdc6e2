package gateway

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

func TestCloseWaitsForAnEventThatIsBeingRecorded(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t).TCP(22, nil)
	recording := make(chan struct{})
	var recorded atomic.Bool
	r := newRig(t, "allow: ['"+h.NamePort(22)+"']", func(c *Config) {
		c.Record = func(e event.Event) {
			if e.Stage == event.Connect {
				close(recording)
				time.Sleep(100 * time.Millisecond)
				recorded.Store(true)
			}
		}
	})
	r.passes(h.NamePort(22), banner).Close()
	<-recording
	if r.Close(); !recorded.Load() {
		t.Fatal("Close returned before the event was recorded")
	}
}

func TestConnectionsThatEndDuringCloseHaveOneEventEach(t *testing.T) {
	t.Parallel()
	const rounds, each = 10, 100
	h := lab.NewHost(t).TCP(22, nil)
	for range rounds {
		var events atomic.Int32
		r := newRig(t, "allow: ['"+h.NamePort(22)+"']", func(c *Config) {
			c.Record = func(e event.Event) {
				if e.Stage == event.Connect && e.Allowed {
					events.Add(1)
				}
			}
		})
		var conns []net.Conn
		for range each {
			conns = append(conns, r.passes(h.NamePort(22), banner))
		}
		var clients sync.WaitGroup
		clients.Go(func() {
			for _, conn := range conns {
				_ = conn.(*net.TCPConn).SetLinger(0)
				conn.Close()
			}
		})
		lab.Eventually(t, "a first event", func() bool { return events.Load() > 0 })
		r.Close()
		got := events.Load()
		if clients.Wait(); got != each {
			t.Fatalf("%d events for %d connections", got, each)
		}
	}
}

func TestCloseWaitsForTheEventOfAnUnansweredQuestion(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"tcp", "udp"} {
		var events atomic.Int32
		r := newRig(t, "mode: ask", func(c *Config) {
			c.Record = func(event.Event) {
				time.Sleep(100 * time.Millisecond)
				events.Add(1)
			}
		})
		_, err := r.Connect(t, network, lab.NewHost(t).NamePort(22)).Write(banner)
		lab.Must(t, err)
		lab.Eventually(t, "a question", func() bool { return len(r.Questions()) == 1 })
		if r.Close(); events.Load() != 1 {
			t.Errorf("%s: %d events when Close returned", network, events.Load())
		}
	}
}

func TestFlushWaitsForAHeldRefusalThatIsBeingRecorded(t *testing.T) {
	t.Parallel()
	recording := make(chan struct{})
	var recorded atomic.Bool
	l := refusalLog{search: func() []policy.Name { return []policy.Name{"corp.test"} }, record: func(event.Event) {
		close(recording)
		time.Sleep(100 * time.Millisecond)
		recorded.Store(true)
	}}
	l.add(decision{conn: policy.Conn{Name: "wiki.corp.test"}}, dns.TypeA, false)
	<-recording
	if l.flush(); !recorded.Load() {
		t.Fatal("flush returned before the event was recorded")
	}
}
