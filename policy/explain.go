package policy

// Explain words a reason for a person. rule is the rule that decided, if one did.
func (r Reason) Explain(rule string) string {
	why := r.meaning()
	if rule != "" && (r == ReasonAllowed || r == ReasonDenied) {
		why += ": " + rule
	}
	return why
}

func (r Reason) meaning() string {
	switch r {
	case ReasonAllowed:
		return "a rule allows it"
	case ReasonNoRule:
		return "no rule allows it"
	case ReasonPort:
		return "it is allowed only on other ports"
	case ReasonDenied:
		return "a rule denies it"
	case ReasonPrivate:
		return "its address is private"
	case ReasonNode:
		return "it is the node itself, which only host_ports opens"
	case ReasonMetadata:
		return "cloud metadata is never reachable"
	case ReasonReadOnly:
		return "the host is read-only"
	case ReasonBadRequest:
		return "the host takes only certain requests"
	case ReasonNoName:
		return "the traffic showed no host name"
	case ReasonLimit:
		return "the sandbox was past one of its limits"
	}
	return string(r)
}
