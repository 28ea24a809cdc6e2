package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/postern-sh/postern/policy"
)

// A tape is a connection that plays bytes to its reader, and keeps what is written.
type tape struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *tape) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *tape) Write(p []byte) (int, error) { return c.out.Write(p) }

func hello(t testing.TB, name string) []byte {
	c := &tape{in: bytes.NewReader(nil)}
	if err := tls.Client(c, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake(); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return c.out.Bytes()
}

func inRecords(hello []byte, size int) (records []byte) {
	for part := range slices.Chunk(hello[5:], size) {
		records = append(append(records, handshakeRecord, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return records
}

func TestAHelloIsReadHoweverItIsCut(t *testing.T) {
	for _, size := range []int{1, 3, 100, 1 << 14} {
		data := inRecords(hello(t, "example.com"), size)
		for n := 0; n < len(data); n += 1 + n/50 {
			if kind, _, err := sniffTLS(data[:n]); kind != incomplete || err != nil {
				t.Fatalf("%d bytes in records of %d: %v, %v", n, size, kind, err)
			}
		}
		sent := bytes.Clone(data)
		if kind, name, err := sniffTLS(data); kind != clientHello || name != "example.com" || err != nil || !bytes.Equal(data, sent) {
			t.Errorf("records of %d: %v, %q, %v", size, kind, name, err)
		}
	}
}

func TestSniffHTTP(t *testing.T) {
	for text, want := range map[string]opening{
		"": incomplete, "GE": incomplete, "GET /a": incomplete, "\r\n": incomplete,
		"GET / HTTP/1.1": plainHTTP, "\r\nget / HTTP/1.0\n": plainHTTP, "PRI * HTTP/2.0\r\n": plainHTTP,
		"SSH-2.0-x y\r\n": opaque, "\x00\x01": opaque,
	} {
		if got := sniffHTTP([]byte(text)); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

// Whatever name a TLS server would find, Postern must have found the same, or refused.
func FuzzHelloAgainstCryptoTLS(f *testing.F) {
	f.Add(hello(f, "example.com"))
	f.Add(hello(f, ""))
	f.Add(inRecords(hello(f, "a.b.example"), 7))
	f.Add(append([]byte{21, 3, 1, 0, 2, 1, 90}, hello(f, "after.a.warning.example")...))
	f.Add(append([]byte{22, 2, 0}, hello(f, "odd.version.example")[3:]...))
	f.Fuzz(func(t *testing.T, data []byte) {
		kind, got, err := sniffTLS(data)
		var want string
		_ = tls.Server(&tape{in: bytes.NewReader(data)}, &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			want = h.ServerName
			return nil, io.EOF
		}}).Handshake()
		if want != "" && err == nil && got != want {
			t.Errorf("sniffed %v %q, but crypto/tls found %q", kind, got, want)
		}
	})
}

func FuzzProxyGreeting(f *testing.F) {
	f.Add([]byte("CONNECT Example.com.:443 HTTP/1.1\r\nHost: x\r\n\r\nrest"))
	f.Add([]byte("CONNECT [::ffff:198.51.100.7]:22 HTTP/1.0\n\n"))
	f.Add([]byte("\x05\x01\x00\x03\x0bexample.com\x01\xbb"))
	f.Add([]byte("\x05\x01\x00\x01\xc6\x33\x64\x07\x00\x50"))
	f.Fuzz(func(t *testing.T, data []byte) {
		check := func(h policy.Host, port uint16, err error) {
			if again, _ := policy.ParseHost(h.String()); err == nil && (port == 0 || again != h || h == policy.Host{}) {
				t.Errorf("%q gave the target %v:%d", data, h, port)
			}
		}
		if head, rest, whole := cutHead(data); whole && len(head)+len(rest) == len(data) {
			check(connectTarget(head))
		} else if whole {
			t.Errorf("%q was cut into %q and %q", data, head, rest)
		}
		host, port, _, err := socksTarget(data)
		check(host, port, err)
		socksOffers(data, socksPassword)
		socksCredential(data)
		sniffHTTP(data)
	})
}
