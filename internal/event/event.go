// Package event records what sandboxes did on the network, and sums it up.
package event

import (
	"net/netip"
	"time"
)

// Stage says at which point traffic was judged.
type Stage string

// The stages, in the order that traffic meets them.
const (
	DNS     Stage = "dns"
	Connect Stage = "connect"
	Request Stage = "request"
)

// An Event records a refusal, an allowed connection once it has ended, or an inspected request.
// It never holds a query string or a header. Host, Method and Path come from the sandbox.
type Event struct {
	Time     time.Time  `json:"time"`
	Node     string     `json:"node,omitempty"`
	Project  string     `json:"project,omitempty"`
	Sandbox  string     `json:"sandbox"`
	Stage    Stage      `json:"stage"`
	Host     string     `json:"host,omitempty"`
	Address  netip.Addr `json:"address,omitzero"`
	Port     uint16     `json:"port,omitempty"`
	Protocol string     `json:"protocol,omitempty"`
	Allowed  bool       `json:"allowed"`
	Reason   string     `json:"reason"`
	Rule     string     `json:"rule,omitempty"`
	Method   string     `json:"method,omitempty"`
	Path     string     `json:"path,omitempty"`
	Status   int        `json:"status,omitempty"`
	// Sent and Received count bytes from and to the sandbox.
	Sent     int64 `json:"bytes_sent,omitempty"`
	Received int64 `json:"bytes_received,omitempty"`
	// Error says why allowed traffic failed, or which limit was met.
	Error string `json:"error,omitempty"`
	// Search marks a refused lookup that was only a resolver trying a search domain.
	// Such a name is not a blocked host.
	Search bool `json:"search,omitempty"`
}
