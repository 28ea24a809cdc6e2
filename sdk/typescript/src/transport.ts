import { connect } from "node:net";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { Agent, type Dispatcher, request } from "undici";
import WebSocket, { createWebSocketStream } from "ws";
import { defaultSocket, type Endpoint, endpoint } from "./address.js";
import { errorIn, PosternError, UnreachableError } from "./errors.js";

export interface ClientOptions {
  /** A socket's path or a URL. Defaults to POSTERN_NODE, then to the local node. */
  address?: string;
  /** Defaults to POSTERN_TOKEN. TCP needs one. */
  token?: string;
  /** PEM roots to trust for an https node, in place of the usual ones. */
  ca?: string;
}

interface Call {
  method: Dispatcher.HttpMethod;
  path: string;
  body?: unknown;
  query?: Record<string, string | boolean | undefined>;
  ifRevision?: number;
  signal?: AbortSignal;
}

const normalClosure = 1000;

/** Carries calls and streams to one node. */
export class Transport {
  readonly address: string;
  readonly #endpoint: Endpoint;
  readonly #ca?: string;
  readonly #headers: Record<string, string>;
  readonly #agent: Agent;

  constructor({ address, token = process.env.POSTERN_TOKEN, ca }: ClientOptions) {
    this.address = address || process.env.POSTERN_NODE || defaultSocket();
    this.#endpoint = endpoint(this.address);
    this.#ca = ca;
    // One read from a file ends in a newline.
    this.#headers = token ? { authorization: `Bearer ${token.trim()}` } : {};
    // An event stream may be silent for hours.
    this.#agent = new Agent({ connect: { socketPath: this.#endpoint.socketPath, ca }, bodyTimeout: 0 });
  }

  async json<T>(call: Call): Promise<T> {
    try {
      const body = await (await this.#send(call)).text();
      return body ? JSON.parse(body) : (undefined as T);
    } catch (cause) {
      throw this.#failure(cause);
    }
  }

  /** Yields the data of server-sent events, until the call's signal aborts. */
  async *events<T>(call: Call): AsyncGenerator<T, void> {
    try {
      let rest = "";
      const decoder = new TextDecoder();
      for await (const chunk of await this.#send(call)) {
        const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
      }
      throw new UnreachableError(`the node at ${this.address} ended the event stream`);
    } catch (cause) {
      if (!call.signal?.aborted) throw this.#failure(cause);
    }
  }

  stream(path: string): Promise<Duplex> {
    const { base, socketPath } = this.#endpoint;
    const socket = new WebSocket(base + path, {
      headers: this.#headers,
      ca: this.#ca,
      perMessageDeflate: false,
      ...(socketPath && { createConnection: () => connect(socketPath) }),
    });
    return new Promise((resolve, reject) => {
      socket.on("error", (cause) => reject(this.#failure(cause)));
      socket.once("unexpected-response", (_, response) => {
        text(response).then((body) => reject(errorIn(response.statusCode, body)), reject);
      });
      socket.once("open", () => {
        const stream = createWebSocketStream(socket, { allowHalfOpen: false });
        // Only the sandbox's end of file closes normally. Anything else must not read as one.
        socket.prependOnceListener("close", (code) => {
          if (code !== normalClosure && !stream.writableEnded)
            stream.destroy(new UnreachableError("the stream was cut"));
        });
        resolve(stream);
      });
    });
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }

  async #send({ method, path, body, query = {}, ifRevision, signal }: Call): Promise<Dispatcher.ResponseData["body"]> {
    const headers = { ...this.#headers };
    if (body !== undefined) headers["content-type"] = "application/json";
    if (ifRevision !== undefined) headers["if-match"] = `"${ifRevision}"`;
    const response = await request(this.#endpoint.base + path, {
      method,
      headers,
      signal,
      body: JSON.stringify(body),
      query: Object.fromEntries(Object.entries(query).filter(([, value]) => value !== undefined)),
      dispatcher: this.#agent,
    });
    if (response.statusCode >= 300) throw errorIn(response.statusCode, await response.body.text());
    return response.body;
  }

  #failure(cause: unknown): PosternError {
    if (cause instanceof PosternError) return cause;
    return new UnreachableError(`cannot reach the node at ${this.address}: ${(cause as Error).message}`, { cause });
  }
}
