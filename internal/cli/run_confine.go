package cli

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/jail"
	"github.com/postern-sh/postern/internal/statedir"
	"github.com/postern-sh/postern/internal/trust"
)

// A confinement is what run and exec put around a command: its view of the files, and its variables.
type confinement struct {
	sandbox    client.Sandbox
	ca         []byte // nil for the user's own
	extraRoots []string
	learning   bool
	view       jail.View
	proxy      bool
}

// apply confines a jail, and returns the command to run in it.
func (c confinement) apply(j *jail.Jail, args []string) (jail.Command, error) {
	bundle, err := c.bundle()
	if err != nil {
		return jail.Command{}, fmt.Errorf("prepare the sandbox's certificates: %w", err)
	}
	own, err := ownDirs()
	if err != nil {
		return jail.Command{}, err
	}
	setup := bundle.ForHost(trust.Command{Path: args[0], Env: os.Environ(), Inspected: c.inspects()})
	c.view.Private = append(c.view.Private, own...)
	c.view.Binds = []jail.Bind{{Source: bundle.Dir, Target: bundle.Dir}}
	for _, b := range setup.Binds {
		c.view.Binds = append(c.view.Binds, jail.Bind{Source: b.Source, Target: b.Target, Copy: b.Writable})
	}
	if err := j.Confine(c.view); err != nil {
		return jail.Command{}, err
	}

	env := jail.Environment{Set: setup.Env, Placeholders: map[string]string{}, Proxy: c.proxy}
	for _, name := range slices.Sorted(maps.Keys(c.sandbox.Env)) {
		env.Set = append(env.Set, name+"="+c.sandbox.Env[name])
		if value := os.Getenv(name); value != "" {
			env.Placeholders[value] = c.sandbox.Env[name]
		}
	}
	command := jail.Command{Env: env.Apply(os.Environ()), Stdio: stdio()}
	for _, arg := range args { // the user's shell may have expanded a secret's variable
		command.Args = append(command.Args, env.Conceal(arg))
	}
	return command, nil
}

// inspects reports whether some host is inspected from the start.
func (c confinement) inspects() bool {
	return c.learning || slices.ContainsFunc(c.sandbox.Effective, func(r client.Rule) bool {
		return r.ReadOnly || len(r.Requests) > 0 || r.Action == "read-only" || r.Action == "secret"
	})
}

func (c confinement) bundle() (*trust.Bundle, error) {
	if c.ca == nil {
		return trust.UserBundle(c.extraRoots)
	}
	return trust.NewBundle("", c.ca, c.extraRoots)
}

// ownDirs lists where this user's Postern keeps keys, stores, state and sockets. Only a directory
// that exists can be hidden, so it makes those that a later run or node would.
func ownDirs() ([]string, error) {
	keys, err := trust.UserKeyDir()
	if err != nil {
		return nil, err
	}
	cache, err := trust.UserCacheDir()
	if err != nil {
		return nil, err
	}
	uid := strconv.Itoa(os.Geteuid())
	later := []string{client.RuntimeDir(), client.StateDir()}
	if uid != "0" { // a run from cron, say, has no XDG_RUNTIME_DIR
		later = append(later, "/tmp/postern-"+uid)
	}
	for _, dir := range later {
		_ = os.MkdirAll(dir, 0o700) // if this user cannot make it now, a node of theirs cannot either
	}
	// Postern may also have been run without the variables that this run has.
	home := os.Getenv("HOME")
	dirs := append(later, keys, cache, home+"/.local/share/postern", home+"/.local/state/postern", home+"/.cache/postern",
		"/tmp/postern-data-"+uid, "/tmp/postern-cache-"+uid)
	for _, variable := range []string{"XDG_DATA_HOME", "XDG_CACHE_HOME"} { // keys and cache are elsewhere while it is locked
		if base := os.Getenv(variable); filepath.IsAbs(base) {
			dirs = append(dirs, filepath.Join(base, "postern"))
		}
	}
	if uid == "0" {
		dirs = append(dirs, "/var/lib/postern")
	}
	dirs = append(dirs, statedir.Noted(dirs)...)
	slices.Sort(dirs)
	return slices.Compact(dirs), nil
}

// stdio is the process's own, whatever the app prints to: a command needs real descriptors.
func stdio() [3]*os.File { return [3]*os.File{os.Stdin, os.Stdout, os.Stderr} }
