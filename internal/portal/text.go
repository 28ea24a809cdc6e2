package portal

import (
	"bytes"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/postern-sh/postern/internal/event"
)

func (rep *report) text() []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "This is the sandbox %s. Postern decides what it can reach on the network.\n%s\n", rep.Sandbox, rep.condition())

	var waiting, refusals, commands, rules [][]string
	for _, q := range rep.Waiting {
		waiting = append(waiting, []string{event.Target(q.Host, q.Port, q.Protocol), event.Times(q.Count)})
	}
	for _, r := range rep.Refusals {
		why := r.Why
		if r.Passes {
			why = "allowed now: try again"
		}
		refusals = append(refusals, []string{event.Target(r.Host, r.Port, r.Protocol), event.Times(r.Count), why, r.Method + " " + r.Path})
	}
	for _, command := range rep.AskFor {
		commands = append(commands, []string{command})
	}
	for _, r := range rep.Rules {
		rules = append(rules, []string{r.Action, r.Rule, r.Origin(), r.Notes()})
	}
	if rep.MoreRules > 0 {
		rules = append(rules, []string{fmt.Sprintf("and %d more", rep.MoreRules)})
	}
	section(&out, "Waiting for the operator's answer:", "", waiting)
	section(&out, "Refused, most recent first:", "Nothing has been refused.", refusals)
	section(&out, "If the work needs them, ask the operator to run this outside the sandbox:", "", commands)
	section(&out, "Rules (a name with no port is allowed on TCP 80 and 443):", "There are no rules.", rules)
	out.WriteString("\nThe same as JSON: http://postern.internal/json\n")
	return out.Bytes()
}

func (rep *report) condition() string {
	switch {
	case rep.Offline:
		return "It is offline: everything is refused."
	case rep.Mode == "ask":
		return "A connection that no rule allows waits up to a minute for the operator's answer."
	case rep.Mode == "audit":
		return "A connection that no rule allows is let through, and recorded."
	}
	return "What no rule allows is refused. Trying again does not help, and rules cannot be changed from inside."
}

// section writes rows as a table under a heading, or else the line for none, if there is one.
func section(out *bytes.Buffer, heading, none string, rows [][]string) {
	if len(rows) == 0 {
		heading = none
	}
	if heading != "" {
		out.WriteString("\n" + heading + "\n")
	}
	var table bytes.Buffer
	w := tabwriter.NewWriter(&table, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = event.Printable(cell)
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // into memory
	for line := range strings.Lines(table.String()) {
		out.WriteString("  " + strings.TrimSpace(line) + "\n")
	}
}
