package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern-sh/postern/internal/lab"
)

const readingsPerRun = 40

// A reading is what the node holds at one moment, in the order of resources.
type reading [3]int

var resources = [...]string{"MiB resident", "goroutines", "descriptors"}

func (r reading) String() string {
	var parts []string
	for i, name := range resources {
		parts = append(parts, fmt.Sprintf("%5d %s", r[i], name))
	}
	return strings.Join(parts, ", ")
}

func (s *soak) watch(ctx context.Context, t lab.T) (readings []reading) {
	start := time.Now()
	for {
		select {
		case <-ctx.Done():
			return readings
		case <-time.After(s.duration / readingsPerRun):
			r := s.read(t)
			readings = append(readings, r)
			fmt.Printf("%7v %8d actions, %v\n", time.Since(start).Round(time.Second), s.done.Load(), r)
		}
	}
}

func (s *soak) read(t lab.T) reading {
	overSocket := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", s.node.Socket())
	}}
	_, metrics, err := lab.Get(&http.Client{Transport: overSocket}, "http://localhost/metrics")
	lab.Must(t, err)
	r := reading{s.node.Postern.Status("VmRSS") >> 10, 0, s.node.Postern.Descriptors()}
	_, line, _ := strings.Cut(metrics, "\ngo_goroutines ")
	_, err = fmt.Sscan(line, &r[1])
	lab.Must(t, err)
	return r
}

// checkLevel compares the run's last quarter with its second: the first is for pools and caches
// to fill. A steady leak would more than double between the two, and noise stays within a fifth.
func checkLevel(t lab.T, readings []reading) {
	quarter := len(readings) / 4
	if quarter == 0 {
		t.Fatalf("the run was too short to judge")
	}
	for i, name := range resources {
		median := func(part []reading) int {
			return slices.SortedFunc(slices.Values(part), func(a, b reading) int { return a[i] - b[i] })[len(part)/2][i]
		}
		early, late := median(readings[quarter:2*quarter]), median(readings[len(readings)-quarter:])
		fmt.Printf("%s: %d in the second quarter, %d in the last\n", name, early, late)
		if late > early+early/5 {
			t.Errorf("%s did not level off", name)
		}
	}
}
