package dialect

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/internal/tree"
)

const (
	loamMaxRules = 1000
	loamDefaults = "broad" // the set that {"include": "defaults"} stands for
)

// loam translates {"egress": [{"include": "defaults"}, {"domain": "github.com", "action": "allow"}]}.
func loam(_ tree.Value, list section) policy.Spec {
	s := policy.Spec{DNSRefusal: "refused"}
	if !list.IsList() {
		// Null is not taken for the empty list, which opens everything.
		list.Fail(list.path+" must be a list of rules", "an empty list, [], allows the whole internet")
	}
	defaults, _ := policy.Config{}.Set(loamDefaults) // it is built in
	count := 0
	for i, item := range list.Items() {
		prefix := fmt.Sprintf("%s: rule %d: ", list.path, i)
		if !item.IsMap() {
			item.Fail(prefix+"a rule is a mapping", `write {"domain": "example.com", "action": "allow"}`)
		}
		if item.Get("include").Present() {
			item.Fields("include")("include").Choice("defaults")
			e := entry(item, policy.Target{Kind: policy.KindSet, Name: loamDefaults}, "", "")
			e.Inline = true
			s.Allow, count = append(s.Allow, e), count+len(defaults.Entries)
		} else {
			addLoamRule(&s, item, prefix)
			count++
		}
		if count > loamMaxRules {
			item.Fail(prefix+"more than the limit of 1,000 rules, with the defaults expanded", "")
		}
	}
	if count == 0 {
		s.Allow = []policy.Entry{entry(list.Value, anything, "", "")}
	}
	return s
}

func addLoamRule(s *policy.Spec, item tree.Value, prefix string) {
	field := item.Fields("domain", "action", "ports")
	target := loamDomain(item, field("domain").Text(), prefix)
	var ports []string
	for _, port := range field("ports").Items() {
		if n, err := strconv.ParseUint(port.Text(), 10, 16); err != nil || n == 0 {
			port.Fail(prefix+"invalid port "+policy.Quote(port.Text()), "write a number from 1 to 65535")
		}
		ports = append(ports, port.Text())
	}
	switch action := field("action").Text(); {
	case strings.EqualFold(action, "allow") && ports == nil:
		checkAllow(item, prefix, target)
		s.Allow = append(s.Allow, entry(item, target, "", ""))
	case strings.EqualFold(action, "allow"):
		checkAllow(item, prefix, target)
		s.Allow = append(s.Allow, entry(item, target, strings.Join(ports, ","), "tcp"))
	case !strings.EqualFold(action, "deny"):
		item.Fail(prefix+"invalid action "+policy.Quote(action), "write allow or deny")
	case ports != nil:
		item.Fail(prefix+"a deny takes no ports", "remove the ports: a deny covers them all")
	default:
		s.Deny = append(s.Deny, entry(item, target, "", ""))
	}
}

func loamDomain(item tree.Value, domain, prefix string) policy.Target {
	target, invalid := bare(domain), prefix+"invalid domain "+policy.Quote(domain)
	switch target.Kind {
	case policy.KindExact, policy.KindBelow:
	case policy.KindAnything:
		target.Kind = policy.KindAnyName
	case policy.KindNetwork:
		item.Fail(invalid+": an address is not a name", "write the host's name, or use Postern's own format, which takes addresses")
	default:
		item.Fail(invalid, "write example.com, *.example.com or *")
	}
	return target
}
