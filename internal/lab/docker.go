package lab

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Image is the name under which StartDocker imports a RootFS.
const Image = "lab"

// RootFS returns a directory that holds BusyBox, curl and the programs at these paths, and like many
// stock images no CA package.
func RootFS(t T, programs ...string) string {
	t.Helper()
	programs = append(programs, "/usr/bin/curl")
	Need(t, append(programs, "busybox")...)
	dir := TempDir(t)
	Root.Run(t, slices.Concat([]string{"sh", "-ec", `cd "$0"; chmod 755 .; mkdir bin dev etc proc tmp; chmod 1777 tmp
		cp "$(command -v busybox)" bin
		for tool in $(busybox --list | grep -vx busybox); do ln -s busybox "bin/$tool"; done
		cp -L --parents "$@" $(ldd "$@" | grep -v ':$' | grep -o '/[^ ]*' | sort -u) .`, dir}, programs)...).OK(t)
	return dir
}

// Cgroup returns a name under which a container engine may make control groups, which are the
// machine's. They are removed when the test ends.
func Cgroup(t T) string {
	name := "/" + Unique(filepath.Base(Dir)+"-")
	t.Cleanup(func() {
		for _, pattern := range []string{"/*" + name + "/*", "/*" + name, name + "/*", name} {
			dirs, _ := filepath.Glob("/sys/fs/cgroup" + pattern)
			for _, dir := range dirs {
				Eventually(t, dir+" to empty", func() bool { return !errors.Is(unix.Rmdir(dir), unix.EBUSY) })
			}
		}
	})
	return name
}

// StartDocker starts Docker Engine, in a network namespace and directories of its own, with
// Postern installed for the node that u finds. It returns u as its client.
func StartDocker(t T, u User) User {
	t.Helper()
	NeedRoot(t)
	Need(t, "dockerd", "docker", "containerd", "runc")
	dir := TempDir(t)
	config := File(t, "daemon.json", `{"iptables": false, "bridge": "none", "shutdown-timeout": 1, "deprecated-key-path": "`+dir+`/key.json"}`)
	u.Run(t, "postern", "docker", "install", "--file", config).OK(t)
	u = u.With("DOCKER_HOST=unix://" + dir + "/docker.sock")

	// Docker's state is quicker to make and to drop in memory, and its own mounts go with this one.
	Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	engine := u.In(NewNamespace(t))
	// The containerd that Docker would start for itself writes in the machine's /opt.
	plugins := File(t, "config.toml", "version = 2\ndisabled_plugins = ['io.containerd.internal.v1.opt', 'io.containerd.grpc.v1.cri']")
	engine.Start(t, "containerd", "--config", plugins, "--root", dir+"/root", "--state", dir+"/state",
		"--address", dir+"/containerd.sock").WaitFor("successfully booted")
	daemon := engine.Start(t, "dockerd", "--config-file", config, "--host", "unix://"+dir+"/docker.sock",
		"--data-root", dir+"/data", "--exec-root", dir+"/exec", "--pidfile", dir+"/pid",
		"--cgroup-parent", Cgroup(t), "--containerd", dir+"/containerd.sock", "--log-level", "warn")
	daemon.Until("making its socket", func() bool { _, err := os.Stat(dir + "/docker.sock"); return err == nil })
	ImportImage(t, u, "docker", Image, RootFS(t))
	return u
}

// ImportImage has an engine import a RootFS, with changes such as "LABEL a=b".
func ImportImage(t T, u User, engine, name, root string, changes ...string) {
	t.Helper()
	argv := []string{"sh", "-c", `tar -C "$0" -c . | "$@"`, root, engine, "import"}
	for _, change := range changes {
		argv = append(argv, "--change", change)
	}
	u.Run(t, slices.Concat(argv, []string{"-", name})...).OK(t)
}
