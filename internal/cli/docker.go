package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/oci"
)

func (a *app) dockerCommand() *cobra.Command {
	return family("docker", "Guard Docker and Podman containers",
		a.dockerInstallCommand(), a.dockerRunCommand(), a.dockerRuntimeCommand(),
		a.dockerHookCommand("attach", oci.Runtime.Attach), a.dockerHookCommand("detach", oci.Runtime.Detach))
}

func (a *app) dockerInstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "install", Short: "Register Postern as a container runtime", Args: cobra.NoArgs}
	podman := cmd.Flags().Bool("podman", false, "register with Podman, not Docker")
	file := cmd.Flags().String("file", "", "the `FILE` to write (default "+oci.DockerFile+", or Podman's "+oci.PodmanFile+")")
	wrapped := cmd.Flags().String("runtime", "", "the `PROGRAM` to wrap (default runc, or else crun)")
	cmd.RunE = func(*cobra.Command, []string) error {
		program, err := findRuntime(*wrapped)
		if err != nil {
			return err
		}
		runtime, err := a.containerRuntime(program)
		if err != nil {
			return err
		}
		path, install, next := cmp.Or(*file, oci.DockerFile), runtime.InstallDocker, "; now run: systemctl reload docker"
		if *podman {
			path, install, next = cmp.Or(*file, oci.PodmanFile), runtime.InstallPodman, ""
		}
		if err := install(path); err != nil {
			return err
		}
		a.notef("registered the runtime %s in %s%s", oci.RuntimeName, path, next)
		return nil
	}
	return cmd
}

func findRuntime(name string) (string, error) {
	path, err := exec.LookPath(cmp.Or(name, "runc"))
	if err != nil && name == "" {
		path, err = exec.LookPath("crun")
	}
	if err != nil {
		return "", withHint(err, "install runc or crun, or give its path with --runtime")
	}
	return filepath.Abs(path)
}

func (a *app) containerRuntime(wrapped string) (oci.Runtime, error) {
	node, err := client.New(cmp.Or(a.node, client.DefaultSocket()), client.Options{})
	if err != nil {
		return oci.Runtime{}, err
	}
	if !filepath.IsAbs(node.Socket()) {
		return oci.Runtime{}, withHint(errors.New("containers need a node on this machine"), "give --node the absolute path of its socket")
	}
	self, err := os.Executable()
	return oci.Runtime{Real: wrapped, Self: self, Node: node}, err
}

func (a *app) dockerRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run [RULES] -- DOCKER-RUN-ARGS...",
		Short:   "Run a container under rules of its own",
		Example: "  postern docker run --allow pypi -- --rm python:3 pip download requests",
		Args:    takes(1, many),
	}
	var choice oci.Choice
	rules, flags := addRuleFlags(cmd), cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&choice.Name, "name", "", "the sandbox's `NAME` (default the container's)")
	flags.StringVar(&choice.Project, "project", "", "inherit the rules of `PROJECT`")
	flags.StringVar(&choice.Group, "group", "", "join `GROUP`, whose sandboxes reach each other by name")
	podman := flags.Bool("podman", false, "run podman, not docker")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		if flags.Changed("node") {
			return withHint(errors.New("--node does not apply here: the engine's runtime has its own"), "give it to postern docker install")
		}
		if choice.Network, err = a.nodeRules(rules); err != nil {
			return err
		}
		choice.Offline = rules.offline
		if *podman {
			return runContainer("podman", choice, args)
		}
		return runContainer("docker", choice, args)
	}
	return cmd
}

// runContainer becomes the engine's client, which then has the terminal, the signals and the exit status.
func runContainer(engine string, choice oci.Choice, args []string) error {
	ours, err := choice.RunFlags()
	if err != nil {
		return err
	}
	path, err := exec.LookPath(engine)
	if err != nil {
		return err
	}
	return syscall.Exec(path, slices.Concat([]string{engine, "run"}, ours, args), os.Environ())
}

func (a *app) dockerRuntimeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "runtime -- RUNC-ARGS...", Short: "Stand in for runc; the engine calls this", Hidden: true}
	wrapped := cmd.Flags().String("runtime", "runc", "the `PROGRAM` to wrap")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		runtime, err := a.containerRuntime(*wrapped)
		if err == nil {
			err = runtime.Exec(cmd.Context(), args)
		}
		if err = fromNode(err); oci.Args(args).Log(err, hintOf(err)) {
			return exit(1, nil)
		}
		return err
	}
	return cmd
}

func (a *app) dockerHookCommand(name string, hook func(oci.Runtime, context.Context, io.Reader) error) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: "A hook that runc calls", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			runtime, err := a.containerRuntime("")
			if err != nil {
				return err
			}
			return fromNode(hook(runtime, cmd.Context(), a.stdin))
		},
	}
}
