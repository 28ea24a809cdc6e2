// Command bench measures Postern beside its peers and beside plain kernel forwarding, in the lab.
//
// Each row is one kind of work. Its contenders take turns at it for several rounds, and a ratio is
// the median of the rounds' own ratios, so that the machine's slow spells cancel out.
package main

import (
	"flag"
	"fmt"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/postern-sh/postern/internal/lab"
)

// rows lists every benchmark. To add some, write a file that returns them and name it here.
func rows() []row {
	return slices.Concat(
		trafficRows(),
		memoryRows(),
		commandRows(),
		clusterRows(),
		nodeRows(),
		containerRows(),
	)
}

// A row is one kind of work, and those who compete at it.
type row struct {
	name, about string
	// unit is that of the samples. More is better if it ends in "/s", and otherwise less.
	unit string
	// quick rows run when none is named.
	quick bool
	// targets gives, by peer, the least ratio to aim for: above 1 where Postern should be better.
	targets map[string]float64
	// setup starts the contenders, Postern first. They are cleaned up when the row is done.
	setup func(b *bench) []contender
}

// A contender does a row's work, once for each call of measure.
type contender struct {
	name    string
	measure func() sample
}

// A sample is one measurement.
type sample struct {
	value float64
	// cpu, if known, is the contender's own processor time for each unit of work, in microseconds.
	cpu float64
	// note is anything else to show, such as a count of descriptors.
	note string
}

// A bench is what a row's setup is given.
type bench struct {
	lab.T
	options
}

type options struct {
	rounds int
	// duration is how long one measurement of a rate should take.
	duration time.Duration
	only     string
	wrap     string
}

// wants reports whether a contender was selected.
func (o options) wants(name string) bool {
	return o.only == "" || slices.Contains(strings.Split(o.only, ","), name)
}

func main() {
	debug.SetGCPercent(800) // The client and the origins share the machine with what they measure.
	if len(os.Args) == 3 && os.Args[1] == loadArg {
		os.Exit(runLoad(os.Args[2]))
	}
	var o options
	patterns := flag.String("rows", "", "rows to run, as a comma list of `patterns` such as 'bulk*,dns', or all")
	list := flag.Bool("list", false, "list the rows")
	docs := flag.Bool("docs", false, "write the results into docs/performance.md, and redraw its chart")
	flag.IntVar(&o.rounds, "rounds", 5, "turns that each contender gets")
	flag.DurationVar(&o.duration, "time", 500*time.Millisecond, "length of a turn")
	flag.StringVar(&o.only, "only", "", "`contenders` to run, such as postern,squid")
	flag.StringVar(&o.wrap, "wrap", "", "`command` to run Postern under, such as 'perf record -g -o /tmp/perf.data'")
	flag.Parse()
	selected := selectRows(*patterns)
	switch {
	case *list:
		listRows()
	case len(selected) == 0 || o.rounds < 1 || flag.NArg() > 0 && flag.Arg(0) != lab.AgentArg:
		fmt.Fprintln(os.Stderr, "bench: nothing to run: see -list and -help")
		os.Exit(2)
	default:
		lab.Main(func() int { return runRows(selected, o, *docs) }, "./cmd/...")
	}
}

func selectRows(patterns string) []row {
	return slices.DeleteFunc(rows(), func(r row) bool {
		matches := func(pattern string) bool {
			ok, _ := path.Match(pattern, r.name)
			return ok || pattern == "all" || pattern == "" && r.quick
		}
		return !slices.ContainsFunc(strings.Split(patterns, ","), matches)
	})
}

func runRows(selected []row, o options, docs bool) (code int) {
	lab.Root, lab.Plain = lab.Root.Attached(), lab.Plain.Attached()
	var results []result
	for _, r := range selected {
		passed := lab.Do(r.name, func(t lab.T) {
			result := r.run(&bench{t, o})
			result.print()
			results = append(results, result)
		})
		if !passed {
			code = 1
		}
	}
	if docs && !lab.Do("docs", func(t lab.T) { lab.Must(t, writeDocs(results, o)) }) {
		code = 1
	}
	return code
}

func (r row) run(b *bench) result {
	contenders := slices.DeleteFunc(r.setup(b), func(c contender) bool { return !b.wants(c.name) })
	samples := make([][]sample, len(contenders))
	for round := range b.rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders) // No one always follows the same neighbour.
			samples[i] = append(samples[i], contenders[i].measure())
		}
	}
	return summarise(r, contenders, samples)
}
