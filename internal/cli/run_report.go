package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"text/tabwriter"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/policy"
)

// These keep the summary from scrolling the command's own output away.
const (
	summaryRows = 20
	failureRows = 5
)

// A runReport takes a run's events, for --events, -v, --learn and the summary at the end.
type runReport struct {
	*app
	log     *event.Log
	stops   []func() // one for each copy of the log
	learner *learner // nil without --learn

	mu       sync.Mutex
	failures []failure // the first few distinct ones
}

func (r *run) newReport() (report *runReport, err error) {
	report = &runReport{app: r.app}
	if r.learn != "" {
		if report.learner, err = newLearner(string(r.learn), r.overwrite); err != nil {
			return nil, err
		}
	} else if r.overwrite {
		return nil, errors.New("--overwrite is for --learn")
	}
	if report.log, err = event.Open(event.Options{}); err != nil {
		return nil, err
	}
	if r.events != "" {
		file, err := os.OpenFile(string(r.events), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("--events: %w", err), report.log.Close())
		}
		report.copyTo("--events", file, event.AppendJSON)
		report.stops = append(report.stops, func() { _ = file.Close() })
	}
	if r.verbose {
		report.copyTo("-v", r.stderr, func(line []byte, e event.Event) []byte { return event.AppendText(append(line, "postern: "...), e) })
	}
	return report, nil
}

func (r *runReport) copyTo(flag string, w io.Writer, format event.Format) {
	stop := r.log.Copy(w, format)
	r.stops = append(r.stops, func() {
		if missed, err := stop(); err != nil {
			r.notef("%s missed %d events: %v", flag, missed, err)
		} else if missed > 0 {
			r.notef("%s missed %d events, which came faster than it could write", flag, missed)
		}
	})
}

func (r *runReport) record(e event.Event) {
	r.log.Record(e)
	if e.Allowed && e.Error != "" && !e.Search {
		dial := e.Stage == event.Connect && e.Protocol == policy.TCP.String() && e.Address.IsValid()
		r.noteFailure(failure{e.Target() + " is allowed, but failed: " + e.Error, dial})
	}
	if r.learner != nil {
		r.learner.record(e)
	}
}

// A failure is allowed traffic that went nowhere.
type failure struct {
	text string
	// dial marks one that a command may never see: its connect succeeds before Postern dials.
	dial bool
}

func (r *runReport) noteFailure(f failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.failures) < failureRows && !slices.Contains(r.failures, f) {
		r.failures = append(r.failures, f)
	}
}

// printFailures explains what the command saw only as a reset, or not at all.
func (r *runReport) printFailures(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.failures {
		if status != 0 || f.dial {
			r.notef("%s", event.Printable(f.text))
		}
	}
}

func (r *runReport) close() {
	for _, stop := range r.stops {
		stop()
	}
	r.stops = nil
	_ = r.log.Close() // it is in memory
}

// finish prints the summary of a sandbox that ran under layers, and writes what was learned.
// missed counts the events that never reached record.
func (r *runReport) finish(sandbox string, layers policy.Layers, status int, missed uint64) error {
	r.close()
	if summary := r.log.Summary(sandbox); len(summary.Blocked) > 0 {
		p, err := policy.Compile(layers)
		if err != nil {
			return err
		}
		printBlocked(r.stderr, summary, p)
	}
	r.printFailures(status)
	if dropped := missed + r.log.Dropped(); dropped > 0 {
		r.notef("%d events came too fast to record", dropped)
	}
	if r.learner == nil {
		return nil
	}
	return r.learner.write(r.app, layers)
}

func printBlocked(w io.Writer, summary event.Summary, p *policy.Policy) {
	noun := "hosts"
	if summary.BlockedHosts == 1 {
		noun = "host"
	}
	_, _ = fmt.Fprintf(w, "postern: the sandbox blocked %d %s\n", summary.BlockedHosts, noun)
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, b := range summary.Blocked[:min(len(summary.Blocked), summaryRows)] {
		_, _ = fmt.Fprintf(table, "  %s\t%s\t%s\n", event.Printable(blockedLabel(b)), event.Times(b.Count), event.Printable(blockedAdvice(b, p)))
	}
	_ = table.Flush()
	if len(summary.Blocked) > summaryRows || summary.Unlisted > 0 {
		_, _ = fmt.Fprintln(w, "  and more: --events FILE records them all")
	}
}

// blockedLabel names the host, its port unless that goes without saying, and any reason but the usual.
func blockedLabel(b event.BlockedHost) string {
	if b.Protocol == "tcp" && (b.Port == 80 || b.Port == 443) && b.Reason != string(policy.ReasonPort) {
		b.Port = 0
	}
	label := event.Target(b.Host, b.Port, b.Protocol)
	if slices.Contains([]policy.Reason{policy.ReasonNoRule, policy.ReasonPort}, policy.Reason(b.Reason)) {
		return label
	}
	return label + " (" + b.Reason + ")"
}

func blockedAdvice(b event.BlockedHost, p *policy.Policy) string {
	reason := policy.Reason(b.Reason)
	if conn, ok := eventConn(b.Host, b.Port, b.Protocol); ok {
		if hint := p.Hint(conn, reason); !hint.IsZero() {
			return "allow with: " + hint.String()
		}
	}
	switch {
	case b.Method != "":
		return b.Method + " " + b.Path
	case p.Offline():
		return "the sandbox is offline"
	case reason == policy.ReasonNode && b.Port != 0 && b.Protocol == "tcp":
		return fmt.Sprintf("reach it at localhost with: --host-port %d", b.Port)
	case reason == policy.ReasonMetadata || reason == policy.ReasonNode:
		return "no rule can allow it"
	case b.Rule != "":
		return "by the rule " + b.Rule
	}
	return "see it with: -v"
}

// eventConn is the connection that an event speaks of. A lookup is TCP with no port.
func eventConn(host string, port uint16, protocol string) (policy.Conn, bool) {
	h, err := policy.ParseHost(host)
	conn := policy.Conn{Name: h.Name, Addr: h.Addr, Port: port, Proto: policy.TCP}
	switch {
	case protocol == policy.ICMP.String():
		conn.Proto = policy.ICMP
	case protocol == policy.UDP.String() && port != 0:
		conn.Proto = policy.UDP
	}
	return conn, err == nil
}
