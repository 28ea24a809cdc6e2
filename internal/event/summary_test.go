package event

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestSummary(t *testing.T) {
	at := time.Now().UTC().Truncate(time.Minute)
	l := open(t, Options{})
	for _, e := range []Event{
		{Stage: DNS, Host: "a.test", Port: 53, Protocol: "udp", Reason: "no-rule"},
		{Stage: DNS, Host: "a.test.corp.test", Reason: "no-rule", Search: true},
		{Stage: Connect, Host: "a.test", Port: 22, Reason: "port"},
		{Stage: Request, Host: "b.test", Port: 443, Reason: "read-only", Method: "PUT", Path: "/1"},
		{Stage: Request, Host: "b.test", Port: 443, Reason: "read-only", Method: "POST", Path: "/2"},
		{Stage: Connect, Address: netip.MustParseAddr("198.51.100.7"), Port: 5, Allowed: true, Reason: "allowed", Sent: 1, Received: 2},
		{Stage: Connect, Host: "c.test", Port: 443, Allowed: true, Reason: "no-rule", Received: 9, Error: "reset"},
	} {
		e.Time, e.Sandbox, e.Project = at, "s", "p"
		l.Record(e)
	}
	want := Summary{
		Overview: Overview{Project: "p", BlockedHosts: 2, Allowed: 2, Refused: 4, Sent: 1, Received: 11, Last: at, Traffic: Traffic{at.Unix(), []int32{2}, []int32{4}}},
		Blocked: []BlockedHost{
			{Host: "b.test", Port: 443, Reason: "read-only", Count: 2, Last: at, Method: "POST", Path: "/2"},
			{Host: "a.test", Reason: "no-rule", Count: 1, Last: at},
			{Host: "a.test", Port: 22, Reason: "port", Count: 1, Last: at},
		},
		Destinations: []Destination{
			{Host: "c.test", Port: 443, Count: 1, Failed: 1, Received: 9, Last: at, Audited: true},
			{Host: "198.51.100.7", Port: 5, Count: 1, Sent: 1, Received: 2, Last: at},
		},
	}
	if diff := cmp.Diff(want, l.Summary("s")); diff != "" {
		t.Error(diff)
	}
}

func TestSummariesAreBounded(t *testing.T) {
	l := open(t, Options{})
	for n := range 5000 {
		at := time.Now().Add(time.Duration(n-n%7*90) * time.Minute)
		l.Record(Event{Time: at, Sandbox: "s", Host: fmt.Sprint(n, ".test")})
		l.Record(Event{Time: at, Sandbox: "s", Host: "busy.test"})
		l.Record(Event{Time: at, Sandbox: "s", Host: fmt.Sprint(n, ".test"), Allowed: true})
		l.End(fmt.Sprint("short", n))
	}
	s := l.Summary("s")
	if len(s.Blocked) != maxEntries || s.BlockedHosts != maxEntries || len(s.Destinations) != maxEntries || len(s.Traffic.Allowed) > 60 {
		t.Errorf("%d blocked (%d hosts), %d destinations, %d minutes", len(s.Blocked), s.BlockedHosts, len(s.Destinations), len(s.Traffic.Allowed))
	}
	if s.Blocked[0].Count != 5000 || s.Unlisted != 5000-maxEntries+1 || len(l.summaries) > maxEnded*11/10+1 {
		t.Errorf("first %+v, %d unlisted, %d summaries", s.Blocked[0], s.Unlisted, len(l.summaries))
	}
}

func TestTrafficAgreesWithAPlainCount(t *testing.T) {
	var traffic Traffic
	random, want := rand.New(rand.NewPCG(1, 2)), map[int64]int32{}
	newest, now := int64(0), int64(30_000_000)
	for range 5000 {
		now += random.Int64N(2) + random.Int64N(100)/99*random.Int64N(130)
		minute := now - random.Int64N(2)*random.Int64N(70)
		newest = max(newest, minute)
		want[minute]++
		traffic.Add(minute*60+7, 1, 0)
		got := map[int64]int32{}
		for start, counts := range traffic.Minutes {
			got[start/60] = counts[0]
		}
		for m := newest - TrafficMinutes + 1; m <= newest; m++ {
			if got[m] != want[m] || len(got) > TrafficMinutes {
				t.Fatalf("minute %d has %d, want %d: %+v", m, got[m], want[m], traffic)
			}
		}
	}
}

func TestText(t *testing.T) {
	for want, e := range map[string]Event{
		"refused dns:a.test (no-rule)":                           {Stage: DNS, Host: "a.test", Reason: "no-rule"},
		"refused 198.51.100.7:9/udp (denied: 198.51.100.0/24)":   {Address: netip.MustParseAddr("198.51.100.7"), Port: 9, Protocol: "udp", Reason: "denied", Rule: "198.51.100.0/24"},
		"allowed a.test:443 GET / 200, 9 B out, 1.0 MB in (dev)": {Host: "a.test", Port: 443, Allowed: true, Method: "GET", Path: "/", Status: 200, Sent: 9, Received: 999_999, Rule: "dev"},
		`refused a\x1b[2J\n\u202e\xff\u009bé`:                    {Host: "a\x1b[2J\n\u202e\xff\u009bé"},
	} {
		e.Time, e.Sandbox = time.Date(2026, 1, 1, 14, 3, 27, 0, time.Local), "job"
		if got := string(AppendText(nil, e)); got != "14:03:27 job "+want+"\n" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzOutputIsPrintable(f *testing.F) {
	f.Add("é\x1b\x7f\u009b\u202e\U000e0041\"\\")
	f.Fuzz(func(t *testing.T, text string) {
		text = string([]rune(text))
		var back Event
		line := AppendJSON(nil, Event{Path: text})
		if err := json.Unmarshal(line, &back); err != nil || back.Path != text {
			t.Errorf("%s does not hold %q: %v", line, text, err)
		}
		for _, r := range string(line[:len(line)-1]) + Printable(text) {
			if isHidden(r) {
				t.Errorf("%q got through", r)
			}
		}
	})
}
