package event

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, o Options) *Log {
	t.Helper()
	l, err := Open(o)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// numbered returns an event that carries n as its bytes sent. Every third is a refusal.
func numbered(sandbox string, n int) Event {
	return Event{
		Project: "p" + sandbox[:1], Sandbox: sandbox, Stage: Connect, Host: "example.com", Port: 443, Protocol: "tcp",
		Allowed: n%3 != 0, Reason: "allowed", Rule: "example.com", Sent: int64(n),
	}
}

func numbers(events []Event) (ns []int) {
	for _, e := range events {
		ns = append(ns, int(e.Sent))
	}
	return ns
}

// all pages through what a filter selects.
func all(t testing.TB, l *Log, f Filter) (ns []int) {
	t.Helper()
	for page := (Page{More: true}); page.More; {
		var err error
		page, err = l.Page(f, page.Cursor, 97)
		must(t, err)
		ns = append(ns, numbers(page.Events)...)
	}
	return ns
}

func inMemoryAndOnDisk(t *testing.T, maxBytes int, test func(*testing.T, *Log)) {
	for name, dir := range map[string]string{"memory": "", "disk": t.TempDir()} {
		t.Run(name, func(t *testing.T) { test(t, open(t, Options{Dir: dir, MaxBytes: maxBytes})) })
	}
}

func TestEveryFieldComesBack(t *testing.T) {
	want := Event{
		Time: time.Now().UTC().Round(0), Node: "n", Project: "p", Sandbox: "s", Stage: Request, Host: "h", Address: netip.MustParseAddr("198.51.100.7"),
		Port: 65535, Protocol: "tcp", Allowed: true, Reason: "r", Rule: "u", Method: "GET", Path: "/\xff", Status: 200, Sent: 1 << 40, Received: 2, Error: "e", Search: true,
	}
	l := open(t, Options{})
	l.Record(want)
	l.Record(Event{Sandbox: "s", Path: strings.Repeat("é", 1<<20)})
	page, err := l.Page(Filter{}, 0, 2)
	if err != nil || page.Events[0] != want || len(page.Events[1].Path) > maxDetail || page.More {
		t.Errorf("%+v, %v", page, err)
	}
}

func TestQueriesAgreeWithAPlainScan(t *testing.T) {
	inMemoryAndOnDisk(t, 1<<20, func(t *testing.T, l *Log) {
		start := time.Now().Add(-time.Hour)
		var events []Event
		for n := range 3000 {
			e := numbered([]string{"a1", "a2", "b1", "a1", "b1"}[n%5], n)
			e.Time = start.Add(time.Duration(n) * time.Second)
			events = append(events, e)
			l.Record(e)
		}
		l.Flush()
		for _, f := range []Filter{
			{}, {Sandbox: "a2"}, {Project: "pa"}, {Project: "pa", Sandbox: "b1"}, {Refused: true, Sandbox: "b1"},
			{Since: events[700].Time, Until: events[2100].Time}, {Until: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)},
		} {
			want := numbers(slices.DeleteFunc(slices.Clone(events), func(e Event) bool {
				return f.Sandbox != "" && e.Sandbox != f.Sandbox || f.Project != "" && e.Project != f.Project || f.Refused && e.Allowed ||
					e.Time.Before(f.Since) || !f.Until.IsZero() && !e.Time.Before(f.Until)
			}))
			if got := all(t, l, f); !slices.Equal(got, want) {
				t.Errorf("%+v: %d events, want %d", f, len(got), len(want))
			}
			if last, err := l.Last(f, 500); err != nil || !slices.Equal(numbers(last.Events), want[max(len(want)-500, 0):]) {
				t.Errorf("%+v: the last 500 differ: %v", f, err)
			}
		}
	})
}

func TestANoisySandboxPushesOutOnlyItsOwn(t *testing.T) {
	const limit = 256 << 10
	inMemoryAndOnDisk(t, limit, func(t *testing.T, l *Log) {
		for n := range 30_000 {
			if l.Record(numbered("noisy", n)); n%100 == 0 {
				l.Record(numbered("quiet", n))
			}
			if n%1000 == 999 {
				l.Flush()
			}
		}
		noisy := all(t, l, Filter{Sandbox: "noisy"})
		if quiet := all(t, l, Filter{Sandbox: "quiet"}); len(quiet) != 300 {
			t.Errorf("%d of 300 quiet events are left", len(quiet))
		}
		if len(noisy) < 1000 || noisy[0] != 30_000-len(noisy) || !slices.IsSorted(noisy) {
			t.Errorf("%d noisy events from %d are left, want the newest", len(noisy), noisy[0])
		}
		l.mu.RLock()
		defer l.mu.RUnlock()
		if size := l.sizeOf(func(*segment) bool { return true }); size > limit || len(l.segments) > 70 {
			t.Errorf("%d bytes in %d segments", size, len(l.segments))
		}
	})
}

func TestAFullQueueDropsTheNoisyAndCounts(t *testing.T) {
	l := open(t, Options{MaxBytes: 64 << 20})
	l.drainMu.Lock()
	for n := range queueSize {
		l.Record(numbered("noisy", n))
	}
	l.Record(numbered("quiet", 1))
	l.drainMu.Unlock()
	if quiet, kept := l.Overview("quiet"), l.Overview("noisy"); quiet.Allowed != 1 || l.Dropped() == 0 || kept.Allowed+kept.Refused+int(l.Dropped()) != queueSize {
		t.Errorf("quiet %+v, noisy %+v, %d dropped", quiet, kept, l.Dropped())
	}
}

