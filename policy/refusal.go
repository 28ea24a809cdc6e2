package policy

import (
	"encoding/json"
	"net"
	"strconv"
	"strings"
)

// Refusal words a refusal for the program that was refused. Port 0 is left out.
func Refusal(h Host, port uint16, v Verdict) string {
	where := h.String()
	if port != 0 {
		where = net.JoinHostPort(where, strconv.Itoa(int(port)))
	}
	message := where + " is not allowed by the network policy"
	switch v.Reason {
	case ReasonReadOnly:
		message = h.String() + " is read-only under the network policy"
	case ReasonBadRequest:
		message = "this request to " + message
	case ReasonPrivate:
		message += ": its address is private"
	case ReasonNode:
		message += ": it is the node itself"
	case ReasonMetadata:
		message += ": it is a cloud metadata service"
	case ReasonNoName:
		message += ": the traffic shows no host name"
	case ReasonLimit:
		message += ": the sandbox is past one of its limits"
	}
	if v.Detail != "" {
		message += ": " + v.Detail
	}
	return message
}

// RefusalJSON returns the usual body of the 403 that carries message.
func RefusalJSON(message string) []byte {
	return fillJSON(`{"error":{"code":"permission_denied","message":%s}}`, message)
}

// ErrorFor returns message as the body of an error that this client shows to its user. The body is
// nil if the client needs no form of its own.
func ErrorFor(userAgent, message string) (contentType string, body []byte) {
	product, _, _ := strings.Cut(strings.ReplaceAll(lowerASCII(userAgent), " ", "/"), "/")
	switch product {
	case "git", "jgit", "ruby,":
		return "text/plain; charset=utf-8", []byte(message + "\n")
	case "git-lfs":
		body = fillJSON(`{"message":%s}`, message)
	case "npm", "pnpm", "yarn", "bun":
		body = fillJSON(`{"error":%s}`, message)
	case "cargo":
		body = fillJSON(`{"errors":[{"detail":%s}]}`, message)
	}
	return "application/json", body
}

func fillJSON(form, message string) []byte {
	quoted, _ := json.Marshal(message) // a string always marshals
	return []byte(strings.Replace(form, "%s", string(quoted), 1) + "\n")
}
