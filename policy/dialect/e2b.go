package dialect

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/internal/tree"
)

// E2B's SDKs spell each key in two ways.
var (
	e2bAccess = []string{"allow_internet_access", "allowInternetAccess"}
	e2bAllow  = []string{"allowOut", "allow_out"}
	e2bDeny   = []string{"denyOut", "deny_out"}
	// These are about traffic into the sandbox, and Postern lets none in.
	e2bInbound = []string{"allowPublicTraffic", "allow_public_traffic", "maskRequestHost", "mask_request_host"}
)

func e2bSign(root tree.Value) section {
	if s := find(root, "", slices.Concat(e2bAccess, e2bAllow, e2bDeny)...); s.Present() {
		return s
	}
	return find(root.Get("network"), "network.", slices.Concat(e2bAllow, e2bDeny)...)
}

// e2b translates allow_internet_access, and allowOut and denyOut, bare or under network.
// What matches neither list is allowed.
func e2b(root tree.Value, at section) policy.Spec {
	root.Get("network").Fields(slices.Concat(e2bAllow, e2bDeny, e2bInbound)...)
	var s policy.Spec
	allowed := addE2BAllows(&s, e2bList(root, e2bAllow))
	closed := slices.ContainsFunc(e2bAccess, func(key string) bool { return root.Get(key).Present() && !root.Get(key).Bool() })
	for _, item := range e2bList(root, e2bDeny) {
		switch target := bare(item.Text()); {
		case target.Kind != policy.KindNetwork:
			item.Fail(item.path+": "+policy.Quote(item.Text())+" is not an IPv4 address or network", "write 198.51.100.7 or 198.51.100.0/24; denyOut takes no names")
		case target.Network.Bits() == 0:
			closed = true
		case !covered(allowed, target.Network): // an allow beats a deny, however specific
			s.Deny = append(s.Deny, entry(item.Value, target, "", ""))
		}
	}
	if len(s.Deny) > 0 && slices.ContainsFunc(s.Allow, func(e policy.Entry) bool { return e.Kind != policy.KindNetwork }) {
		s.Notes = append(s.Notes, note(s.Deny[0].Place, "an address in denyOut stays refused even when a name in allowOut resolves to it"))
	}
	// A deny of `*` only cancels allows of `*`, such as a node's default.
	if star := entry(at.Value, anything, "", ""); closed && !allowed[netip.PrefixFrom(netip.IPv4Unspecified(), 0)] {
		s.Deny = append(s.Deny, star)
	} else {
		s.Allow = append(s.Allow, star)
	}
	return s
}

// e2bList returns the items of a list, under each of its spellings.
func e2bList(root tree.Value, keys []string) []section {
	var items []section
	for _, key := range keys {
		for _, list := range []section{find(root, "", key), find(root.Get("network"), "network.", key)} {
			for i, item := range list.Items() {
				items = append(items, section{item, fmt.Sprintf("%s[%d]", list.path, i)})
			}
		}
	}
	return items
}

// addE2BAllows returns the networks that it allowed.
func addE2BAllows(s *policy.Spec, items []section) map[netip.Prefix]bool {
	networks := map[netip.Prefix]bool{}
	for _, item := range items {
		target := bare(item.Text())
		if target.Kind != policy.KindNetwork && target.Kind != policy.KindExact && target.Kind != policy.KindBelow {
			item.Fail(item.path+": "+policy.Quote(item.Text())+" is not an IPv4 address, network or name", "write 198.51.100.7, 198.51.100.0/24, example.com or *.example.com")
		}
		checkAllow(item.Value, item.path+": ", target)
		e := entry(item.Value, target, "", "")
		if !target.Private() {
			s.Allow, networks[target.Network] = append(s.Allow, e), true
		} else if s.Notes == nil {
			s.Notes = []string{note(e.Place, "private addresses in allowOut, such as "+e.String()+", stay closed, as they do on E2B")}
		}
	}
	return networks
}

// covered reports whether all of p lies in one of the networks.
func covered(networks map[netip.Prefix]bool, p netip.Prefix) bool {
	for bits := range p.Bits() + 1 {
		if networks[netip.PrefixFrom(p.Addr(), bits).Masked()] {
			return true
		}
	}
	return false
}

func note(at policy.Place, text string) string { return at.Wrap(&policy.Error{Message: text}).Error() }
