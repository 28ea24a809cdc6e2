// Postern's policy for Cloudflare sandboxes, whose outbound requests pass through a Worker.

import { type Answer, type Question, withEngine } from "./worker-engine.js";

export { PolicyError } from "./worker-engine.js";

/** A policy or config in any format that Postern reads: an object, or the text of a YAML or JSON file. */
export type Document = string | object;

/** What was decided. It never holds a query string or a header. */
export interface Decision {
  allowed: boolean;
  /** One of Postern's stable reasons, such as `no-rule` or `read-only`. */
  reason: string;
  /** The rule that decided, or "". */
  rule: string;
  method: string;
  host: string;
  path: string;
}

export interface OutboundOptions {
  /** A node config: rule sets, default rules, and denies that no policy lifts. */
  config?: Document;
  /** Sends an allowed request on. The default is `fetch`. It must not follow redirects. */
  fetch?: (request: Request) => Promise<Response>;
  /** Hears of every request, allowed or refused. */
  onDecision?: (decision: Decision) => void;
}

/**
 * Returns a handler that sends on what the policy allows, and answers all else with a 403.
 *
 * Compiled policies are cached, so it is cheap to call this for each request.
 *
 * @throws {PolicyError} if the policy or the config has a fault.
 */
export function outbound(policy: Document, options: OutboundOptions = {}): (request: Request) => Promise<Response> {
  const source = JSON.stringify({ policy: text(policy), config: text(options.config ?? "") });
  withEngine((engine) => engine.load(source));
  const decide = (question: Question): Answer => withEngine((engine) => engine.decide(source, question));
  const send = options.fetch ?? ((request: Request) => fetch(request));

  return async (request) => {
    const { method, url } = request;
    const headers = new Headers(request.headers);
    headers.delete("host"); // the URL is what is judged, so nothing else may choose the origin
    const question = { method, url, headers: [...headers] };
    let answer = decide(question);
    let body: BodyInit | null = request.body;
    if (answer.bodyLimit) {
      const bytes = await readPast(request.body, answer.bodyLimit);
      answer = decide({ ...question, body: base64(bytes) });
      body = bytes;
    }
    const { allowed, reason, rule, refusal } = answer;
    const { host, pathname: path } = new URL(url);
    options.onDecision?.({ allowed, reason, rule, method, host, path });
    if (!allowed) return new Response(refusal?.body, { status: 403, headers: { "content-type": refusal?.type ?? "" } });
    // A redirect goes back to the sandbox, so that its next request is judged like any other.
    return send(new Request(request, { headers, body, redirect: "manual" }));
  };
}

function text(document: Document): string {
  return typeof document === "string" ? document : JSON.stringify(document);
}

/** Reads a body to its end, or to one byte past the limit. */
async function readPast(body: ReadableStream<Uint8Array> | null, limit: number): Promise<Uint8Array<ArrayBuffer>> {
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  let room = limit + 1;
  for await (const chunk of body ?? []) {
    chunks.push(chunk.slice(0, room));
    room -= chunk.length;
    if (room <= 0) break;
  }
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

function base64(bytes: Uint8Array): string {
  return (bytes as Uint8Array & { toBase64(): string }).toBase64();
}
