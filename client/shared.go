package client

import (
	"context"
	"net/http"
	"time"

	"github.com/postern-sh/postern/policy"
)

// A NodeInfo describes a node.
type NodeInfo struct {
	Name      string `json:"name"`
	Sandboxes int    `json:"sandboxes" doc:"How many the caller may see."`
	Lone      bool   `json:"lone,omitempty" doc:"It is the node inside one postern run."`
	Cluster   bool   `json:"cluster,omitempty" doc:"It is one node of a cluster."`
	Scope     Scope  `json:"scope" enum:"sandbox.read,sandbox.operate,admin" doc:"The caller's."`
	Project   string `json:"project,omitempty" doc:"The one that the caller is tied to."`
	StateDir  string `json:"state_dir,omitempty" doc:"Told to the node's owner alone, so that a sandbox can hide it."`
}

// A Layer is a policy that many sandboxes inherit: a project's, or the node's defaults.
type Layer struct {
	Name     string `json:"name,omitempty" doc:"The project's name."`
	Network  Rules  `json:"network" doc:"Its rules, as they were written."`
	Native   Rules  `json:"native" doc:"The same rules in Postern's own format."`
	Revision int64  `json:"revision"`
}

// A ProjectList is in order of name.
type ProjectList struct {
	Projects []Layer `json:"projects"`
}

// A Set is a named list of rules.
type Set struct {
	Name     string `json:"name"`
	Rules    Rules  `json:"rules" doc:"A list of entries, as under allow."`
	Source   string `json:"source" enum:"built-in,config,stored" doc:"A stored set replaces the config file's, which replaces the built-in one."`
	Revision int64  `json:"revision" doc:"0 unless it is stored."`
}

// A SetRequest gives a set its entries.
type SetRequest struct {
	Rules Rules `json:"rules" doc:"A list of entries, as under allow."`
}

// A SetList is in order of name.
type SetList struct {
	Sets []Set `json:"sets"`
}

// EgressDefaults is the set broad in loam's format.
type EgressDefaults struct {
	Egress []EgressRule `json:"egress"`
}

// An EgressRule is one of loam's rules.
type EgressRule struct {
	Domain string   `json:"domain"`
	Action string   `json:"action"`
	Ports  []uint16 `json:"ports,omitempty"`
}

// A Secret names a stored value. No call gives the value back.
type Secret struct {
	Name     string    `json:"name" doc:"The variable that rules name under secrets."`
	Updated  time.Time `json:"updated"`
	Revision int64     `json:"revision"`
}

// A SecretRequest sets or rotates a secret.
type SecretRequest struct {
	Value string `json:"value"`
}

// A SecretList is in order of name.
type SecretList struct {
	Secrets []Secret `json:"secrets"`
}

// A Scope is what a token may do. Each includes the ones before it.
type Scope string

// The scopes, weakest first.
const (
	ScopeRead    Scope = "sandbox.read"
	ScopeOperate Scope = "sandbox.operate"
	ScopeAdmin   Scope = "admin"
)

// A TokenRequest describes a new token.
type TokenRequest struct {
	Scope   Scope  `json:"scope" enum:"sandbox.read,sandbox.operate,admin"`
	Project string `json:"project,omitempty" doc:"The one project whose sandboxes it sees. Not for admin."`
	Note    string `json:"note,omitempty" maxLength:"200"`
}

// A Token is a bearer credential for the API.
type Token struct {
	ID string `json:"id"`
	TokenRequest
	Created time.Time `json:"created"`
	Token   string    `json:"token,omitempty" doc:"The credential. Only the reply to create has it."`
}

// A TokenList is in order of ID.
type TokenList struct {
	Tokens []Token `json:"tokens"`
}

// A CA holds the certificate that sandboxes must trust for inspected hosts.
type CA struct {
	Certificate string `json:"certificate" doc:"In PEM."`
}

// Node describes the node.
func (c *Client) Node(ctx context.Context) (NodeInfo, error) {
	return call[NodeInfo](ctx, c, http.MethodGet, "/v1/node", nil)
}

// CA returns the certificate of the node's CA, in PEM.
func (c *Client) CA(ctx context.Context) ([]byte, error) {
	ca, err := call[CA](ctx, c, http.MethodGet, "/v1/ca", nil)
	return []byte(ca.Certificate), err
}

// Config returns the sets, default rules and floor in force: the config file's with the stored ones.
func (c *Client) Config(ctx context.Context) (policy.Config, error) {
	return call[policy.Config](ctx, c, http.MethodGet, "/v1/config", nil)
}

