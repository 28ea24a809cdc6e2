package gateway

import (
	"bytes"
	"errors"
	"net/netip"

	"golang.org/x/crypto/cryptobyte"

	"github.com/postern-sh/postern/policy"
)

// SOCKS5 is RFC 1928, and its passwords are RFC 1929.
const (
	socksVersion = 5
	socksConnect = 1

	socksNoAuth   = 0
	socksPassword = 2
	socksNoMethod = 0xff

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksGranted     = 0
	socksNotAllowed  = 2
	socksUnreachable = 4
	socksBadCommand  = 7
	socksBadAddress  = 8
)

var (
	errShort        = errors.New("the message is not whole yet")
	errSOCKSCommand = errors.New("only CONNECT is supported")
)

// socksOffers reads a greeting, and reports whether it offers method.
func socksOffers(data []byte, method byte) (offered bool, rest []byte, whole bool) {
	var methods cryptobyte.String
	s := cryptobyte.String(data)
	whole = s.Skip(1) && s.ReadUint8LengthPrefixed(&methods)
	return bytes.IndexByte(methods, method) >= 0, s, whole
}

func socksCredential(data []byte) (user, password string, rest []byte, whole bool) {
	var u, p cryptobyte.String
	s := cryptobyte.String(data)
	whole = s.Skip(1) && s.ReadUint8LengthPrefixed(&u) && s.ReadUint8LengthPrefixed(&p)
	return string(u), string(p), s, whole
}

func socksTarget(data []byte) (host policy.Host, port uint16, rest []byte, err error) {
	var version, command, kind uint8
	var address []byte
	s := cryptobyte.String(data)
	whole := s.ReadUint8(&version) && s.ReadUint8(&command) && s.Skip(1) && s.ReadUint8(&kind)
	switch kind {
	case socksIPv4:
		whole = whole && s.ReadBytes(&address, 4)
	case socksIPv6:
		whole = whole && s.ReadBytes(&address, 16)
	case socksName:
		whole = whole && s.ReadUint8LengthPrefixed((*cryptobyte.String)(&address))
	}
	if !whole || !s.ReadUint16(&port) {
		return host, 0, nil, errShort
	}
	if version != socksVersion || command != socksConnect || port == 0 {
		return host, 0, nil, errSOCKSCommand
	}
	if addr, ok := netip.AddrFromSlice(address); ok && kind != socksName {
		return policy.Host{Addr: addr.Unmap()}, port, s, nil
	}
	host, err = policy.ParseHost(string(address))
	return host, port, s, err
}

func (f *flow) readSOCKSMethods(data []byte, err error) (more bool) {
	switch offered, rest, whole := socksOffers(data, socksNoAuth); {
	case !whole:
		return needMore(&f.conn, data, err)
	case !offered:
		finish(&f.conn, []byte{socksVersion, socksNoMethod})
	default:
		f.conn.Reply([]byte{socksVersion, socksNoAuth})
		f.expect((*flow).readSOCKSRequest, rest)
	}
	return false
}

func (f *flow) readSOCKSRequest(data []byte, ended error) (more bool) {
	switch host, port, rest, err := socksTarget(data); {
	case errors.Is(err, errShort):
		return needMore(&f.conn, data, ended)
	case errors.Is(err, errSOCKSCommand):
		finish(&f.conn, socksStatus(socksBadCommand))
	case err != nil:
		finish(&f.conn, socksStatus(socksBadAddress))
	default:
		f.tunnel(host, port, rest, socksReply)
	}
	return false
}

func socksReply(d decision) []byte {
	switch {
	case !d.Allowed:
		return socksStatus(socksNotAllowed)
	case d.failure != nil:
		return socksStatus(socksUnreachable)
	default:
		return socksStatus(socksGranted)
	}
}

func socksStatus(status byte) []byte {
	return []byte{socksVersion, status, 0, socksIPv4, 0, 0, 0, 0, 0, 0}
}
