package trust

import (
	"crypto/md5"  //nolint:gosec // NSS finds a trust object by these hashes
	"crypto/sha1" //nolint:gosec // as above
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// Chromium takes extra roots only from an NSS database: an SQLite table with a row for each PKCS #11
// object and a column for each attribute. NSS's own tool for making one is rarely installed.

// The attributes that a root needs, from pkcs11t.h and NSS's pkcs11n.h.
const (
	attrClass       = 0x0
	attrToken       = 0x1
	attrPrivate     = 0x2
	attrLabel       = 0x3
	attrValue       = 0x11
	attrCertType    = 0x80
	attrIssuer      = 0x81
	attrSerial      = 0x82
	attrSubject     = 0x101
	attrID          = 0x102
	attrModifiable  = 0x170
	attrServerTrust = 0xce536358
	attrClientTrust = 0xce536359
	attrCodeTrust   = 0xce53635a
	attrEmailTrust  = 0xce53635b
	attrStepUp      = 0xce536360
	attrSHA1        = 0xce5363b4
	attrMD5         = 0xce5363b5

	classCertificate = 0x1
	classTrust       = 0xce534353
	trustedIssuer    = 0xce534352
	mustVerify       = 0xce534353
)

// nssColumns lists the table's attributes as ranges. NSS fails a query that names a missing column,
// so the ranges are wider than the attributes that any version asks for.
var nssColumns = [][2]uint32{
	{0x0, 0x12}, {0x80, 0x90}, {0x100, 0x134}, {0x160, 0x172}, {0x180, 0x181}, {0x200, 0x213}, {0x600, 0x640},
	{0xce534351, 0xce53437f}, {0xce536351, 0xce536360}, {attrSHA1, attrMD5},
}

type nssObject map[uint32][]byte

// nssDatabase returns a cert9.db that trusts the roots for servers. NSS makes its other files itself.
func nssDatabase(r roots) []byte {
	var objects []nssObject
	for _, cert := range r.parsed() {
		objects = append(objects, nssObjects(cert)...)
	}
	return nssTable("nssPublic", objects)
}

// nssObjects returns a certificate, and the object that says how far it is trusted.
func nssObjects(cert *x509.Certificate) []nssObject {
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no, label := []byte{1}, []byte{0}, []byte("Postern "+alias(cert))
	serial, _ := asn1.Marshal(cert.SerialNumber)             // a parsed number always encodes
	sumSHA1, sumMD5 := sha1.Sum(cert.Raw), md5.Sum(cert.Raw) //nolint:gosec // see the imports
	return []nssObject{{
		attrClass: number(classCertificate), attrToken: yes, attrPrivate: no, attrModifiable: yes, attrLabel: label,
		attrIssuer: cert.RawIssuer, attrSerial: serial,
		attrCertType: number(0), attrValue: cert.Raw, attrSubject: cert.RawSubject, attrID: sumSHA1[:],
	}, {
		attrClass: number(classTrust), attrToken: yes, attrPrivate: no, attrModifiable: yes, attrLabel: label,
		attrIssuer: cert.RawIssuer, attrSerial: serial,
		attrSHA1: sumSHA1[:], attrMD5: sumMD5[:], attrStepUp: no, attrServerTrust: number(trustedIssuer),
		attrClientTrust: number(mustVerify), attrCodeTrust: number(mustVerify), attrEmailTrust: number(mustVerify),
	}}
}

func nssTable(name string, objects []nssObject) []byte {
	columns := []string{"id INTEGER PRIMARY KEY"} // which SQLite takes from the row's number
	rows := slices.Repeat([][]any{{nil}}, len(objects))
	for _, span := range nssColumns {
		for attr := span[0]; attr <= span[1]; attr++ {
			columns = append(columns, fmt.Sprintf("a%x", attr))
			for i, object := range objects {
				rows[i] = append(rows[i], object[attr])
			}
		}
	}
	return sqliteFile(name, "CREATE TABLE "+name+" ("+strings.Join(columns, ", ")+")", rows)
}
