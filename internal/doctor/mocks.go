package doctor

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/postern-sh/postern/internal/unixsock"
)

// The mock hosts. Each has a registrable domain of its own, so that only two are inspected.
const (
	allowedHost  = "allowed.test"
	refusedHost  = "refused.test"
	readOnlyHost = "read-only.test"
	secretHost   = "secret.test"
	privateHost  = "private.test"

	// Nothing is sent to these addresses: the mock proxy stands in for all origins.
	publicAddr  = "198.51.100.7"
	refusedAddr = "198.51.100.8"
	privateAddr = "10.0.0.7"

	secretVariable = "POSTERN_DOCTOR_SECRET"
	greeting       = "hello"
	authorised     = "authorised"
)

// mocks are the world as the doctor's sandbox finds it.
type mocks struct {
	dir, config, socket string
	secret              string
	proxy               net.Listener
	closers             []io.Closer

	mu     sync.Mutex
	leaked []error
}

func startMocks() (m *mocks, err error) {
	m = &mocks{secret: rand.Text()}
	if m.dir, err = os.MkdirTemp("", "postern-doctor-"); err != nil {
		return nil, err
	}
	m.config, m.socket = filepath.Join(m.dir, "config.json"), filepath.Join(m.dir, "socket")
	if err := m.start(); err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

func (m *mocks) start() error {
	socket, err := unixsock.Listen(m.socket)
	if err != nil {
		return err
	}
	m.closers = append(m.closers, socket)
	names, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		return err
	}
	m.closers = append(m.closers, names)
	go dns.ActivateAndServe(nil, names, dns.HandlerFunc(m.resolve)) //nolint:errcheck // it ends with its socket

	roots := filepath.Join(m.dir, "origin.pem")
	certificate, err := selfSigned(roots, allowedHost, readOnlyHost, secretHost)
	if err != nil {
		return err
	}
	if m.proxy, err = net.Listen("tcp4", "127.0.0.1:0"); err != nil {
		return err
	}
	m.closers = append(m.closers, m.proxy)
	origin := &http.Server{Handler: m, ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: patience}
	go origin.Serve(tunnels{m.proxy, m, &tls.Config{Certificates: []tls.Certificate{certificate}}}) //nolint:errcheck // likewise

	config, err := json.Marshal(map[string]any{
		"upstream_dns": []string{names.LocalAddr().String()}, "upstream_proxy": "http://" + m.proxy.Addr().String(), "upstream_ca": []string{roots},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(m.config, config, 0o600)
}

func (m *mocks) close() {
	for _, c := range m.closers {
		_ = c.Close()
	}
	_ = os.RemoveAll(m.dir)
}

func (m *mocks) leak(format string, args ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaked = append(m.leaked, fmt.Errorf(format, args...))
}

func (m *mocks) leaks() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return errors.Join(m.leaked...)
}

func (m *mocks) resolve(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	for _, q := range query.Question {
		addr := publicAddr
		switch strings.ToLower(q.Name) {
		case refusedHost + ".":
			m.leak("the DNS server was asked for %s", refusedHost)
		case privateHost + ".":
			addr = privateAddr
		}
		if q.Qtype == dns.TypeA {
			header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.ParseIP(addr)})
		}
	}
	_ = w.WriteMsg(reply)
}

// ServeHTTP is every origin.
func (m *mocks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet || r.Host == refusedHost {
		m.leak("an origin got %s for %s", r.Method, r.Host)
	}
	if r.Header.Get("Authorization") == "Bearer "+m.secret {
		_, _ = io.WriteString(w, authorised)
		return
	}
	_, _ = io.WriteString(w, greeting)
}

// tunnels is a parent proxy that answers each CONNECT itself, and accepts what is inside.
type tunnels struct {
	net.Listener
	mocks *mocks
	tls   *tls.Config
}

func (l tunnels) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	// A plain request for a URL is served as it is, so what was read is put back.
	r := bufio.NewReader(conn)
	if start, _ := r.Peek(len(http.MethodConnect)); string(start) != http.MethodConnect {
		return bufferedConn{conn, r}, nil
	}
	request, err := http.ReadRequest(r)
	if err != nil {
		return conn, nil
	}
	host, port, _ := net.SplitHostPort(request.Host)
	if host == refusedHost || host == refusedAddr {
		l.mocks.leak("a connection was made to %s", request.Host)
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	if port == "443" {
		return tls.Server(bufferedConn{conn, r}, l.tls), nil
	}
	return bufferedConn{conn, r}, nil
}

type bufferedConn struct {
	net.Conn
	r *bufio.Reader
}

func (c bufferedConn) Read(b []byte) (int, error) { return c.r.Read(b) }

// selfSigned makes a certificate for names, and writes it to a file for clients to trust.
func selfSigned(file string, names ...string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{DNSNames: names, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "Postern doctor"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	err = os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