// EgressDefaults returns the set broad in loam's format.
func (c *Client) EgressDefaults(ctx context.Context) (EgressDefaults, error) {
	return call[EgressDefaults](ctx, c, http.MethodGet, "/v1/network/defaults", nil)
}

// Projects lists the projects.
func (c *Client) Projects(ctx context.Context) ([]Layer, error) {
	list, err := call[ProjectList](ctx, c, http.MethodGet, "/v1/projects", nil)
	return list.Projects, err
}

// Project returns one project.
func (c *Client) Project(ctx context.Context, name string) (Layer, error) {
	return call[Layer](ctx, c, http.MethodGet, path("projects", name), nil)
}

// SetProject makes a project or replaces its rules, also for its running sandboxes.
func (c *Client) SetProject(ctx context.Context, name string, rules Rules, opts ...Option) (Layer, error) {
	return call[Layer](ctx, c, http.MethodPut, path("projects", name), Given{Network: rules}, opts...)
}

// MergeProject adds rules to a project's.
func (c *Client) MergeProject(ctx context.Context, name string, rules Rules, opts ...Option) (Layer, error) {
	return call[Layer](ctx, c, http.MethodPost, path("projects", name, "network"), rules, opts...)
}

// RevokeProject takes rules back from a project.
func (c *Client) RevokeProject(ctx context.Context, name string, rules Rules, opts ...Option) (Layer, error) {
	return call[Layer](ctx, c, http.MethodPost, path("projects", name, "network", "revoke"), rules, opts...)
}

// RemoveProject removes a project that no sandbox or token belongs to.
func (c *Client) RemoveProject(ctx context.Context, name string, opts ...Option) error {
	return c.remove(ctx, path("projects", name), opts)
}

// Defaults returns the stored rules that every sandbox inherits, beside the config file's.
func (c *Client) Defaults(ctx context.Context) (Layer, error) {
	return call[Layer](ctx, c, http.MethodGet, "/v1/defaults", nil)
}

// SetDefaults replaces the stored defaults. They take allow, deny and read_only.
func (c *Client) SetDefaults(ctx context.Context, rules Rules, opts ...Option) (Layer, error) {
	return call[Layer](ctx, c, http.MethodPut, "/v1/defaults", Given{Network: rules}, opts...)
}

// Sets lists the node's rule sets, the built-in ones too.
func (c *Client) Sets(ctx context.Context) ([]Set, error) {
	list, err := call[SetList](ctx, c, http.MethodGet, "/v1/sets", nil)
	return list.Sets, err
}

// Set returns one rule set.
func (c *Client) Set(ctx context.Context, name string) (Set, error) {
	return call[Set](ctx, c, http.MethodGet, path("sets", name), nil)
}

// PutSet makes or replaces a rule set, also for the running sandboxes that use it.
func (c *Client) PutSet(ctx context.Context, name string, rules Rules, opts ...Option) (Set, error) {
	return call[Set](ctx, c, http.MethodPut, path("sets", name), SetRequest{Rules: rules}, opts...)
}

// RemoveSet removes a stored set, which restores the built-in one or the config file's if there is one.
func (c *Client) RemoveSet(ctx context.Context, name string, opts ...Option) error {
	return c.remove(ctx, path("sets", name), opts)
}

// Secrets lists the stored secrets, without their values.
func (c *Client) Secrets(ctx context.Context) ([]Secret, error) {
	list, err := call[SecretList](ctx, c, http.MethodGet, "/v1/secrets", nil)
	return list.Secrets, err
}

// SetSecret stores a secret, or rotates it under the running sandboxes that use it.
func (c *Client) SetSecret(ctx context.Context, name, value string, opts ...Option) (Secret, error) {
	return call[Secret](ctx, c, http.MethodPut, path("secrets", name), SecretRequest{Value: value}, opts...)
}

// RemoveSecret removes a secret that no rule names.
func (c *Client) RemoveSecret(ctx context.Context, name string, opts ...Option) error {
	return c.remove(ctx, path("secrets", name), opts)
}

// Tokens lists the tokens, without their credentials.
func (c *Client) Tokens(ctx context.Context) ([]Token, error) {
	list, err := call[TokenList](ctx, c, http.MethodGet, "/v1/tokens", nil)
	return list.Tokens, err
}

// CreateToken makes a token. Its credential is in this reply and no other.
func (c *Client) CreateToken(ctx context.Context, request TokenRequest) (Token, error) {
	return call[Token](ctx, c, http.MethodPost, "/v1/tokens", request)
}

// RemoveToken revokes a token, and ends the streams that it opened.
func (c *Client) RemoveToken(ctx context.Context, id string, opts ...Option) error {
	return c.remove(ctx, path("tokens", id), opts)
}
