import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { Agent, fetch, type RequestInit, type Response } from "undici";
import type * as api from "./api.js";
import { InvalidError } from "./errors.js";
import { type ClientOptions, Transport } from "./transport.js";

/** A policy in any format that Postern reads, or the text of a policy file. */
export type Rules = Record<string, unknown> | string;

/** Which events to yield. By default all that the node has kept, and then new ones. */
export interface EventOptions {
  since?: Date;
  refused?: boolean;
  /** Ends the stream. */
  signal?: AbortSignal;
}

/** One node. */
export class Postern {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options);
  }

  /** Makes a sandbox. Without a name the node picks one. */
  async create(body: api.CreateRequest = {}): Promise<Sandbox> {
    return new Sandbox(this.#transport, await this.#transport.json({ method: "POST", path: "/v1/sandboxes", body }));
  }

  async get(name: string): Promise<Sandbox> {
    return new Sandbox(this.#transport, await this.#transport.json({ method: "GET", path: pathOf(name) }));
  }

  async sandboxes(query: { project?: string; group?: string } = {}): Promise<Sandbox[]> {
    const list = await this.#transport.json<api.SandboxList>({ method: "GET", path: "/v1/sandboxes", query });
    return list.sandboxes.map((info) => new Sandbox(this.#transport, info));
  }

  /** Yields past events, and then new ones as they happen. */
  events(options: EventOptions & { sandbox?: string; project?: string } = {}): AsyncGenerator<api.Event, void> {
    return follow(this.#transport, options);
  }

  /** Ends the calls and event streams that are under way. */
  close(): Promise<void> {
    return this.#transport.close();
  }
}

/** One sandbox. */
export class Sandbox {
  readonly name: string;
  /** As of the last call on this object. */
  info: api.Sandbox;
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, info: api.Sandbox) {
    this.name = info.name;
    this.info = info;
    this.#transport = transport;
    this.#path = pathOf(info.name);
  }

  refresh(): Promise<api.Sandbox> {
    return this.#change({ method: "GET", path: this.#path });
  }

  /** Merges rules into the sandbox's own, or replaces those. Connections that lose their rule are cut first. */
  updateNetwork(rules: Rules, options: { replace?: boolean; ifRevision?: number } = {}): Promise<api.Sandbox> {
    const { replace, ifRevision } = options;
    return replace
      ? this.#change({ method: "PATCH", path: this.#path, body: { network: rules }, ifRevision })
      : this.#change({ method: "POST", path: `${this.#path}/network`, body: rules, ifRevision });
  }

  /** Takes rules back, inherited ones too. */
  revoke(rules: Rules): Promise<api.Sandbox> {
    return this.#change({ method: "POST", path: `${this.#path}/network/revoke`, body: rules });
  }

  /** Makes a sandbox with this one's rules, unless given its own. */
  async fork(body: api.ForkRequest = {}): Promise<Sandbox> {
    const info = await this.#transport.json<api.Sandbox>({ method: "POST", path: `${this.#path}/fork`, body });
    return new Sandbox(this.#transport, info);
  }

  /** Waits up to 10 seconds for the bytes that its programs sent, and counts the unfinished connections. */
  async drain(): Promise<number> {
    return (await this.#transport.json<api.Drained>({ method: "POST", path: `${this.#path}/drain` })).unfinished;
  }

  remove(): Promise<void> {
    return this.#transport.json({ method: "DELETE", path: this.#path });
  }

  blocked(): Promise<api.Blocked> {
    return this.#transport.json({ method: "GET", path: `${this.#path}/blocked` });
  }

  events(options: EventOptions = {}): AsyncGenerator<api.Event, void> {
    return follow(this.#transport, { ...options, sandbox: this.name });
  }

  /** Connects to a TCP port inside, whatever the egress rules say. The stream has no half-close. */
  connect(port: number): Promise<Duplex> {
    return this.#transport.stream(`${this.#path}/ports/${Number(port)}/connect`);
  }

  /** Returns a fetch whose every request goes to the server on that port inside. */
  http(port = 80): (path: string, init?: RequestInit) => Promise<Response> {
    const dispatcher = new Agent({
      connect: (_, done) => {
        this.connect(port).then(
          (stream) => done(null, stream as Socket),
          (error) => done(error, null),
        );
      },
    });
    return (path, init) => fetch(new URL(path, `http://localhost:${port}`), { ...init, dispatcher });
  }

  async #change(call: Parameters<Transport["json"]>[0]): Promise<api.Sandbox> {
    this.info = await this.#transport.json<api.Sandbox>(call);
    return this.info;
  }
}

function pathOf(name: string): string {
  // A URL reads these as steps in its path, however they are escaped.
  if (/^\.{0,2}$/.test(name)) throw new InvalidError({ code: "invalid", message: `"${name}" is not a sandbox's name` });
  return `/v1/sandboxes/${encodeURIComponent(name)}`;
}

function follow(
  transport: Transport,
  { since, signal, ...rest }: EventOptions & { sandbox?: string; project?: string },
): AsyncGenerator<api.Event, void> {
  const query = { ...rest, since: since?.toISOString(), follow: true };
  return transport.events({ method: "GET", path: "/v1/events", query, signal });
}