func TestFollowResumesWithNoGap(t *testing.T) {
	inMemoryAndOnDisk(t, 4<<20, func(t *testing.T, l *Log) {
		const total = 10_000
		go func() {
			for n := range total {
				l.Record(numbered("a", n))
				l.Record(numbered("b", n))
			}
		}()
		var got []int
		var at Cursor
		for len(got) < total {
			err := l.Follow(t.Context(), Filter{Sandbox: "a"}, at, func(events []Event, cursor Cursor) error {
				got, at = append(got, numbers(events)...), cursor
				return io.EOF
			})
			if !errors.Is(err, io.EOF) {
				t.Fatal(err)
			}
		}
		for i, n := range got {
			if n != i {
				t.Fatalf("event %d came in place %d", n, i)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		if err := l.Follow(ctx, Filter{Sandbox: "a"}, at, nil); !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
}

func TestCopyWritesAllOrCountsWhatItMissed(t *testing.T) {
	l := open(t, Options{})
	l.Record(numbered("before", 0))
	var out bytes.Buffer
	r, broken := io.Pipe()
	stop, stopBroken := l.Copy(&out, AppendJSON), l.Copy(broken, AppendText)
	l.Begin("a")
	for n := range 5000 {
		l.Record(numbered("a", n))
	}
	if missed, err := stop(); missed != 0 || err != nil || strings.Count(out.String(), "\n") != 5000 {
		t.Errorf("%d lines, %d missed, %v", strings.Count(out.String(), "\n"), missed, err)
	}
	_ = r.Close()
	if missed, err := stopBroken(); missed != 5000 || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("%d missed, %v", missed, err)
	}
}

// A smallFile takes only so many bytes more.
type smallFile struct {
	bytes.Buffer
	room atomic.Int64
}

func (f *smallFile) Write(p []byte) (int, error) {
	n, _ := f.Buffer.Write(p[:min(len(p), int(f.room.Load()))])
	if f.room.Add(int64(-n)); n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}

func TestCopyGoesOnAfterAFullDiskWithWholeLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, file := open(t, Options{}), new(smallFile)
		stop := l.Copy(file, func(buf []byte, e Event) []byte { return fmt.Appendln(buf, "event", e.Sent) })
		for n, room := range []int64{3, 0, 0, 100, 0, 100} {
			file.room.Store(room)
			l.Record(numbered("a", n))
			time.Sleep(time.Second)
		}
		if missed, err := stop(); file.String() != "event 0\nevent 3\nevent 5\n" || missed != 3 || !errors.Is(err, io.ErrShortWrite) {
			t.Errorf("%q, %d missed, %v", file.String(), missed, err)
		}
	})
}

func TestEventsAndSummariesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, Options{Dir: t.TempDir(), MaxAge: 3 * time.Hour})
		l.Record(numbered("gone", 1))
		l.Record(numbered("live", 2))
		l.End("gone")
		time.Sleep(2 * time.Hour)
		if l.Record(numbered("live", 4)); l.Overview("gone").Allowed != 1 {
			t.Error("the summary went with the sandbox")
		}
		time.Sleep(150 * time.Minute)
		if got := all(t, l, Filter{}); !slices.Equal(got, []int{4}) || l.Overview("gone").Allowed != 0 || l.Overview("live").Allowed != 2 {
			t.Errorf("left: %v", got)
		}
		if time.Sleep(2 * time.Hour); len(segmentFiles(t, l)) != 0 {
			t.Error("expired events are still on disk")
		}
	})
}

func BenchmarkRecord(b *testing.B) {
	l := open(b, Options{Dir: b.TempDir()})
	e := numbered("job", 1)
	e.Time = time.Now()
	for n := 0; b.Loop(); n++ {
		if l.Record(e); n%1000 == 0 {
			l.Flush()
		}
	}
}

// BenchmarkMillion queries a million events of 2,000 sandboxes.
func BenchmarkMillion(b *testing.B) {
	o := Options{Dir: b.TempDir()}
	l := open(b, o)
	for n := range 1_000_000 {
		if l.Record(numbered(fmt.Sprint("s", n%2000), n)); n%10_000 == 0 {
			l.Flush()
		}
	}
	must(b, l.Close())
	for name, query := range map[string]func() (Page, error){
		"page":         func() (Page, error) { return l.Page(Filter{}, l.Head()-500_000, 1000) },
		"sandbox":      func() (Page, error) { return l.Page(Filter{Sandbox: "s7"}, 0, 1000) },
		"sandbox-last": func() (Page, error) { return l.Last(Filter{Sandbox: "s7"}, 50) },
		"nothing":      func() (Page, error) { return l.Page(Filter{Sandbox: "none"}, 0, 1000) },
		"open":         func() (Page, error) { return Page{}, open(b, o).Close() },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := query()
				must(b, err)
			}
		})
	}
}

func TestAFollowerGetsTheLastEventsOfAClosedLog(t *testing.T) {
	l := open(t, Options{})
	l.Record(numbered("a", 1))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var got []int
	err := l.Follow(ctx, Filter{}, 0, func(events []Event, _ Cursor) error {
		if got = append(got, numbers(events)...); len(got) == 1 { // a run ends while its follower is busy
			l.Record(numbered("a", 2))
			must(t, l.Close())
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || !slices.Equal(got, []int{1, 2}) {
		t.Errorf("got %v, %v", got, err)
	}
}
