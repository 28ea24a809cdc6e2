package e2e

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"

	"golang.org/x/crypto/cryptobyte"

	"github.com/postern-sh/postern/internal/lab"
)

// The extensions that these tests send.
const (
	extServerName = 0
	extPadding    = 21
	extKeyShare   = 51
	extECH        = 0xfe0d
)

func tlsVector(data []byte) []byte {
	return append([]byte{byte(len(data) >> 8), byte(len(data))}, data...)
}

func tlsExtension(kind uint16, data []byte) []byte {
	return append([]byte{byte(kind >> 8), byte(kind)}, tlsVector(data)...)
}

// helloMessage is a ClientHello whose name, unless empty, follows a post-quantum key share and
// the other extensions given. So it is not in the first packet of an ordinary link.
func helloMessage(name string, extensions ...[]byte) []byte {
	share := append([]byte{0x11, 0xec}, tlsVector(make([]byte, 1216))...)
	extensions = append(extensions, tlsExtension(extKeyShare, tlsVector(share)))
	if name != "" {
		entry := append([]byte{0}, tlsVector([]byte(name))...)
		extensions = append(extensions, tlsExtension(extServerName, tlsVector(entry)))
	}
	var b cryptobyte.Builder
	b.AddUint8(1)
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddBytes([]byte{3, 3})
		b.AddBytes(make([]byte, 32))               // random
		b.AddBytes([]byte{0, 0, 2, 0x13, 1, 1, 0}) // no session, one suite, no compression
		b.AddBytes(tlsVector(slices.Concat(extensions...)))
	})
	return b.BytesOrPanic()
}

// tlsRecords frames a handshake message in records of at most size bytes.
func tlsRecords(message []byte, size int) (records []byte) {
	for part := range slices.Chunk(message, size) {
		records = slices.Concat(records, []byte{22, 3, 1}, tlsVector(part))
	}
	return records
}

func helloFor(name string, extensions ...[]byte) []byte {
	return tlsRecords(helloMessage(name, extensions...), 1<<14)
}

// sendInPieces writes data, and returns as many bytes as an echo server sends back.
func sendInPieces(conn net.Conn, data []byte, size int) ([]byte, error) {
	for piece := range slices.Chunk(data, size) {
		if _, err := conn.Write(piece); err != nil {
			return nil, err
		}
	}
	echo := make([]byte, len(data))
	n, err := io.ReadFull(conn, echo)
	return echo[:n], err
}

func TestClientHelloInAnyShapeGetsOneVerdict(t *testing.T) {
	// Chromium's dummy: outer, HKDF-SHA256 with AES-128-GCM, a configuration id, a key, a payload.
	ech := tlsExtension(extECH, slices.Concat([]byte{0, 0, 1, 0, 1, 7}, tlsVector(make([]byte, 32)), tlsVector(make([]byte, 208))))
	shapes := []struct {
		name          string
		record, write int
		extension     []byte
	}{
		{"whole", 1 << 14, 1 << 14, nil},
		{"byte by byte", 1 << 14, 1, nil},
		{"two records", 700, 705, nil},
		{"two records in one write", 700, 1 << 14, nil},
		{"tiny records", 3, 1 << 14, nil},
		{"dummy ECH", 1 << 14, 1 << 14, ech},
	}
	eachUser(t, func(t *testing.T, u lab.User) {
		allowed, other := lab.NewHost(t).TCP(443, nil), lab.NewHost(t).TCP(443, nil)
		s := u.Sandbox(t, "--allow", allowed.Name)
		var sent []byte
		for _, shape := range shapes {
			hello := tlsRecords(helloMessage(allowed.Name, shape.extension), shape.record)
			sent = append(sent, hello...)
			if echo, err := sendInPieces(s.Connect(t, "tcp", allowed.AddrPort(443)), hello, shape.write); !bytes.Equal(echo, hello) {
				t.Errorf("%s: %d of %d bytes came back: %v", shape.name, len(echo), len(hello), err)
			}
			hello = tlsRecords(helloMessage(other.Name, shape.extension), shape.record)
			if echo, _ := sendInPieces(s.Connect(t, "tcp", other.AddrPort(443)), hello, shape.write); len(echo) > 0 {
				t.Errorf("%s: a refused name was answered", shape.name)
			}
		}
		if !bytes.Equal(allowed.Received(), sent) {
			t.Error("the origin got other bytes than were sent")
		}
		other.Untouched(t)
		wantReasons(t, s, slices.Repeat([]string{"no-rule"}, len(shapes))...)
	})
}
