package gateway

import (
	"bytes"
	"errors"

	"golang.org/x/crypto/cryptobyte"
)

// An opening is what a client's first bytes turn out to be.
type opening uint8

const (
	incomplete opening = iota
	opaque
	plainHTTP
	clientHello
)

const (
	alertRecord         = 21
	handshakeRecord     = 22
	clientHelloMessage  = 1
	serverNameExtension = 0
)

var errBadHello = errors.New("the TLS ClientHello is malformed")

// sniffTLS reads a ClientHello, which may span records, and returns its server name if it has one.
// What starts like TLS and cannot be read is an error, since an origin might find a name in it.
func sniffTLS(data []byte) (opening, string, error) {
	if !mayBeTLS(data) {
		return opaque, "", nil
	}
	var message []byte
	for records := cryptobyte.String(data); ; {
		var kind uint8
		var fragment, body cryptobyte.String
		if !records.ReadUint8(&kind) || !records.Skip(2) || !records.ReadUint16LengthPrefixed(&fragment) {
			return incomplete, "", nil
		}
		if kind != handshakeRecord || fragment.Empty() {
			return clientHello, "", errBadHello
		}
		if message == nil {
			message = fragment[:len(fragment):len(fragment)]
		} else {
			message = append(message, fragment...)
		}
		if message[0] != clientHelloMessage {
			return clientHello, "", errBadHello
		}
		if rest := cryptobyte.String(message[1:]); rest.ReadUint24LengthPrefixed(&body) {
			name, err := serverName(body)
			return clientHello, name, err
		}
	}
}

// mayBeTLS also takes the odd openings that lenient servers let pass: another record version, and
// a warning before the hello. Binary protocols that start with a length of 21 or 22 differ by byte 6.
func mayBeTLS(data []byte) bool {
	is := func(i int, b byte) bool { return i >= len(data) || data[i] == b }
	return is(0, handshakeRecord) && (is(1, 3) || is(5, clientHelloMessage)) ||
		is(0, alertRecord) && is(3, 0) && is(4, 2)
}

func serverName(hello cryptobyte.String) (string, error) {
	const versionAndRandom = 2 + 32
	var skipped, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&skipped) ||
		!hello.ReadUint16LengthPrefixed(&skipped) || !hello.ReadUint8LengthPrefixed(&skipped) {
		return "", errBadHello
	}
	if !hello.Empty() && (!hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty()) {
		return "", errBadHello
	}
	var name cryptobyte.String
	for !extensions.Empty() {
		var kind uint16
		var body, list cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&body) {
			return "", errBadHello
		}
		if kind != serverNameExtension {
			continue
		}
		// With two names, Postern could judge one while the origin serves the other.
		var nameType uint8
		if name != nil || !body.ReadUint16LengthPrefixed(&list) || !body.Empty() ||
			!list.ReadUint8(&nameType) || nameType != 0 || !list.ReadUint16LengthPrefixed(&name) || name.Empty() || !list.Empty() {
			return "", errBadHello
		}
	}
	return string(name), nil
}

// sniffHTTP tells a request from other protocols by its first line. It errs towards HTTP, which is
// then parsed strictly.
func sniffHTTP(data []byte) opening {
	line, _, whole := bytes.Cut(bytes.TrimLeft(data, "\r\n"), []byte("\n"))
	method, _, _ := bytes.Cut(line, []byte(" "))
	switch {
	case bytes.Contains(line, []byte("HTTP/")):
		return plainHTTP
	case whole || bytes.ContainsFunc(method, func(r rune) bool { return r < '!' || r > '~' }):
		return opaque
	default:
		return incomplete
	}
}
