package doctor

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/jail"
)

// wantDescriptors is two for each of a sandbox's 8,192 connections, and some to spare.
const wantDescriptors = 17_000

// hostFindings reports on what Postern can do without.
func hostFindings() []Finding {
	return []Finding{landlock(), pingSockets(), descriptors()}
}

func landlock() Finding {
	abi := jail.LandlockABI()
	f := Finding{Check: "Landlock covers Unix sockets made after a sandbox starts", Status: OK, Detail: fmt.Sprintf("ABI %d", abi)}
	if abi < jail.LandlockSockets {
		f.Status = Limited
		f.Detail = fmt.Sprintf("ABI %d, where %d is needed: a later socket outside /run and the runtime directory is reachable", abi, jail.LandlockSockets)
		f.Remedy = "use a newer kernel with Landlock enabled, or put Postern inside bubblewrap with a /tmp of its own"
	}
	return f
}

func pingSockets() Finding {
	f := Finding{Check: "ping can be relayed", Status: OK}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMP)
	if err != nil {
		f.Status, f.Detail = Limited, "this user may not open ping sockets"
		f.Remedy = `sudo sysctl net.ipv4.ping_group_range="0 2147483647"`
		return f
	}
	_ = unix.Close(fd)
	return f
}

func descriptors() Finding {
	f := Finding{Check: "there are descriptors for a sandbox's 8,192 connections", Status: OK}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err == nil && limit.Max < wantDescriptors {
		f.Status, f.Detail = Limited, fmt.Sprintf("the hard limit is %d, and a connection takes 2", limit.Max)
		f.Remedy = fmt.Sprintf("raise nofile to %d in /etc/security/limits.conf, or LimitNOFILE in a systemd unit", wantDescriptors)
	}
	return f
}
