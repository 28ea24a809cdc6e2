package cluster

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/node"
	"github.com/postern-sh/postern/internal/serve"
	"github.com/postern-sh/postern/internal/store/etcd"
)

const (
	keyVariable      = "POSTERN_CLUSTER_KEY"
	passwordVariable = "POSTERN_STORE_PASSWORD"
	defaultPrefix    = "postern"
	etcdPort         = "2379"
)

// settings are the flags and variables, checked.
type settings struct {
	etcd   etcd.Options
	key    [node.KeySize]byte
	listen string
	reset  bool
	// advertiseHost and advertisePort may each be empty.
	advertiseHost, advertisePort string
}

func invalid(message, hint string) error {
	return &client.Error{Code: client.CodeInvalid, Message: message, Hint: hint}
}

func readSettings(flags serve.ClusterOptions, getenv func(string) string) (s settings, err error) {
	if s.etcd.Endpoints, s.etcd.Prefix, err = parseStore(flags.Store); err != nil {
		return s, err
	}
	if s.key, err = node.ParseKey(getenv(keyVariable)); err != nil {
		return s, invalid(keyVariable+" is unset, or is not 64 hex digits", "make one with openssl rand -hex 32, and give every node the same")
	}
	if s.etcd.TLS, err = storeTLS(flags); err != nil {
		return s, err
	}
	s.listen, s.reset = cmp.Or(flags.PeerListen, serve.DefaultPeerListen), flags.StoreReset
	if flags.Advertise != "" {
		var ok bool
		if s.advertiseHost, s.advertisePort, ok = splitAddress(flags.Advertise); !ok {
			return s, invalid(fmt.Sprintf("--advertise %q is not HOST or HOST:PORT", flags.Advertise), "")
		}
	}
	s.etcd.User, s.etcd.Password = flags.StoreUser, strings.TrimRight(getenv(passwordVariable), "\r\n")
	switch {
	case s.etcd.User == "":
	case s.etcd.Password == "":
		return s, invalid("--store-user needs a password", "set "+passwordVariable)
	case s.exposed():
		return s, invalid("the password would go to etcd in the clear", "give --store-ca")
	}
	return s, nil
}

// parseStore reads etcd://HOST:PORT,...[/PREFIX]. Its errors do not repeat what may hold a password.
func parseStore(text string) (endpoints []string, prefix string, err error) {
	const scheme, hint = "etcd://", "write etcd://HOST:PORT,HOST:PORT"
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(strings.ToLower(text), scheme) {
		return nil, "", invalid("--store does not start with "+scheme, hint+", and give --store-ca for TLS")
	}
	if strings.Contains(text, "@") {
		return nil, "", invalid("--store takes no user or password", "give --store-user, and set "+passwordVariable)
	}
	members, path, _ := strings.Cut(strings.ReplaceAll(text[len(scheme):], scheme, ""), "/")
	for member := range strings.SplitSeq(members, ",") {
		host, port, ok := splitAddress(member)
		if !ok {
			return nil, "", invalid(fmt.Sprintf("--store: %q is not HOST:PORT", member), hint)
		}
		endpoints = append(endpoints, net.JoinHostPort(host, cmp.Or(port, etcdPort)))
	}
	if prefix, err = node.CheckName("prefix in etcd", cmp.Or(strings.Trim(path, "/"), defaultPrefix)); err != nil {
		return nil, "", err
	}
	return endpoints, "/" + prefix + "/", nil
}

// splitAddress reads HOST or HOST:PORT.
func splitAddress(text string) (host, port string, ok bool) {
	text = strings.TrimSpace(text)
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return text, "", text != "" && !strings.ContainsAny(text, ":/ ")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return host, port, host != "" && err == nil && number != 0
}

// exposed reports whether the traffic to etcd leaves the machine unencrypted.
func (s settings) exposed() bool {
	return s.etcd.TLS == nil && slices.ContainsFunc(s.etcd.Endpoints, func(endpoint string) bool {
		addr, _ := netip.ParseAddrPort(endpoint)
		return !addr.Addr().IsLoopback() && !strings.HasPrefix(endpoint, "localhost:")
	})
}

// storeTLS returns nil if no flag asks for TLS. The node's certificate is read for each connection,
// so that it can be renewed in place.
func storeTLS(flags serve.ClusterOptions) (*tls.Config, error) {
	if flags.StoreCA == "" && flags.StoreCert == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if flags.StoreCA != "" {
		roots, err := os.ReadFile(flags.StoreCA)
		if err != nil {
			return nil, fmt.Errorf("--store-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, invalid("--store-ca: "+flags.StoreCA+" has no certificate in PEM", "")
		}
	}
	if flags.StoreCert == "" {
		return config, nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(flags.StoreCert, flags.StoreKey)
		return &pair, err
	}
	if _, err := config.GetClientCertificate(nil); err != nil {
		return nil, fmt.Errorf("--store-cert: %w", err)
	}
	return config, nil
}
