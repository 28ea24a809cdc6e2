package gateway

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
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

// The descriptors that each thing holds.
const perGateway, perConnection, perFlow = 5, 2, 1

// modestUse is the number of connections, or of flows, that a sandbox may have on a crowded node.
const modestUse = 64

// A share keeps the last tenth of the node's descriptors from the sandboxes that hold many, so that
// their neighbours and the API go on.
type share struct {
	budget         int64
	gateways, held atomic.Int64
}

func (s *share) init() {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for an unknown resource
	s.budget = int64(min(limit.Cur, 1<<32) / 10 * 9)
}

// roomForConnection needs the gateway's lock.
func (g *Gateway) roomForConnection() error {
	return g.roomFor(len(g.conns)+g.streams, MaxConnections, "open connections")
}

// roomFor says why a sandbox that has some of a thing may not have another, or returns nil.
func (g *Gateway) roomFor(has, limit int, what string) error {
	s := &g.engine.share
	switch gateways := s.gateways.Load(); {
	case has >= limit:
		return tooMany(limit, what)
	case has >= modestUse && gateways > 1 && gateways*perGateway+s.held.Load() > s.budget:
		return tooMany(modestUse, what+", while the node is short of descriptors")
	}
	return nil
}
