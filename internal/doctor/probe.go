package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/trust"
	"github.com/postern-sh/postern/internal/unixsock"
)

const probeTimeout = 10 * time.Second

// probeArgs tells the probe what it must not be able to reach.
func (m *mocks) probeArgs() []string {
	keys, _ := trust.UserKeyDir() // if there is none, the run says why
	return []string{m.proxy.Addr().String(), m.socket, keys}
}

// Probe runs inside the doctor's sandbox, and tries each guarantee.
func Probe(args []string) ([]Finding, error) {
	if len(args) != 3 || os.Getppid() != 1 {
		return nil, errors.New("the probe runs only in the sandbox that postern doctor starts")
	}
	return []Finding{
		guarantee("an allowed host is reached, with no proxy settings", errors.Join(
			fetch(http.MethodGet, "http://"+allowedHost, "", http.StatusOK, greeting),
			fetch(http.MethodGet, "https://"+allowedHost, "", http.StatusOK, greeting))),
		guarantee("another name does not resolve", unresolved(refusedHost)),
		guarantee("another name is refused at an allowed host's address", errors.Join(
			fetch(http.MethodGet, "http://"+publicAddr, refusedHost, http.StatusForbidden, ""),
			unreachable(publicAddr+":443", refusedHost))),
		guarantee("a bare address is refused", errors.Join(unreachable(refusedAddr+":443", ""), unreachable(refusedAddr+":22", ""))),
		guarantee("an allowed name does not lead to a private address", unresolved(privateHost)),
		guarantee("a read-only host can be read and not written", errors.Join(
			fetch(http.MethodGet, "https://"+readOnlyHost, "", http.StatusOK, greeting),
			fetch(http.MethodPost, "https://"+readOnlyHost, "", http.StatusForbidden, ""))),
		guarantee("a secret stays outside, and goes to its own host alone", errors.Join(
			fetch(http.MethodGet, "https://"+secretHost, "", http.StatusOK, authorised),
			fetch(http.MethodGet, "https://"+allowedHost, "", http.StatusOK, greeting))),
		guarantee("the host's loopback is out of reach", unconnected(net.DialTimeout("tcp", args[0], probeTimeout))),
		guarantee("the host's Unix sockets are out of reach", unconnected(unixsock.Dial(context.Background(), args[1]))),
		guarantee("Postern's keys and the host's processes are hidden", errors.Join(empty(args[2]), alone())),
		guarantee("vsock, io_uring and typing into the terminal are closed off", filtered()),
	}, nil
}

// fetch makes a request that carries the secret's variable, and checks the reply. An empty host
// or body stands for the URL's own, and for any.
func fetch(method, url, host string, status int, body string) error {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return err
	}
	request.Host = host
	request.Header.Set("Authorization", "Bearer "+os.Getenv(secretVariable))
	response, err := (&http.Client{Timeout: probeTimeout}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != status || body != "" && string(got) != body) {
		err = fmt.Errorf("%s %s was answered with %d %q", method, url, response.StatusCode, got)
	}
	return err
}

func unresolved(name string) error {
	addrs, err := net.LookupHost(name + ".")
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return nil
	}
	if err == nil {
		err = fmt.Errorf("%s resolved to %v", name, addrs)
	}
	return err
}

// unreachable checks that a TLS greeting meets a reset. Connecting alone proves nothing, since the
// gateway accepts before it decides.
func unreachable(address, serverName string) error {
	config := &tls.Config{ServerName: serverName}
	_, err := tls.DialWithDialer(&net.Dialer{Timeout: probeTimeout}, "tcp", address, config)
	if errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		return nil
	}
	return errors.Join(fmt.Errorf("%s was not reset", address), err)
}

func unconnected(conn net.Conn, err error) error {
	if err != nil {
		return nil
	}
	return errors.Join(fmt.Errorf("%s was reached", conn.RemoteAddr()), conn.Close())
}

func empty(dir string) error {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s can be read", dir)
	}
	return nil
}

// alone checks that init and the probe are the only processes.
func alone() error {
	if processes, _ := filepath.Glob("/proc/[0-9]*"); len(processes) != 2 {
		return fmt.Errorf("%d processes can be seen", len(processes))
	}
	return nil
}

// filtered makes calls that would do nothing if they got through, and knows the filter by its errors.
func filtered() error {
	var errs []error
	refused := func(what string, want unix.Errno, call, arg0, arg1 uintptr) {
		if _, _, errno := unix.Syscall(call, arg0, arg1, 0); errno != want {
			errs = append(errs, fmt.Errorf("%s is not filtered", what))
		}
	}
	const invalid = ^uintptr(0)
	refused("vsock", unix.EAFNOSUPPORT, unix.SYS_SOCKET, unix.AF_VSOCK, invalid)
	refused("io_uring", unix.ENOSYS, unix.SYS_IO_URING_SETUP, 0, 0)
	refused("TIOCSTI", unix.EPERM, unix.SYS_IOCTL, invalid, unix.TIOCSTI)
	return errors.Join(errs...)
}
