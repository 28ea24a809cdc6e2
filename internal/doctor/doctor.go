// Package doctor shows whether Postern's guarantees hold on this host.
//
// It starts a real `postern run`, whose command is Probe. That run's DNS server and parent proxy
// are mocks on loopback, so nothing leaves the host even where a guarantee fails.
package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// patience is for the whole sandbox, which needs a few milliseconds on a healthy host.
const patience = time.Minute

// A Status is the outcome of one check.
type Status string

// The outcomes. Only Failed means that Postern is not safe or not usable here.
const (
	OK      Status = "ok"
	Limited Status = "note"
	Failed  Status = "failed"
)

// A Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// guarantee is the finding for something that must hold, given why it does not.
func guarantee(check string, err error) Finding {
	if err == nil {
		return Finding{Check: check, Status: OK}
	}
	return Finding{
		Check: check, Status: Failed, Detail: err.Error(),
		Remedy: "do not rely on Postern on this host; report this with the output of `postern version` and `uname -a`",
	}
}

// Examine runs every check. probeArgs are the arguments that make this program call Probe with
// those that follow.
func Examine(ctx context.Context, probeArgs ...string) ([]Finding, error) {
	m, err := startMocks()
	if err != nil {
		return nil, fmt.Errorf("start the mock servers: %w", err)
	}
	defer m.close()
	started := Finding{Check: "a sandbox starts: user namespaces, veth, nftables TPROXY, seccomp", Status: OK}
	probed, complaint, err := runProbe(ctx, m, probeArgs)
	if err != nil {
		detail, remedy, _ := strings.Cut(strings.TrimSpace(complaint), "\nhint: ")
		started.Status, started.Detail, started.Remedy = Failed, cmp.Or(strings.TrimPrefix(detail, "postern: "), err.Error()), remedy
		return append([]Finding{started}, hostFindings()...), nil
	}
	findings := append([]Finding{started}, probed...)
	findings = append(findings, guarantee("nothing that was refused reaches a DNS server or an origin", m.leaks()))
	return append(findings, hostFindings()...), nil
}

// runProbe returns what the probe found, and what Postern printed.
func runProbe(ctx context.Context, m *mocks, probeArgs []string) (findings []Finding, stderr string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return nil, "", err
	}
	args := []string{
		"run", "--config", m.config, "--allow", strings.Join([]string{allowedHost, readOnlyHost, privateHost}, ","),
		"--read-only", readOnlyHost, "--secret", secretVariable + "=" + secretHost, "--", "/proc/self/exe",
	}
	cmd := exec.CommandContext(ctx, self, append(append(args, probeArgs...), m.probeArgs()...)...)
	cmd.Env = append(os.Environ(), "POSTERN_NODE=", "NO_PROXY=", "no_proxy=", secretVariable+"="+m.secret)
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &findings)
	}
	return findings, complaint.String(), errors.Join(err, ctx.Err())
}
