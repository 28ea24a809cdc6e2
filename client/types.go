package client

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/postern-sh/postern/internal/event"
	"github.com/postern-sh/postern/policy"
)

// Rules is a policy as JSON: an object in Postern's format or another platform's, or a string that
// holds the text of a policy file.
type Rules = json.RawMessage

// RulesText wraps the text of a policy file, YAML or JSON, as Rules.
func RulesText(text string) Rules {
	rules, _ := json.Marshal(text) // a string always encodes
	return rules
}

// ComposeGroupPrefix starts the name of a Compose project's group. Only admin may join such a group.
const ComposeGroupPrefix = "compose."

// A Kind says which link leads from a sandbox to its gateway.
type Kind string

// The kinds of sandbox.
const (
	KindNetns Kind = "netns" // a network namespace, new or adopted
	KindTap   Kind = "tap"   // a tap device for a virtual machine
	KindProxy Kind = "proxy" // no link: a credential for the node's proxy
	KindRun   Kind = "run"   // a command under postern run
)

// A Sandbox is one guarded way out to the network.
type Sandbox struct {
	Name     string            `json:"name"`
	Node     string            `json:"node"`
	Kind     Kind              `json:"kind" enum:"netns,tap,proxy,run"`
	Project  string            `json:"project,omitempty"`
	Group    string            `json:"group,omitempty"`
	Aliases  []string          `json:"aliases,omitempty" doc:"Further names under which its group reaches it."`
	Labels   map[string]string `json:"labels,omitempty"`
	Created  time.Time         `json:"created"`
	Revision int64             `json:"revision" doc:"Grows with every change. It is also the ETag."`
	State    string            `json:"state" enum:"running,offline,detached" doc:"A detached sandbox has no link to its gateway."`
	Error    string            `json:"error,omitempty" doc:"Why it has no network, if that was not asked for."`

	Network   Rules  `json:"network" doc:"The sandbox's own rules, as they were written."`
	Native    Rules  `json:"native,omitempty" doc:"The same rules in Postern's own format. Lists leave it out."`
	Mode      string `json:"mode" enum:"enforce,ask,audit"`
	Offline   bool   `json:"offline,omitempty" doc:"Overrides every layer of rules."`
	Effective []Rule `json:"effective,omitempty" doc:"The rules in force, from every layer. Lists leave it out."`

	Env         map[string]string `json:"env,omitempty" doc:"The placeholder for each secret, to set inside the sandbox."`
	Ports       []Port            `json:"ports,omitempty"`
	Connections int               `json:"connections" doc:"TCP connections open now."`
	Questions   int               `json:"questions,omitempty" doc:"In ask mode: how many wait for an answer."`
	Activity    Overview          `json:"activity"`

	Namespace string `json:"namespace,omitempty" doc:"The path of its network namespace."`
	Tap       string `json:"tap,omitempty" doc:"The name of the tap device in that namespace."`
	Address   string `json:"address,omitempty" doc:"Its address, with a prefix length."`
	Gateway   string `json:"gateway,omitempty"`
	DNS       string `json:"dns,omitempty"`
	MTU       int    `json:"mtu,omitempty"`
	Proxy     string `json:"proxy,omitempty" doc:"Kind proxy: the URL, with its credential. Only the reply to create or fork has it."`
	Control   string `json:"control,omitempty" doc:"Kind run: the socket through which exec enters."`
}

// The states of a sandbox.
const (
	StateRunning  = "running"
	StateOffline  = "offline"
	StateDetached = "detached"
)

// A Rule is one entry of the policy in force.
type Rule = policy.Rule

// A Port is a sandbox's TCP port, published on the node's 127.0.0.1.
type Port struct {
	HostPort uint16 `json:"host_port,omitempty" maximum:"65535" doc:"Left out, the node picks one."`
	Port     uint16 `json:"port" minimum:"1" maximum:"65535"`
}

// Given is the part of a request that carries rules. Network is enough for every format. The other
// fields let the request body of another platform pass as it is.
type Given struct {
	Network             Rules `json:"network,omitempty" doc:"A policy in any format that Postern reads, or a string with the text of a policy file."`
	NetworkRules        Rules `json:"network_rules,omitempty" doc:"OpenDSec's rules."`
	AllowInternetAccess Rules `json:"allow_internet_access,omitempty" doc:"E2B's switch, beside its network."`
	Fabrik              Rules `json:"sandbox,omitempty" doc:"SI Fabrik's sandbox section."`
}

// A CreateRequest describes a new sandbox. Every field is optional.
type CreateRequest struct {
	Name      string            `json:"name,omitempty" doc:"Letters, digits, and - _ . after the first; case is folded. Left out, the node picks one."`
	Project   string            `json:"project,omitempty" doc:"Defaults to the token's project."`
	Group     string            `json:"group,omitempty"`
	Aliases   []string          `json:"aliases,omitempty" maxItems:"16"`
	Labels    map[string]string `json:"labels,omitempty" maxProperties:"32"`
	Kind      Kind              `json:"kind,omitempty" enum:"netns,tap,proxy,run" doc:"Defaults to netns."`
	Netns     string            `json:"netns,omitempty" doc:"Kind netns: the path of a namespace to adopt. Needs admin."`
	Address   string            `json:"address,omitempty" doc:"Kind netns: the sandbox's IPv4 address and prefix length, such as a pod's."`
	Interface string            `json:"interface,omitempty" doc:"Kind netns: the name of the link inside. Defaults to eth0."`
	Env       map[string]string `json:"env,omitempty" doc:"Placeholders to use instead of new ones, as a dry run gave them. Needs admin."`
	DryRun    bool              `json:"dry_run,omitempty" doc:"Check the request and describe the sandbox, but make nothing."`
	Control   string            `json:"control,omitempty" doc:"Kind run: the socket through which exec enters."`
	Offline   bool              `json:"offline,omitempty"`
	Given
}

