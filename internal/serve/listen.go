package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/unixsock"
)

func isPath(address string) bool {
	return strings.HasPrefix(address, "unix://") || !strings.Contains(address, ":") || address[0] == '/'
}

// listen opens the listeners. There is always a Unix socket, since the first token is made there.
func (d *daemon) listen(ctx context.Context) ([]net.Listener, error) {
	if d.TLSCert != "" {
		if err := d.certificate.load(d.TLSCert, d.TLSKey); err != nil {
			return nil, err
		}
	}
	addresses := d.Listen
	if !slices.ContainsFunc(addresses, isPath) {
		if err := unixsock.OwnDir(client.RuntimeDir()); err != nil {
			return nil, err
		}
		addresses = append([]string{client.DefaultSocket()}, addresses...)
	}
	var listeners []net.Listener
	for _, address := range addresses {
		open := d.listenTCP
		if isPath(address) {
			open = listenUnix
		}
		listener, shown, err := open(ctx, address)
		if err != nil {
			return nil, err
		}
		d.closers = append(d.closers, func() error { _ = listener.Close(); return nil }) // the server may have closed it
		d.Log.Info("listening", "address", shown)
		listeners = append(listeners, listener)
	}
	return listeners, nil
}

func listenUnix(_ context.Context, address string) (net.Listener, string, error) {
	path := strings.TrimPrefix(address, "unix://")
	if strings.Trim(path, "0123456789") == "" {
		return nil, "", &client.Error{
			Code: client.CodeInvalid, Message: fmt.Sprintf("--listen %q is not an address", address), Hint: "write HOST:PORT, or the path of a socket",
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, "", err
	}
	listener, err := unixsock.Listen(path)
	return listener, path, err
}

// listenTCP speaks TLS if there is a certificate, unless the address starts with http://.
func (d *daemon) listenTCP(ctx context.Context, address string) (net.Listener, string, error) {
	hostPort, plain := strings.CutPrefix(address, "http://")
	hostPort, secure := strings.CutPrefix(hostPort, "https://")
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", strings.TrimSuffix(hostPort, "/"))
	if err != nil {
		return nil, "", err
	}
	bound := listener.Addr().(*net.TCPAddr)
	d.node.Engine().Reserve(uint16(bound.Port)) // for as long as the engine lasts
	switch {
	case d.TLSCert != "" && !plain:
		config := &tls.Config{GetCertificate: d.certificate.get, MinVersion: tls.VersionTLS12}
		return tls.NewListener(listener, config), "https://" + bound.String(), nil
	case bound.IP.IsLoopback() && !secure:
		return listener, "http://" + bound.String(), nil
	}
	return nil, "", errors.Join(&client.Error{
		Code: client.CodeInvalid, Message: address + " would carry tokens in the clear",
		Hint: "give --tls-cert and --tls-key, or listen on 127.0.0.1",
	}, listener.Close())
}

// A certificate is the API's, which SIGHUP renews.
type certificate struct {
	current atomic.Pointer[tls.Certificate]
}

func (c *certificate) load(certFile, keyFile string) error {
	loaded, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return fmt.Errorf("the API's certificate: %w", err)
	}
	c.current.Store(&loaded)
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return c.current.Load(), nil
}
