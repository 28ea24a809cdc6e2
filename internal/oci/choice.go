package oci

// A container's policy is chosen by bind mounts of /dev/null, such as /dev/null:/.postern/project/ci.
// Only whoever creates the container can make one. An image sets variables, labels, annotations and
// volumes, and under Podman even tmpfs mounts.

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/postern-sh/postern/internal/kept"
)

const (
	choiceDir = "/.postern/"
	// rulesVariable carries a one-off's rules, which are too long for a path. It counts only
	// beside a mount that names its digest.
	rulesVariable = "POSTERN_RULES"
	// maxRules keeps the variable inside the 128 KiB that Linux allows one argument.
	maxRules = 120 << 10
)

// A Choice is what a container's creator asks for.
type Choice struct {
	Name, Project, Group string
	kept.Own
}

// RunFlags returns the flags of docker run or podman run that make this choice.
func (c Choice) RunFlags() ([]string, error) {
	rules, err := json.Marshal(c.Own)
	if err != nil {
		return nil, err
	}
	if len(rules) > maxRules {
		return nil, fmt.Errorf("the rules take %d KiB, and a command line holds %d: put them in a project", len(rules)>>10, maxRules>>10)
	}
	flags := []string{"--runtime", RuntimeName, "--network", "none", "--env", rulesVariable + "=" + string(rules)}
	for _, mark := range [][2]string{{"name", c.Name}, {"project", c.Project}, {"group", c.Group}, {"rules", digest(string(rules))}} {
		key, value := mark[0], mark[1]
		if strings.ContainsAny(value, "/:") || strings.HasPrefix(value, ".") {
			return nil, fmt.Errorf("%q cannot be a %s", value, key)
		}
		if value != "" {
			flags = append(flags, "--volume", os.DevNull+":"+choiceDir+key+"/"+value)
		}
	}
	return flags, nil
}

func digest(text string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
}

// readChoice returns a container's choice, and its other mounts.
func readChoice(mounts []specs.Mount, env []string) (c Choice, others []specs.Mount, err error) {
	var rules string
	fields := map[string]*string{"name": &c.Name, "project": &c.Project, "group": &c.Group, "rules": &rules}
	for _, m := range mounts {
		rest, ours := strings.CutPrefix(path.Clean(m.Destination)+"/", choiceDir)
		if !ours {
			others = append(others, m)
			continue
		}
		key, value, _ := strings.Cut(strings.TrimSuffix(rest, "/"), "/")
		field := fields[strings.ToLower(key)]
		switch {
		case m.Source != os.DevNull || field == nil || value == "":
			return c, nil, fmt.Errorf("the mount at %q chooses nothing: write /dev/null:%sproject/NAME, or group or name", m.Destination, choiceDir)
		case *field != "":
			return c, nil, fmt.Errorf("the container chooses its %s twice: %q and %q", key, *field, value)
		}
		*field = value
	}
	if rules != "" {
		c.Own, err = readRules(env, rules)
	}
	return c, others, err
}

func readRules(env []string, want string) (own kept.Own, err error) {
	for _, entry := range env {
		if rules, ok := strings.CutPrefix(entry, rulesVariable+"="); ok && digest(rules) == want {
			err = json.Unmarshal([]byte(rules), &own)
			return own, err
		}
	}
	return own, errors.New(rulesVariable + " is not as postern docker run set it")
}
