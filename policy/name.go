package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// A Name is a normalised DNS name: lower-case ASCII or punycode, with no final dot. "" is no name.
type Name string

// The limits of RFC 1035, section 2.3.4.
const (
	maxName  = 253
	maxLabel = 63
)

var (
	errNumericName = errors.New("its last label is a number")
	errLongName    = errors.New("it is longer than 253 characters")
)

// idnaProfile maps names as browsers do, but lets underscores through for SRV and TXT names.
var idnaProfile = sync.OnceValue(func() *idna.Profile {
	return idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())
})

// ParseName normalises s. Letter case, a final dot, and Unicode or punycode spelling change nothing.
// It does not allocate if s is clean already.
func ParseName(s string) (Name, error) {
	name, err := normalise(s)
	if err != nil {
		return "", fmt.Errorf("%s is not a valid name: %w", Quote(s), err)
	}
	return name, nil
}

func normalise(s string) (Name, error) {
	if len(s) > maxName*utf8.UTFMax {
		return "", errLongName
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII }) {
		ascii, err := idnaProfile().ToASCII(s)
		if err != nil || !utf8.ValidString(s) {
			return "", errors.New("it has no punycode spelling")
		}
		s = ascii
	}
	s = strings.TrimSuffix(strings.ToLower(s), ".")
	if len(s) > maxName {
		return "", errLongName
	}
	for label := range strings.SplitSeq(s, ".") {
		if err := checkLabel(label); err != nil {
			return "", err
		}
	}
	if isNumber(s[strings.LastIndexByte(s, '.')+1:]) {
		return "", errNumericName
	}
	return Name(s), nil
}

func checkLabel(label string) error {
	if label == "" {
		return errors.New("it has an empty label")
	}
	if len(label) > maxLabel {
		return errors.New("it has a label longer than 63 characters")
	}
	for i := range len(label) {
		if c := label[i]; (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
			return fmt.Errorf("it holds the character %q", c)
		}
	}
	return nil
}

// isNumber reports whether inet_aton would read the label as a number. Refusing those keeps
// 2130706433 and 0x7f.1 from passing as names and then being dialled as addresses by a parent proxy.
func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.TrimLeft(hex, "0123456789abcdef") == ""
	}
	return strings.TrimLeft(label, "0123456789") == ""
}

// parent returns n less its first label, or "" if n has only one.
func (n Name) parent() Name {
	_, rest, _ := strings.Cut(string(n), ".")
	return Name(rest)
}

// below reports whether n is a name under suffix, at any depth.
func (n Name) below(suffix Name) bool {
	cut := len(n) - len(suffix)
	return cut > 1 && n[cut-1] == '.' && n[cut:] == suffix
}

// A Host is a name or an address, never both.
type Host struct {
	Name Name
	Addr netip.Addr
}

// ParseHost reads a Host header, TLS server name or CONNECT target, less its port. An IPv4 address
// in IPv6 spelling becomes that IPv4 address; octal, hexadecimal and short spellings fail.
func ParseHost(s string) (Host, error) {
	name, err := normalise(s)
	if err == nil {
		return Host{Name: name}, nil
	}
	text := strings.TrimSuffix(s, ".")
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' && strings.Contains(s, ":") {
		text = s[1 : len(s)-1]
	}
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return Host{Addr: addr.Unmap()}, nil
	}
	return Host{}, fmt.Errorf("%s is not a valid name or address: %w", Quote(s), err)
}

// String returns the name or the address, or "" for the zero Host.
func (h Host) String() string {
	if h.Name == "" && h.Addr.IsValid() {
		return h.Addr.String()
	}
	return string(h.Name)
}
