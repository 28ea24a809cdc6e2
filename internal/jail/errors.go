package jail

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/link"
)

// The exit statuses that are not the command's own, as env(1) and Docker have them.
const (
	StatusFailed        = 125
	StatusCannotExecute = 126
	StatusNotFound      = 127
	statusSignalled     = 128 // plus the signal's number
	// StatusKilled is that of a command that ended with its sandbox.
	StatusKilled = statusSignalled + int(unix.SIGKILL)
)

// An Error is a failure to start a command, with its remedy if one is known.
type Error struct {
	Message string
	Remedy  string
	// Status is StatusCannotExecute, StatusNotFound, or zero for a failure of Postern's own.
	Status int

	errno unix.Errno
}

func (e *Error) Error() string { return e.Message }

// Hint returns the remedy, for the command line to print.
func (e *Error) Hint() string { return e.Remedy }

// Unwrap returns the kernel's error number, if there was one.
func (e *Error) Unwrap() error {
	if e.errno == 0 {
		return nil
	}
	return e.errno
}

func asError(err error) *Error {
	e := &Error{Message: err.Error()}
	errors.As(err, &e.errno)
	if inner, ok := errors.AsType[*Error](err); ok {
		e.Remedy, e.Status = inner.Remedy, inner.Status
	}
	if errors.Is(err, link.ErrNoTPROXY) {
		e.Remedy = "run `sudo modprobe nft_tproxy`, or use a kernel built with CONFIG_NFT_TPROXY (on WSL: `wsl --update`)"
	}
	return e
}

// report is how init tells Postern of err, which may be nil.
func report(err error) message {
	if err == nil {
		return message{}
	}
	e := asError(err)
	return message{"error": {e.Message}, "hint": {e.Remedy}}.withInt("status", e.Status).withInt("errno", int(e.errno))
}

// failure is the reverse of report.
func (m message) failure() error {
	if !m.has("error") {
		return nil
	}
	return &Error{Message: m.get("error"), Remedy: m.get("hint"), Status: m.getInt("status"), errno: unix.Errno(m.getInt("errno"))}
}

// explain adds to a failed set-up step what on this host is the likely cause.
func explain(err error) error {
	e := asError(err)
	if e.Remedy != "" || e.Status != 0 {
		return e
	}
	switch e.errno {
	case unix.EPERM, unix.EACCES:
		explainDenial(e)
	case unix.ENOSPC:
		e.Remedy = "a limit on namespaces is used up or zero: see `sysctl user`, and raise user.max_user_namespaces, " +
			"user.max_net_namespaces, user.max_mnt_namespaces or user.max_pid_namespaces"
	case unix.ENOSYS:
		e.Remedy = "Postern needs Linux 5.12 or later, and no seccomp filter that hides its calls"
	case unix.EOPNOTSUPP:
		e.Remedy = "the kernel may lack a module: try `sudo modprobe veth`"
	}
	return e
}

func explainDenial(e *Error) {
	plain := os.Geteuid() != 0
	switch {
	case plain && kernelSetting("apparmor_restrict_unprivileged_userns") == "1":
		// Ubuntu lets the namespace be made, and then denies every capability in it.
		e.Message = "AppArmor restricts user namespaces on this host: " + e.Message
		e.Remedy = appArmorRemedy()
	case plain && kernelSetting("unprivileged_userns_clone") == "0":
		e.Remedy = "user namespaces are turned off: run `sudo sysctl kernel.unprivileged_userns_clone=1`"
	default:
		e.Remedy = "a container or sandbox around Postern must allow user namespaces and a new /proc; for Docker, add " +
			"--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined; " +
			"for `postern run`, add --nested"
	}
}

func appArmorRemedy() string {
	program, err := os.Executable()
	if err != nil || strings.ContainsAny(program, `'"\`) {
		program = "/usr/local/bin/postern"
	}
	return "give Postern a profile that allows them:\n" +
		`  echo 'abi <abi/4.0>, profile postern "` + program + `" flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/postern` + "\n" +
		"  sudo apparmor_parser -r /etc/apparmor.d/postern"
}

func kernelSetting(name string) string {
	value, _ := os.ReadFile("/proc/sys/kernel/" + name)
	return strings.TrimSpace(string(value))
}
