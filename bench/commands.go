package main

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/postern-sh/postern/internal/lab"
	"github.com/postern-sh/postern/policy"
)

func commandRows() []row {
	withDev := func(*bench) []string { return []string{"--allow", "dev"} }
	withMany := func(b *bench) []string { return []string{"--policy", policyFile(b, fillerNames(manyRules))} }
	return []row{
		startRow("start", "`postern run --allow dev -- true`", &lab.Plain, withDev).headline(map[string]float64{"unshare": 1.0 / 6}),
		startRow("start-root", "The same as root", &lab.Root, withDev),
		startRow("start-100k", "The same with 100,000 rules", &lab.Plain, withMany),
		checkRow("check", "`postern check`, 10 rules", fewRules),
		checkRow("check-100k", "`postern check`, 100,000 rules", manyRules),
		decisionRow("decide", "One decision, 10 rules", fewRules),
		decisionRow("decide-100k", "One decision, 100,000 rules", manyRules),
	}
}

// timed is a contender whose sample is the median time of do, in milliseconds, over one turn.
func timed(b *bench, name string, do func()) contender {
	do() // Caches, and the CA, are made on first use.
	return contender{name, func() sample {
		var times []float64
		for begin := time.Now(); len(times) == 0 || time.Since(begin) < b.duration; {
			start := time.Now()
			do()
			times = append(times, time.Since(start).Seconds()*1000)
		}
		return sample{value: median(times)}
	}}
}

// timedCommand is timed for a command that must succeed.
func timedCommand(b *bench, name string, u lab.User, argv ...string) contender {
	return timed(b, name, func() {
		if err := u.Command(argv...).Run(); err != nil {
			b.Fatalf("%v; and again: %v", err, u.Run(b, argv...))
		}
	})
}

func startRow(name, about string, u *lab.User, rules func(*bench) []string) row {
	return row{name: name, about: about, unit: "ms", setup: func(b *bench) []contender {
		argv := append(append([]string{"postern", "run"}, rules(b)...), "--", "true")
		return []contender{timedCommand(b, "postern", *u, argv...), timedCommand(b, "unshare", *u, "unshare", "-Urn", "true")}
	}}
}

func checkRow(name, about string, rules int) row {
	return row{name: name, about: about, unit: "ms", setup: func(b *bench) []contender {
		names := fillerNames(rules)
		return []contender{timedCommand(b, "postern", lab.Plain, "postern", "check", "--policy", policyFile(b, names), names[rules/2])}
	}}
}

func decisionRow(name, about string, rules int) row {
	return row{name: name, about: about, unit: "ns", setup: func(b *bench) []contender {
		names := fillerNames(rules)
		spec, err := policy.ParseSpec("policy.yaml", []byte(policyText(names)))
		lab.Must(b, err)
		p, err := policy.Compile(policy.Layers{Sandbox: spec})
		lab.Must(b, err)
		next, addr := 0, netip.MustParseAddr("198.51.100.7")
		decide := func() {
			next = (next + 7919) % len(names) // A stride that the processor's cache does not follow.
			if !p.Decide(policy.Conn{Name: policy.Name(names[next]), Addr: addr, Port: 443, Proto: policy.TCP}).Allowed {
				b.Fatalf("%s is refused", names[next])
			}
		}
		return []contender{{"postern", func() sample {
			const count = 1_000_000
			start := time.Now()
			allocations := testing.AllocsPerRun(count, decide)
			return sample{value: float64(time.Since(start)) / count, note: fmt.Sprint(allocations, " allocations")}
		}}}
	}}
}
