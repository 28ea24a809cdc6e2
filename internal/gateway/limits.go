package gateway

import (
	"fmt"
	"time"
)

// What one sandbox may use. At all of them at once it holds about 19,000 of the node's descriptors.
const (
	// MaxConnections is four times what npm opens on a large install.
	MaxConnections = 8192
	// MaxFlows counts UDP flows and pings.
	MaxFlows = 1024
	// LookupsPerSecond and LookupBurst bound the lookups that the cache cannot answer.
	LookupsPerSecond = 200
	LookupBurst      = 1000
	// MaxNameBytes is ten times a ClientHello with a post-quantum key share and a session ticket.
	MaxNameBytes = 32 << 10
	// NameDeadline is the time that a connection has to show its name.
	NameDeadline = 10 * time.Second
	// MaxQuestions is more than a person can answer within AskTimeout.
	MaxQuestions = 32
	// AskTimeout is the silence that refuses a question.
	AskTimeout = time.Minute
)

const (
	// maxWaitingQueries bounds the DNS queries that wait for an upstream answer.
	maxWaitingQueries = 4096
	// maxStrangers bounds, for the whole node, proxy clients that have shown no credential.
	maxStrangers = 1024
	// maxRecords bounds the addresses whose names are remembered for a sandbox.
	maxRecords = 16384
)

// A limitError says which limit a sandbox has met.
type limitError string

func (e limitError) Error() string { return string(e) }

func tooMany(n int, what string) limitError {
	return limitError(fmt.Sprintf("more than %d %s", n, what))
}
