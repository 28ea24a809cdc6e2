package jail

import (
	"errors"
	"io/fs"
	"iter"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/postern-sh/postern/internal/link"
)

const (
	resolvConf = "/etc/resolv.conf"
	hostsFile  = "/etc/hosts"
)

// supplyResolvConf covers the host's file, or its symlink, which may lead into a hidden directory.
func (p *planner) supplyResolvConf() error {
	if _, err := os.Lstat(resolvConf); errors.Is(err, fs.ErrNotExist) {
		return &Error{
			Message: "there is no " + resolvConf + " to mount the sandbox's own over",
			Remedy:  "an empty one will do: sudo touch " + resolvConf,
		}
	}
	host, _ := os.ReadFile(resolvConf) // a symlink that leads nowhere has no settings to keep
	p.add(stepWrite, resolvConf, sandboxResolvConf(string(host)))
	return nil
}

// linesOf returns a file's lines, however an editor has marked and ended them.
func linesOf(text string) iter.Seq[string] {
	return strings.Lines(strings.NewReplacer("\x00", "", "\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(text))
}

// sandboxResolvConf names the gateway as the only server, and keeps the host's other settings.
func sandboxResolvConf(host string) string {
	lines := []string{"nameserver " + link.GatewayAddr.String()}
	for line := range linesOf(host) {
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains([]string{"search", "domain", "options"}, fields[0]) {
			lines = append(lines, strings.Join(fields, " "))
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

// supplyHosts leaves the names of other hosts to the gateway, which knows them from the same file.
// It allows an address by the name that led to it, so it must be the one that is asked.
func (p *planner) supplyHosts() {
	host, err := os.ReadFile(hostsFile)
	if err != nil {
		return
	}
	hostname, _ := os.Hostname()
	if own := sandboxHosts(string(host), hostname); own != string(host) {
		p.add(stepWrite, hostsFile, own)
	}
}

// sandboxHosts drops the lines for other hosts. The host's own name moves to loopback: programs look
// it up to find themselves, and the host's address is out of reach.
func sandboxHosts(host, hostname string) string {
	var own strings.Builder
	for line := range linesOf(host) {
		entry, _, _ := strings.Cut(line, "#")
		fields := append(strings.Fields(entry), "")
		addr, err := netip.ParseAddr(fields[0])
		switch {
		case err != nil || addr.Is6() || addr.IsLoopback() || addr.IsUnspecified():
			own.WriteString(line)
		case hostname != "" && slices.ContainsFunc(fields, func(name string) bool { return strings.EqualFold(name, hostname) }):
			own.WriteString(strings.Replace(line, fields[0], "127.0.1.1", 1))
		}
	}
	return own.String()
}

// supplySSHConfig copies the configuration files whose owner ssh checks. It wants them to be root's
// or the user's, and in a plain user's sandbox root's files show as nobody's.
func (p *planner) supplySSHConfig() {
	if os.Geteuid() == 0 {
		return
	}
	seen := map[string]bool{}
	system, _ := os.ReadFile("/etc/ssh/ssh_config")
	p.supplyIncludes(string(system), "/etc/ssh", seen)
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		p.supplyIncludes("Include config", filepath.Join(home, ".ssh"), seen)
	}
}

func (p *planner) supplyIncludes(config, base string, seen map[string]bool) {
	for _, path := range sshIncludes(config, base) {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || seen[path] {
			continue
		}
		seen[path] = true
		content, err := os.ReadFile(path)
		if err != nil || slices.Contains(content, 0) {
			continue
		}
		if st, ok := info.Sys().(*syscall.Stat_t); ok && st.Uid == 0 && !p.isHidden(resolveParent(path)) {
			p.add(stepWrite, path, string(content))
		}
		p.supplyIncludes(string(content), base, seen)
	}
}

// sshIncludes returns the files that the Include lines of an ssh configuration name.
func sshIncludes(config, base string) []string {
	var paths []string
	for line := range strings.Lines(config) {
		fields := strings.Fields(strings.Replace(line, "=", " ", 1))
		if len(fields) == 0 || !strings.EqualFold(fields[0], "include") {
			continue
		}
		for _, pattern := range fields[1:] {
			pattern = strings.Trim(pattern, `"`)
			if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
				pattern = filepath.Join(os.Getenv("HOME"), rest)
			} else if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(base, pattern)
			}
			matches, _ := filepath.Glob(pattern)
			paths = append(paths, matches...)
		}
	}
	return paths
}
