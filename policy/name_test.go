package policy_test

import (
	"strings"
	"testing"

	"github.com/postern-sh/postern/policy"
)

func TestParseHost(t *testing.T) {
	for text, want := range map[string]string{
		"Example.COM.": "example.com", "Bücher.example": "xn--bcher-kva.example", "XN--BCHER-KVA.example": "xn--bcher-kva.example",
		"ｅxample。com": "example.com", "faß.test": "xn--fa-hia.test", "_db._tcp.a.test": "_db._tcp.a.test", "r3---sn.a.test": "r3---sn.a.test", "1.2.3.x": "1.2.3.x",
		"198.51.100.7": "198.51.100.7", "198.51.100.7.": "198.51.100.7", "[::ffff:10.1.2.3]": "10.1.2.3", "::ffff:a01:203": "10.1.2.3",
	} {
		if got, err := policy.ParseHost(text); err != nil || got.String() != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", ".", "a..test", "a.test..", " a.test", "a.test\x00.b.test", "a.test\n", "a\x1b[2J.test", "a/b.test", "a.test:80", "u@a.test", "\xff.test",
		"2130706433", "0x7f000001", "0x7f.1", "127.1", "0177.0.0.1", "1.2.3.4.5", "a.0x", "１２７.０.０.１", "[1.2.3.4]", "fe80::1%eth0",
		strings.Repeat("a", 64) + ".test", strings.Repeat("a.", 126) + "test",
	} {
		if got, err := policy.ParseHost(text); err == nil {
			t.Errorf("%q: got %q, want an error", text, got)
		} else if strings.ContainsAny(err.Error(), "\x00\n\x1b") {
			t.Errorf("%q: the error holds a control character", text)
		}
	}
}
