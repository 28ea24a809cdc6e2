package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A result is a row's medians.
type result struct {
	Name   string  `json:"name"`
	About  string  `json:"about"`
	Unit   string  `json:"unit"`
	Scores []score `json:"scores"`
	// Setting says on what, and for how long, it was measured.
	Setting string `json:"setting"`
}

// A score is one contender's part of a result.
type score struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	CPU   float64 `json:"cpu,omitempty"`
	Note  string  `json:"note,omitempty"`
	// Ratio is how many times better the first contender is than this one. Low and High are the
	// worst and the best round's.
	Ratio  float64 `json:"ratio,omitempty"`
	Low    float64 `json:"low,omitempty"`
	High   float64 `json:"high,omitempty"`
	Target float64 `json:"target,omitempty"`
}

func summarise(r row, contenders []contender, samples [][]sample) result {
	out := result{Name: r.name, About: r.about, Unit: r.unit}
	for i, c := range contenders {
		var values, cpus, ratios []float64
		for round, s := range samples[i] {
			ratio := samples[0][round].value / s.value
			if !strings.HasSuffix(r.unit, "/s") {
				ratio = 1 / ratio
			}
			values, cpus, ratios = append(values, s.value), append(cpus, s.cpu), append(ratios, ratio)
		}
		s := score{Name: c.name, Value: median(values), CPU: median(cpus), Note: samples[i][len(values)-1].note}
		if i > 0 {
			s.Ratio, s.Low, s.High = median(ratios), slices.Min(ratios), slices.Max(ratios)
		}
		if contenders[0].name == "postern" {
			s.Target = r.targets[c.name]
		}
		out.Scores = append(out.Scores, s)
	}
	return out
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// figure gives a number to three significant digits, which is more than a run repeats to.
func figure(v float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64)
	if math.Abs(rounded) >= 10_000 {
		return figure(rounded/1000) + "k"
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// times gives a ratio. One far below 1 reads better as a fraction.
func times(ratio float64) string {
	if ratio < 0.2 {
		return fmt.Sprintf("1/%.1f", 1/ratio)
	}
	return fmt.Sprintf("%.2fx", ratio)
}

// verdict says how a ratio stands to its target, if it has one.
func (s score) verdict() string {
	switch {
	case s.Target == 0:
		return ""
	case s.Ratio >= s.Target:
		return times(s.Target) + " met"
	default:
		return times(s.Target) + " missed"
	}
}

func (r result) print() {
	fmt.Printf("\n%s: %s\n", r.Name, r.About)
	for _, s := range r.Scores {
		var cpu, ratio, target string
		if s.CPU > 0 {
			cpu = figure(s.CPU) + " µs CPU"
		}
		if s.Ratio != 0 {
			ratio = fmt.Sprintf("%s (%s to %s)", times(s.Ratio), times(s.Low), times(s.High))
		}
		if s.Target != 0 {
			target = "target " + s.verdict()
		}
		line := fmt.Sprintf("  %-15s %7s %-7s %12s  %-26s %s", s.Name, figure(s.Value), r.Unit, cpu, ratio, strings.TrimSpace(target+"  "+s.Note))
		fmt.Println(strings.TrimRight(line, " "))
	}
}

func listRows() {
	for _, r := range rows() {
		mark := " "
		if r.quick {
			mark = "*"
		}
		fmt.Printf("%s %-22s %s\n", mark, r.name, r.about)
	}
	fmt.Println("\n* runs by default")
}
