package client

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/postern-sh/postern/policy"
)

// The headers in which a cluster's reply lists nodes, separated by commas. A long list ends in "+N",
// for N more.
const (
	HeaderApplied    = "Postern-Applied"
	HeaderUnanswered = "Postern-Unanswered"
)

// UnansweredComment starts the line in which a stream of events lists the nodes that it lacks.
const UnansweredComment = ": unanswered "

// A Report says how far a call got in a cluster.
type Report struct {
	// Change marks the reply to a shared change, which the nodes in Applied enforce.
	Change  bool
	Applied []string
	// Unanswered are the nodes that have not confirmed the change, or whose part of a list or of
	// the events is missing.
	Unanswered []string
}

func (c *Client) reportOn(applied []string, unanswered string) {
	if c.report == nil || applied == nil && unanswered == "" {
		return
	}
	split := func(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }
	c.report(Report{Change: applied != nil, Applied: split(strings.Join(applied, ",")), Unanswered: split(unanswered)})
}

// A Member is one node of a cluster.
type Member struct {
	Name      string   `json:"name"`
	State     string   `json:"state" enum:"up,no-etcd,down" doc:"A node without etcd enforces what it last saw. One that is down did not answer."`
	Address   string   `json:"address,omitempty" doc:"Where the other nodes call it."`
	Addresses []string `json:"addresses,omitempty" doc:"Its addresses, which are closed to every sandbox."`
	Sandboxes int      `json:"sandboxes"`
	Revision  int64    `json:"revision" doc:"That of the last shared change which it has applied."`
}

// The states of a member.
const (
	MemberUp     = "up"
	MemberNoEtcd = "no-etcd"
	MemberDown   = "down"
)

// A MemberList is in order of name.
type MemberList struct {
	Nodes []Member `json:"nodes"`
}

// An Export holds all that a node's sandboxes share. Secrets and the CA's key stay encrypted.
type Export struct {
	Format   int                        `json:"postern_export" doc:"The version of this format."`
	Node     string                     `json:"node,omitempty"`
	Exported time.Time                  `json:"exported,omitzero"`
	Config   json.RawMessage            `json:"config,omitempty" doc:"The sets, default rules and floor of the node's config file."`
	Records  map[string]json.RawMessage `json:"records"`
}

// MaxExport is the size in bytes of the largest export that can be imported.
const MaxExport = 8 * policy.MaxFileSize

// An ImportRequest adds an export's records to a node's. It removes none.
type ImportRequest struct {
	Export  Export `json:"export"`
	Key     string `json:"key,omitempty" doc:"The key of the node that made the export, as 64 hex digits. Defaults to this node's."`
	Replace bool   `json:"replace,omitempty" doc:"Replace records that exist and differ, which is otherwise a conflict."`
}

// Imported says what an import did.
type Imported struct {
	Written []string `json:"written" doc:"The records that were new or differed."`
	KeptCA  bool     `json:"kept_ca,omitempty" doc:"The export has another CA, which a node that is in use already does not take."`
}

// Nodes lists the nodes of the cluster, or the one node.
func (c *Client) Nodes(ctx context.Context) ([]Member, error) {
	list, err := call[MemberList](ctx, c, http.MethodGet, "/v1/nodes", nil)
	return list.Nodes, err
}

// RemoveNode forgets a node that is gone for good, with its addresses and its sandboxes' names.
func (c *Client) RemoveNode(ctx context.Context, name string, opts ...Option) error {
	return c.remove(ctx, path("nodes", name), opts)
}

// Export returns the sets, defaults, projects, tokens, secrets and CA.
func (c *Client) Export(ctx context.Context) (Export, error) {
	return call[Export](ctx, c, http.MethodGet, "/v1/export", nil)
}

// Import checks the whole of an export, and then stores it.
func (c *Client) Import(ctx context.Context, request ImportRequest) (Imported, error) {
	return call[Imported](ctx, c, http.MethodPost, "/v1/import", request)
}