// Drained is the result of a drain.
type Drained struct {
	Unfinished int `json:"unfinished" doc:"The connections and UDP flows whose last bytes a removal could lose."`
}

// A ForkRequest describes a new sandbox in its source's project. Without rules it keeps the source's.
type ForkRequest struct {
	Name    string `json:"name,omitempty"`
	Group   string `json:"group,omitempty" doc:"A fork does not join its source's group unless told to."`
	Offline *bool  `json:"offline,omitempty"`
	Given
}

// An UpdateRequest replaces a sandbox's own rules, switches it offline or back, or both.
type UpdateRequest struct {
	Offline *bool `json:"offline,omitempty"`
	Given
}

// A Filter narrows a list of sandboxes.
type Filter struct {
	Project string `query:"project"`
	Group   string `query:"group"`
	Node    string `query:"node" doc:"One node of a cluster, in place of all."`
}

// A SandboxList is in order of name.
type SandboxList struct {
	Sandboxes  []Sandbox `json:"sandboxes"`
	Unanswered []string  `json:"unanswered,omitempty" doc:"The nodes of a cluster whose part is missing."`
}

// An Event records a refusal, an allowed connection or an inspected request.
type Event = event.Event

// A Stage says at which point an event's traffic was judged.
type Stage = event.Stage

// The stages, in the order that traffic meets them.
const (
	StageDNS     = event.DNS
	StageConnect = event.Connect
	StageRequest = event.Request
)

// An EventQuery selects events. The zero value selects all that the caller may see.
type EventQuery struct {
	Sandbox string    `query:"sandbox"`
	Project string    `query:"project"`
	Node    string    `query:"node" doc:"One node of a cluster, in place of all."`
	Since   time.Time `query:"since"`
	Until   time.Time `query:"until"`
	Refused bool      `query:"refused" doc:"Refusals alone."`
	After   string    `query:"after" doc:"The cursor of an earlier reply."`
	Last    bool      `query:"last" doc:"Start with the newest limit events, not the oldest."`
	Limit   int       `query:"limit" minimum:"0" maximum:"10000" doc:"Events a page; 1,000 if left out."`
}

// An EventPage holds events, oldest first.
type EventPage struct {
	Events     []Event  `json:"events"`
	Cursor     string   `json:"cursor" doc:"Pass it as after for what follows."`
	More       bool     `json:"more" doc:"Whether another page may be ready."`
	Unanswered []string `json:"unanswered,omitempty" doc:"The nodes of a cluster whose part is missing."`
}

// Blocked is what a sandbox was refused, and what waits for an answer.
type Blocked struct {
	Hosts     []BlockedHost `json:"hosts" doc:"The most often refused first."`
	Questions []Question    `json:"questions" doc:"In ask mode: connections that wait for allow or deny."`
	Unlisted  int           `json:"unlisted,omitempty" doc:"Refusals whose hosts had to make way for newer ones."`
}

// A BlockedHost sums up the refusals of one host for one reason.
type BlockedHost struct {
	event.BlockedHost
	Passes bool   `json:"passes,omitempty" doc:"The rules now in force allow it."`
	Hint   string `json:"hint,omitempty" doc:"The flags that would allow it, if any can."`
	Allow  Rules  `json:"allow,omitempty" doc:"The same, as rules to merge."`
}

// AllowCommand returns the command line that applies a hint to a sandbox.
func AllowCommand(sandbox, hint string) string {
	return "postern allow " + sandbox + " " + strings.TrimPrefix(hint, "--allow ")
}

// An Overview gives a sandbox's totals.
type Overview = event.Overview

// Traffic counts a sandbox's events by the minute.
type Traffic = event.Traffic

// A Destination sums up the allowed traffic to one host and port.
type Destination = event.Destination

// A DestinationList has the one with the most bytes first.
type DestinationList struct {
	Destinations []Destination `json:"destinations"`
}

// A CheckRequest asks whether a target would pass.
type CheckRequest struct {
	Target string `json:"target" doc:"HOST, HOST:PORT[/udp], dns:HOST or METHOD URL, as for postern check."`
}

// An Answer says whether a target would pass.
type Answer = policy.Answer

// A Question is a connection held in ask mode.
type Question struct {
	Host     string    `json:"host"`
	Port     uint16    `json:"port,omitempty"`
	Protocol string    `json:"protocol,omitempty"`
	Since    time.Time `json:"since"`
	Count    int       `json:"count"`
	Hint     string    `json:"hint,omitempty" doc:"The flags that would allow it."`
	Allow    Rules     `json:"allow,omitempty" doc:"The same, as rules to merge."`
	Deny     Rules     `json:"deny,omitempty" doc:"The rules to merge to deny its host."`
}
