package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A View says how a sandbox's file tree differs from the host's. Whatever it says, the host's
// processes and Unix sockets are out of reach, and resolv.conf names the gateway.
type View struct {
	// Private lists directories and files that a sandbox can neither read, change nor move.
	Private []string
	// Sockets lists Unix sockets of the host that stay reachable.
	Sockets []string
	// Binds are applied last, in order.
	Binds []Bind
	// Nested leaves Landlock out, since it forbids mounting.
	Nested bool
}

// A Bind shows a file or directory of the host, read-only, at a path that exists or is in a hidden directory.
type Bind struct {
	Source, Target string
	// Copy gives the sandbox a copy that it may change.
	Copy bool
}

// The steps of a plan. Each has a path and one argument.
const (
	stepHide    = "hide"    // an empty file system over a directory; its mode
	stepMkdir   = "mkdir"   // within a hidden directory; its mode
	stepSymlink = "symlink" // within a hidden directory; its target
	stepKeep    = "keep"    // back into a hidden directory; the host's path
	stepMask    = "mask"    // an empty file over a socket
	stepWrite   = "write"   // a new file over a file or symlink; its content
	stepBind    = "bind"    // the host's path
	stepCopy    = "copy"    // the host's path
)

type step struct{ kind, path, arg string }

// A planner looks at the host on init's behalf, while init is still starting.
type planner struct {
	steps   []step
	aliases []step // symlinks, which must follow what they lead to
	hidden  []string
}

func (v View) plan() (message, error) {
	plan := message{"op": {opConfine}}.withInt("uid", os.Geteuid()).withInt("gid", os.Getegid())
	plan.withFlag("landlock", !v.Nested && LandlockABI() >= LandlockSockets)
	mounts, err := readMounts()
	if err != nil {
		return nil, err
	}
	var p planner
	p.hideSocketDirs()
	p.hideOtherProcs(mounts)
	privateDirs, privateFiles, denied := sortOut(v.Private)
	if err := checkDenied(denied); err != nil {
		return nil, err
	}
	p.hidePlaces(privateDirs)
	for _, dir := range privateDirs {
		plan.add("pin", p.ancestors(dir)...)
	}
	dir, err := p.keepWorkingDir(privateDirs)
	if err != nil {
		return nil, err
	}
	plan.add("dir", dir)
	p.keepPrograms()
	if plan["socket"], err = p.keepSockets(v.Sockets); err != nil {
		return nil, err
	}
	// A directory is hidden before what is kept in it, and that before what is hidden in turn.
	slices.SortStableFunc(p.steps, func(a, b step) int { return strings.Count(a.path, "/") - strings.Count(b.path, "/") })
	p.steps = append(p.steps, p.aliases...)

	if err := errors.Join(p.maskSockets(mounts, plan["socket"]), p.supplyResolvConf()); err != nil {
		return nil, err
	}
	for _, file := range privateFiles {
		p.add(stepMask, file.real, "")
	}
	p.supplyHosts()
	p.supplySSHConfig()
	p.bind(v.Binds)
	for _, s := range p.steps {
		plan.add("step", s.kind, s.path, s.arg)
	}
	return plan, nil
}

func (p *planner) add(kind, path, arg string) { p.steps = append(p.steps, step{kind, path, arg}) }

func (p *planner) bind(binds []Bind) {
	for _, b := range binds {
		kind := stepBind
		if b.Copy {
			kind = stepCopy
		}
		p.add(kind, b.Target, b.Source)
	}
}

// hide puts an empty directory in place of each path that is a directory.
func (p *planner) hide(paths ...string) {
	dirs, _, _ := sortOut(paths)
	p.hidePlaces(dirs)
}

func (p *planner) hidePlaces(dirs []place) {
	for _, dir := range dirs {
		if !slices.Contains(p.hidden, dir.real) {
			p.hidden = append(p.hidden, dir.real)
			p.add(stepHide, dir.real, modeOf(dir.info))
		}
	}
}

