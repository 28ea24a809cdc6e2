package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern-sh/postern/internal/lab"
)

func containerRows() []row {
	return []row{
		{name: "container", about: "`docker start` of a container, beside `--network none`", unit: "ms", setup: containerStart},
		{name: "container-churn", about: "`docker run --rm`, 100 times, after which nothing may be left", unit: "ms", setup: containerChurn},
	}
}

func containerStart(b *bench) []contender {
	u := lab.StartDocker(b, lab.Root.Serve(b).User)
	start := func(name, runtime string) contender {
		once := func() float64 {
			u.Run(b, "docker", "create", "--name", name, "--runtime", runtime, "--network", "none", lab.Image, "sleep", "99").OK(b)
			defer u.Run(b, "docker", "rm", "-f", name)
			begin := time.Now()
			u.Run(b, "docker", "start", name).OK(b)
			return time.Since(begin).Seconds() * 1000
		}
		once() // The trust stores are built on first use.
		return contender{name, func() sample { return sample{value: median([]float64{once(), once(), once()})} }}
	}
	return []contender{start("postern", "postern"), start("none", "runc")}
}

func containerChurn(b *bench) []contender {
	const count = 100
	n := lab.Root.Serve(b)
	u := lab.StartDocker(b, n.User)
	return []contender{{"postern", func() sample {
		descriptors, begin := n.Postern.Descriptors(), time.Now()
		for range count / b.rounds {
			u.Run(b, "docker", "run", "--rm", "--runtime", "postern", "--network", "none", lab.Image, "true").OK(b)
		}
		each := time.Since(begin).Seconds() * 1000 / float64(count/b.rounds)
		lab.Eventually(b, "nothing to be left", func() bool { return leftovers(b, n) == 0 && n.Postern.Descriptors() <= descriptors })
		return sample{value: each, note: fmt.Sprint("0 sandboxes, links, mounts and files left; ", descriptors, " descriptors")}
	}}}
}

func leftovers(b *bench, n *lab.Served) int {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	lab.Must(b, err)
	links, _ := os.ReadDir(filepath.Join(n.State, "links"))
	files, _ := filepath.Glob("/run/postern-containers/*.json")
	return strings.Count(n.CLI("ls", "--json").OK(b), `"name"`) + len(links) + len(files) + strings.Count(string(mounts), n.State)
}
