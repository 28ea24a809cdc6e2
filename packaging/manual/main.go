// Command manual writes Postern's man pages and shell completions into a directory.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"

	"github.com/postern-sh/postern/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual DIR")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(dir string) error {
	man := filepath.Join(dir, "man")
	if err := os.MkdirAll(man, 0o755); err != nil {
		return err
	}
	root := cli.Commands()
	root.DisableAutoGenTag = true
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Postern", Manual: "Postern Manual"}, man),
		root.GenBashCompletionFileV2(filepath.Join(dir, "postern.bash"), true),
		root.GenZshCompletionFile(filepath.Join(dir, "postern.zsh")),
		root.GenFishCompletionFile(filepath.Join(dir, "postern.fish"), true))
}
