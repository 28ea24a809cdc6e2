package node

import (
	"crypto/rand"
	"strings"

	"github.com/postern-sh/postern/client"
)

// maxName fits the names that Docker and Kubernetes make.
const maxName = 128

// fold makes names that differ only in case or surrounding spaces the same name.
func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// CheckName returns the name of a sandbox, project or group in its one spelling. Such a name is
// safe as a file name, in a URL and in a suggested command.
func CheckName(kind, name string) (string, error) {
	name = fold(name)
	odd := strings.ContainsFunc(name, func(r rune) bool { return !isLowerOrDigit(r) && !strings.ContainsRune("-_.", r) })
	if name == "" || len(name) > maxName || odd || !isLowerOrDigit(rune(name[0])) {
		return "", hinted(fail(client.CodeInvalid, "%.140q is not a name for a %s", name, kind),
			"use up to %d letters, digits, dashes, dots and underscores, and start with a letter or digit", maxName)
	}
	return name, nil
}

func isLowerOrDigit(r rune) bool { return 'a' <= r && r <= 'z' || '0' <= r && r <= '9' }

// NewName returns a name for a sandbox that was given none. Its 40 random bits are short enough to
// type, and rarely meet another's.
func NewName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:8]) }
