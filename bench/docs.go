package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/lab"
)

// The part of the docs page between these lines is written here.
const (
	resultsBegin = "<!-- results: written by `make bench ARGS=-docs` -->\n"
	resultsEnd   = "<!-- end of results -->\n"
)

// writeDocs replaces the stored results of the rows that ran, then writes the page and its chart.
func writeDocs(fresh []result, o options) error {
	store, page := filepath.Join(lab.Repo, "bench", "results.json"), filepath.Join(lab.Repo, "docs", "performance.md")
	for i := range fresh {
		fresh[i].Setting = fmt.Sprintf("%s; medians of %d rounds of %v", machine(), o.rounds, o.duration)
	}
	all, headlines, err := merged(store, fresh)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), resultsBegin)
	_, after, found := strings.Cut(rest, resultsEnd)
	if !found {
		return errors.New(page + " has no place marked for results")
	}
	data, err := json.Marshal(all)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(store, []byte(strings.ReplaceAll(string(data), `"},{"name"`, "\"},\n{\"name\"")+"\n"), 0o644),
		os.WriteFile(page, []byte(before+resultsBegin+table(all)+resultsEnd+after), 0o644),
		os.WriteFile(strings.TrimSuffix(page, ".md")+".svg", []byte(chart(headlines)), 0o644))
}

// merged returns the newest result of each row that still exists.
func merged(store string, fresh []result) (all, headlines []result, err error) {
	var stored []result
	data, err := os.ReadFile(store)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	known := slices.Concat(fresh, stored)
	for _, r := range rows() {
		if i := slices.IndexFunc(known, func(k result) bool { return k.Name == r.name }); i >= 0 {
			all = append(all, known[i])
			if r.quick {
				headlines = append(headlines, known[i])
			}
		}
	}
	return all, headlines, nil
}

func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(info), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	var system unix.Utsname
	_ = unix.Uname(&system)
	release, _, _ := strings.Cut(unix.ByteSliceToString(system.Release[:]), "-")
	return fmt.Sprintf("%d cores of %s, Linux %s, %s", runtime.NumCPU(), model, release, runtime.Version())
}

// table gives the results under the setting in which they were measured.
func table(results []result) string {
	var text strings.Builder
	var done []string
	for _, first := range results {
		if slices.Contains(done, first.Setting) {
			continue
		}
		done = append(done, first.Setting)
		fmt.Fprintf(&text, "\nOn %s:\n\n| Row | Work | Postern | Peers, and Postern's ratio to each |\n|---|---|---|---|\n", first.Setting)
		for _, r := range results {
			if r.Setting == first.Setting {
				text.WriteString(r.tableRow())
			}
		}
	}
	return text.String() + "\n"
}

func (r result) tableRow() string {
	noted := func(text, note string) string { return strings.TrimSuffix(text+", "+note, ", ") }
	var peers []string
	for _, s := range r.Scores[1:] {
		peer := fmt.Sprintf("%s: **%s**", noted(s.Name+" "+figure(s.Value), s.Note), times(s.Ratio))
		if s.Target != 0 {
			peer += " (target " + s.verdict() + ")"
		}
		peers = append(peers, peer)
	}
	own := noted(figure(r.Scores[0].Value)+" "+r.Unit, r.Scores[0].Note)
	return fmt.Sprintf("| `%s` | %s | %s | %s |\n", r.Name, r.About, own, strings.Join(peers, "<br>"))
}
