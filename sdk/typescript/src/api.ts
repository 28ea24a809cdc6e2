// Generated from docs/openapi.json by `npm run types`. Do not edit.

export interface Schemas {
  Answer?: Answer;
  Blocked?: Blocked;
  BlockedHost?: BlockedHost;
  CA?: CA;
  CheckRequest?: CheckRequest;
  CreateRequest?: CreateRequest;
  Destination?: Destination;
  DestinationList?: DestinationList;
  Drained?: Drained;
  EgressDefaults?: EgressDefaults;
  EgressRule?: EgressRule;
  Error?: Error;
  Event?: Event;
  EventPage?: EventPage;
  Export?: Export;
  Failure?: Failure;
  ForkRequest?: ForkRequest;
  Given?: Given;
  ImportRequest?: ImportRequest;
  Imported?: Imported;
  Layer?: Layer;
  Member?: Member;
  MemberList?: MemberList;
  NodeInfo?: NodeInfo;
  Overview?: Overview;
  Port?: Port;
  ProjectList?: ProjectList;
  Question?: Question;
  Rule?: Rule;
  Sandbox?: Sandbox;
  SandboxList?: SandboxList;
  Secret?: Secret;
  SecretList?: SecretList;
  SecretRequest?: SecretRequest;
  Set?: Set;
  SetList?: SetList;
  SetRequest?: SetRequest;
  Token?: Token;
  TokenList?: TokenList;
  TokenRequest?: TokenRequest;
  Traffic?: Traffic;
  UpdateRequest?: UpdateRequest;
}
export interface Answer {
  allowed: boolean;
  detail?: string;
  hint: string;
  reason: string;
  rule: string;
  target: string;
}
export interface Blocked {
  /**
   * The most often refused first.
   */
  hosts: BlockedHost[];
  /**
   * In ask mode: connections that wait for allow or deny.
   */
  questions: Question[];
  /**
   * Refusals whose hosts had to make way for newer ones.
   */
  unlisted?: number;
}
export interface BlockedHost {
  /**
   * The same, as rules to merge.
   */
  allow?: unknown;
  count: number;
  /**
   * The flags that would allow it, if any can.
   */
  hint?: string;
  host: string;
  last: string;
  method?: string;
  /**
   * The rules now in force allow it.
   */
  passes?: boolean;
  path?: string;
  port?: number;
  protocol?: string;
  reason: string;
  rule?: string;
}
export interface Question {
  /**
   * The same, as rules to merge.
   */
  allow?: unknown;
  count: number;
  /**
   * The rules to merge to deny its host.
   */
  deny?: unknown;
  /**
   * The flags that would allow it.
   */
  hint?: string;
  host: string;
  port?: number;
  protocol?: string;
  since: string;
}
export interface CA {
  /**
   * In PEM.
   */
  certificate: string;
}
export interface CheckRequest {
  /**
   * HOST, HOST:PORT[/udp], dns:HOST or METHOD URL, as for postern check.
   */
  target: string;
}
export interface CreateRequest {
  /**
   * Kind netns: the sandbox's IPv4 address and prefix length, such as a pod's.
   */
  address?: string;
  /**
   * @maxItems 16
   */
  aliases?: string[];
  /**
   * E2B's switch, beside its network.
   */
  allow_internet_access?: unknown;
  /**
   * Kind run: the socket through which exec enters.
   */
  control?: string;
  /**
   * Check the request and describe the sandbox, but make nothing.
   */
  dry_run?: boolean;
  /**
   * Placeholders to use instead of new ones, as a dry run gave them. Needs admin.
   */
  env?: {
    [k: string]: string;
  };
  group?: string;
  /**
   * Kind netns: the name of the link inside. Defaults to eth0.
   */
  interface?: string;
  /**
   * Defaults to netns.
   */
  kind?: "netns" | "tap" | "proxy" | "run";
  labels?: {
    [k: string]: string;
  };
  /**
   * Letters, digits, and - _ . after the first; case is folded. Left out, the node picks one.
   */
  name?: string;
  /**
   * Kind netns: the path of a namespace to adopt. Needs admin.
   */
  netns?: string;
  /**
   * A policy in any format that Postern reads, or a string with the text of a policy file.
   */
  network?: unknown;
  /**
   * OpenDSec's rules.
   */
  network_rules?: unknown;
  offline?: boolean;
  /**
   * Defaults to the token's project.
   */
  project?: string;
  /**
   * SI Fabrik's sandbox section.
   */
  sandbox?: unknown;
}
export interface Destination {
  /**
   * The last one passed only because of audit mode.
   */
  audited?: boolean;
  bytes_received: number;
  bytes_sent: number;
  count: number;
  /**
   * How many of them ended in an error.
   */
  failed?: number;
  host: string;
  last: string;
  port?: number;
  protocol?: string;
  rule?: string;
}
export interface DestinationList {
  destinations: Destination[];
}
export interface Drained {
  /**
   * The connections and UDP flows whose last bytes a removal could lose.
   */
  unfinished: number;
}
export interface EgressDefaults {
  egress: EgressRule[];
}
export interface EgressRule {
  action: string;
  domain: string;
  ports?: number[];
}
export interface Error {
  code:
    | "invalid"
    | "unauthenticated"
    | "permission_denied"
    | "not_found"
    | "conflict"
    | "precondition_failed"
    | "too_large"
    | "internal"
    | "unavailable";
  /**
   * What to do instead.
   */
  hint?: string;
  message: string;
}
export interface Event {
  address?: string;
  allowed: boolean;
  bytes_received?: number;
  bytes_sent?: number;
  error?: string;
  host?: string;
  method?: string;
  node?: string;
  path?: string;
  port?: number;
  project?: string;
  protocol?: string;
  reason: string;
  rule?: string;
  sandbox: string;
  search?: boolean;
  stage: string;
  status?: number;
  time: string;
}
export interface EventPage {
  /**
   * Pass it as after for what follows.
   */
  cursor: string;
  events: Event[];
  /**
   * Whether another page may be ready.
   */
  more: boolean;
  /**
   * The nodes of a cluster whose part is missing.
   */
  unanswered?: string[];
}
export interface Export {
  /**
   * The sets, default rules and floor of the node's config file.
   */
  config?: unknown;
  exported?: string;
  node?: string;
  /**
   * The version of this format.
   */
  postern_export: number;
  records: {
    [k: string]: unknown;
  };
}
export interface Failure {
  error: Error;
}
export interface ForkRequest {
  /**
   * E2B's switch, beside its network.
   */
  allow_internet_access?: unknown;
  /**
   * A fork does not join its source's group unless told to.
   */
  group?: string;
  name?: string;
  /**
   * A policy in any format that Postern reads, or a string with the text of a policy file.
   */
  network?: unknown;
  /**
   * OpenDSec's rules.
   */
  network_rules?: unknown;
  offline?: boolean;
  /**
   * SI Fabrik's sandbox section.
   */
  sandbox?: unknown;
}
export interface Given {
  /**
   * E2B's switch, beside its network.
   */
  allow_internet_access?: unknown;
  /**
   * A policy in any format that Postern reads, or a string with the text of a policy file.
   */
  network?: unknown;
  /**
   * OpenDSec's rules.
   */
  network_rules?: unknown;
  /**
   * SI Fabrik's sandbox section.
   */
  sandbox?: unknown;
}
export interface ImportRequest {
  export: Export;
  /**
   * The key of the node that made the export, as 64 hex digits. Defaults to this node's.
   */
  key?: string;
  /**
   * Replace records that exist and differ, which is otherwise a conflict.
   */
  replace?: boolean;
}
export interface Imported {
  /**
   * The export has another CA, which a node that is in use already does not take.
   */
  kept_ca?: boolean;
  /**
   * The records that were new or differed.
   */
  written: string[];
}
export interface Layer {
  /**
   * The project's name.
   */
  name?: string;
  /**
   * The same rules in Postern's own format.
   */
  native: unknown;
  /**
   * Its rules, as they were written.
   */
  network: unknown;
  revision: number;
}
export interface Member {
  /**
   * Where the other nodes call it.
   */
  address?: string;
  /**
   * Its addresses, which are closed to every sandbox.
   */
  addresses?: string[];
  name: string;
  /**
   * That of the last shared change which it has applied.
   */
  revision: number;
  sandboxes: number;
  /**
   * A node without etcd enforces what it last saw. One that is down did not answer.
   */
  state: "up" | "no-etcd" | "down";
}
export interface MemberList {
  nodes: Member[];
}
export interface NodeInfo {
  /**
   * It is one node of a cluster.
   */
  cluster?: boolean;
  /**
   * It is the node inside one postern run.
   */
  lone?: boolean;
  name: string;
  /**
   * The one that the caller is tied to.
   */
  project?: string;
  /**
   * How many the caller may see.
   */
  sandboxes: number;
  /**
   * The caller's.
   */
  scope: "sandbox.read" | "sandbox.operate" | "admin";
  /**
   * Told to the node's owner alone, so that a sandbox can hide it.
   */
  state_dir?: string;
}
export interface Overview {
  allowed: number;
  blocked_hosts: number;
  bytes_received: number;
  bytes_sent: number;
  last?: string;
  project?: string;
  refused: number;
  traffic?: Traffic;
}
export interface Traffic {
  /**
   * A count for each minute, up to the last that had an event.
   */
  allowed: number[];
  /**
   * The same minutes.
   */
  refused: number[];
  /**
   * When the first minute began, in Unix seconds.
   */
  start: number;
}
export interface Port {
  /**
   * Left out, the node picks one.
   */
  host_port?: number;
  port: number;
}
export interface ProjectList {
  projects: Layer[];
}
export interface Rule {
  action: string;
  env?: string;
  layer: string;
  private?: boolean;
  quic?: boolean;
  read_only?: boolean;
  requests?: string[];
  rule: string;
  set?: string;
  source?: string;
}
export interface Sandbox {
  activity: Overview;
  /**
   * Its address, with a prefix length.
   */
  address?: string;
  /**
   * Further names under which its group reaches it.
   */
  aliases?: string[];
  /**
   * TCP connections open now.
   */
  connections: number;
  /**
   * Kind run: the socket through which exec enters.
   */
  control?: string;
  created: string;
  dns?: string;
  /**
   * The rules in force, from every layer. Lists leave it out.
   */
  effective?: Rule[];
  /**
   * The placeholder for each secret, to set inside the sandbox.
   */
  env?: {
    [k: string]: string;
  };
  /**
   * Why it has no network, if that was not asked for.
   */
  error?: string;
  gateway?: string;
  group?: string;
  kind: "netns" | "tap" | "proxy" | "run";
  labels?: {
    [k: string]: string;
  };
  mode: "enforce" | "ask" | "audit";
  mtu?: number;
  name: string;
  /**
   * The path of its network namespace.
   */
  namespace?: string;
  /**
   * The same rules in Postern's own format. Lists leave it out.
   */
  native?: unknown;
  /**
   * The sandbox's own rules, as they were written.
   */
  network: unknown;
  node: string;
  /**
   * Overrides every layer of rules.
   */
  offline?: boolean;
  ports?: Port[];
  project?: string;
  /**
   * Kind proxy: the URL, with its credential. Only the reply to create or fork has it.
   */
  proxy?: string;
  /**
   * In ask mode: how many wait for an answer.
   */
  questions?: number;
  /**
   * Grows with every change. It is also the ETag.
   */
  revision: number;
  /**
   * A detached sandbox has no link to its gateway.
   */
  state: "running" | "offline" | "detached";
  /**
   * The name of the tap device in that namespace.
   */
  tap?: string;
}
export interface SandboxList {
  sandboxes: Sandbox[];
  /**
   * The nodes of a cluster whose part is missing.
   */
  unanswered?: string[];
}
export interface Secret {
  /**
   * The variable that rules name under secrets.
   */
  name: string;
  revision: number;
  updated: string;
}
export interface SecretList {
  secrets: Secret[];
}
export interface SecretRequest {
  value: string;
}
export interface Set {
  name: string;
  /**
   * 0 unless it is stored.
   */
  revision: number;
  /**
   * A list of entries, as under allow.
   */
  rules: unknown;
  /**
   * A stored set replaces the config file's, which replaces the built-in one.
   */
  source: "built-in" | "config" | "stored";
}
export interface SetList {
  sets: Set[];
}
export interface SetRequest {
  /**
   * A list of entries, as under allow.
   */
  rules: unknown;
}
export interface Token {
  created: string;
  id: string;
  note?: string;
  /**
   * The one project whose sandboxes it sees. Not for admin.
   */
  project?: string;
  scope: "sandbox.read" | "sandbox.operate" | "admin";
  /**
   * The credential. Only the reply to create has it.
   */
  token?: string;
}
export interface TokenList {
  tokens: Token[];
}
export interface TokenRequest {
  note?: string;
  /**
   * The one project whose sandboxes it sees. Not for admin.
   */
  project?: string;
  scope: "sandbox.read" | "sandbox.operate" | "admin";
}
export interface UpdateRequest {
  /**
   * E2B's switch, beside its network.
   */
  allow_internet_access?: unknown;
  /**
   * A policy in any format that Postern reads, or a string with the text of a policy file.
   */
  network?: unknown;
  /**
   * OpenDSec's rules.
   */
  network_rules?: unknown;
  offline?: boolean;
  /**
   * SI Fabrik's sandbox section.
   */
  sandbox?: unknown;
}