func (p *planner) isHidden(path string) bool {
	return slices.ContainsFunc(p.hidden, func(dir string) bool { return within(path, dir) })
}

// hideSocketDirs hides where sockets are usually made, which covers those made later too.
func (p *planner) hideSocketDirs() {
	p.hide("/run", "/var/run")
	// NixOS keeps its programs behind symlinks here, and udisks mounts drives.
	entries, _ := os.ReadDir("/run")
	for _, entry := range entries {
		path := filepath.Join("/run", entry.Name())
		if entry.Type() == fs.ModeSymlink {
			if target, err := os.Readlink(path); err == nil {
				p.add(stepSymlink, path, target)
			}
		} else if entry.Name() == "media" {
			p.keep(path)
		}
	}
	p.add(stepMkdir, "/run/lock", "1777")

	// The variable is sometimes pointed at /tmp or the home directory, which must stay.
	runtimeDir := os.Getenv("XDG_RUNTIME_DIR")
	if info, err := os.Stat(runtimeDir); err == nil && info.Mode().Perm() == 0o700 && !within(os.Getenv("HOME"), runtimeDir) {
		if p.isHidden(runtimeDir) {
			p.add(stepMkdir, filepath.Clean(runtimeDir), "700")
		}
		p.hide(runtimeDir)
	}
	tmux := "tmux-" + strconv.Itoa(os.Getuid())
	p.hide("/tmp/.X11-unix", "/tmp/.ICE-unix", "/tmp/"+tmux, os.Getenv("TMUX_TMPDIR")+"/"+tmux)
}

// hideOtherProcs hides further mounts of the host's /proc, such as a chroot leaves behind.
func (p *planner) hideOtherProcs(mounts []mountEntry) {
	for _, m := range mounts {
		if m.kind == "proc" && !within(m.point, "/proc") {
			p.hide(m.point)
		}
	}
}

// ancestors lists what could be renamed or replaced to make dir's path lead elsewhere.
func (p *planner) ancestors(dir place) []string {
	var paths []string
	for path := dir.real; path != "/"; path = filepath.Dir(path) {
		paths = append(paths, path)
	}
	for path := dir.given; dir.given != dir.real && path != "/"; path = filepath.Dir(path) {
		paths = append(paths, resolveParent(path))
	}
	return slices.DeleteFunc(paths, p.isHidden)
}

// keep brings path back if it is in a hidden directory, by each route that leads to it.
func (p *planner) keep(path string) {
	source, err := resolve(path)
	if err != nil || slices.Contains(p.hidden, source) {
		return
	}
	if s := (step{stepKeep, source, source}); p.isHidden(source) && !slices.Contains(p.steps, s) {
		p.steps = append(p.steps, s)
	}
	// Other routes become symlinks. A second mount would lack what is hidden and masked in the first.
	if given, _ := filepath.Abs(path); given != source {
		for _, route := range []string{resolveParent(given), given} {
			if p.isHidden(route) {
				p.aliases = append(p.aliases, step{stepSymlink, route, source})
			}
		}
	}
}

// keepWorkingDir returns the directory for init to enter again once the mounts are made, since a
// process that is in a directory already sees past what covers it.
func (p *planner) keepWorkingDir(private []place) (string, error) {
	dir, err := os.Readlink("/proc/self/cwd")
	if err != nil {
		return "", err
	}
	for _, other := range private {
		if within(dir, other.real) {
			return "", &Error{Message: fmt.Sprintf("the working directory is in %s, which sandboxes may not see", other.real), Remedy: "change directory first"}
		}
	}
	if _, err := os.Stat(dir); err != nil && !p.isHidden(dir) {
		return "", nil // deleted, or below one that this user may not search: the command inherits it
	}
	if p.isHidden(dir) {
		p.keep(dir)
	}
	return dir, nil
}

func (p *planner) keepPrograms() {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			p.keep(dir)
		}
	}
}
