// Postern gives a sandbox one guarded way out to the network.
package main

import (
	"os"

	"github.com/postern-sh/postern/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
