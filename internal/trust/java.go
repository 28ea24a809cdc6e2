package trust

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"path/filepath"
	"slices"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

// A JVM reads the store in its own home, unless an option names another. The only variables that
// pass options to every JVM also make it print a line on stderr. So the store of each JDK that can be
// found is covered, and the variable is kept for JDKs that cannot.
const (
	javaVariable = "JAVA_TOOL_OPTIONS"
	javaOption   = "-Djavax.net.ssl.trustStore="
)

// Where packages, and under a home where version managers and build tools, put their JDKs.
var (
	systemJDKs = []string{"/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/opt/java"}
	userJDKs   = []string{".sdkman/candidates/java", ".gradle/jdks", ".jdks", ".asdf/installs/java", ".local/share/mise/installs/java"}
)

// javaStores returns the trust stores of the JDKs in a tree, and one that the variable names.
func (t tree) javaStores(env []string) []string {
	parents := slices.Clone(systemJDKs)
	for _, dir := range userJDKs {
		parents = append(parents, filepath.Join(getenv(env, "HOME"), dir))
	}
	homes := append(t.list(parents...), getenv(env, "JAVA_HOME"))
	for _, dir := range filepath.SplitList(getenv(env, "PATH")) {
		homes = append(homes, t.homeOf(filepath.Join(dir, "java"))...)
	}
	stores := t.storesIn(homes)
	for _, option := range strings.Fields(getenv(env, javaVariable)) {
		if store, ok := strings.CutPrefix(option, javaOption); ok {
			stores = t.files(append(stores, store))
		}
	}
	return stores
}

// homeOf returns the directory above a program's bin directory, if the program exists.
func (t tree) homeOf(program string) (homes []string) {
	for _, file := range t.files([]string{program}) {
		homes = append(homes, filepath.Dir(filepath.Dir(file)))
	}
	return homes
}

func (t tree) storesIn(homes []string) []string {
	var stores []string
	for _, home := range slices.DeleteFunc(homes, func(home string) bool { return home == "" }) {
		for _, dir := range t.dirs(home+"/lib/security", home+"/jre/lib/security") {
			stores = append(stores, dir+"/cacerts", dir+"/jssecacerts")
		}
	}
	slices.Sort(stores)
	return t.files(slices.Compact(stores))
}

// javaEnv returns the variable that makes any JVM use store. The user's own options follow, and win.
func javaEnv(store string, env []string) string {
	if strings.ContainsAny(store, " \t'") {
		store = `"` + store + `"`
	}
	return strings.TrimSpace(javaVariable + "=" + javaOption + store + " " + getenv(env, javaVariable))
}

// javaStore encodes roots as PKCS #12 with no password, as JDKs ship their own since version 18.
func javaStore(r roots) ([]byte, error) {
	var entries []pkcs12.TrustStoreEntry
	for _, cert := range r.distinct().parsed() {
		// A JVM keeps one entry for each alias, and subjects repeat.
		entries = append(entries, pkcs12.TrustStoreEntry{Cert: cert, FriendlyName: alias(cert)})
	}
	return pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
}

func alias(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:8])
}

// readJava returns the certificates in Java stores. JKS and passwordless PKCS #12 both hold them as
// plain DER, which starts with a tag and a two-byte length, so neither container needs parsing.
func (t tree) readJava(stores []string) (found roots) {
	const header = 4
	for _, store := range stores {
		for data := t.read(store); len(data) > header; data = data[1:] {
			size := header + int(binary.BigEndian.Uint16(data[2:]))
			if data[0] != 0x30 || data[1] != 0x82 || size > len(data) {
				continue
			}
			if _, err := x509.ParseCertificate(data[:size]); err == nil {
				found, data = append(found, data[:size]), data[size-1:]
			}
		}
	}
	return found
}
