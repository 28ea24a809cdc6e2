// Command shell opens a shell in the lab, or runs a command there, with Postern on PATH and a few
// mock hosts to try it on.
//
//	go run ./internal/lab/shell [-plain] [COMMAND...]
package main

import (
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/postern-sh/postern/internal/lab"
)

func main() {
	plain := flag.Bool("plain", false, "be a plain user instead of root")
	flag.Parse()
	lab.Main(func() (code int) {
		user := lab.Root
		if *plain {
			user = lab.Plain
		}
		if !lab.Do("shell", func(t lab.T) { code = run(t, user, flag.Args()) }) {
			return 1
		}
		return code
	}, "./cmd/...")
}

func run(t lab.T, user lab.User, argv []string) int {
	serve(lab.NewHost(t), "example.com", "*.example.com")
	serve(lab.NewHost(t), "example.org", "*.example.org")
	serve(lab.NewHost(t), "github.com", "*.github.com")
	serve(lab.NewHost(t), "pypi.org")
	serve(lab.NewPrivateHost(t), "mirror.corp.example")
	if len(argv) == 0 {
		argv = []string{"bash", "--norc"}
		fmt.Println("example.com, example.org, github.com, pypi.org and mirror.corp.example (private)")
		fmt.Println("serve HTTP and HTTPS, and echo on port 7 over TCP and UDP.")
	}
	cmd := user.Attached().With(`PS1=lab\$ `).Command(argv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Interrupts are the command's.
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatalf("%v", err)
	}
	return cmd.ProcessState.ExitCode()
}

func serve(h *lab.Host, names ...string) {
	for _, name := range names {
		h.Alias(name)
	}
	h.Name = names[0]
	h.Web(nil).TCP(7, nil).UDP(7, nil)
}
