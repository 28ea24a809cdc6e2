// Postern-cluster is postern serve with etcd's client linked in. postern serve --store runs it.
package main

import (
	"os"

	"github.com/postern-sh/postern/internal/cli"
	"github.com/postern-sh/postern/internal/cluster"
)

func main() {
	os.Exit(cli.ClusterMain(os.Args[1:], os.Stdout, os.Stderr, cluster.Join))
}
