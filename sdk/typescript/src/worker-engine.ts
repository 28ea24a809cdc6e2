// Runs Postern's policy package, built to WebAssembly. Every rule is decided there, none here.

import module from "./policy.wasm";

/** A policy or config that does not load. */
export class PolicyError extends Error {
  override name = "PolicyError";
  /** What to write instead, if that is known. */
  readonly hint: string | undefined;

  constructor(message: string, hint?: string) {
    super(message);
    this.hint = hint;
  }
}

export interface Question {
  method: string;
  url: string;
  headers: [string, string][];
  /** In base64. */
  body?: string;
}

export interface Answer {
  allowed: boolean;
  reason: string;
  rule: string;
  /** The content of the 403. */
  refusal?: { type: string; body: string };
  /** If set, the body decides: ask again with it, cut off past this many bytes. */
  bodyLimit?: number;
}

interface Exports {
  memory: WebAssembly.Memory;
  _initialize(): void;
  input(size: number): number;
  output(): number;
  load(slot: number): number;
  decide(slot: number): number;
}

/** Compiled policies kept at once. A Worker has 128 MB, and a usual policy takes some 20 KB. */
const SLOTS = 256;

const encoder = new TextEncoder();
const decoder = new TextDecoder();

class Engine {
  readonly #wasm: Exports;
  /** The slot of each source, least recently used first. */
  readonly #slots = new Map<string, number>();

  constructor() {
    const imports = { wasi_snapshot_preview1: wasi(() => new DataView(this.#wasm.memory.buffer)) };
    this.#wasm = new WebAssembly.Instance(module, imports).exports as unknown as Exports;
    this.#wasm._initialize();
  }

  /** Returns the slot that holds a source, compiling it if none does. */
  load(source: string): number {
    const slot = this.#slots.get(source) ?? this.#compile(source);
    this.#slots.delete(source);
    this.#slots.set(source, slot);
    return slot;
  }

  decide(source: string, question: Question): Answer {
    return this.#call("decide", this.load(source), JSON.stringify(question));
  }

  #compile(source: string): number {
    const [oldest] = this.#slots.size < SLOTS ? [] : this.#slots;
    const slot = oldest?.[1] ?? this.#slots.size;
    const loaded = this.#call<{ error?: string; hint?: string; notes?: string[] }>("load", slot, source);
    if (loaded.error) throw new PolicyError(loaded.error, loaded.hint);
    if (oldest) this.#slots.delete(oldest[0]);
    for (const note of loaded.notes ?? []) console.warn(`postern: ${note}`);
    return slot;
  }

  #call<T>(name: "load" | "decide", slot: number, json: string): T {
    // Any call may grow the memory, which detaches its old buffer.
    const bytes = encoder.encode(json);
    const input = this.#wasm.input(bytes.length);
    new Uint8Array(this.#wasm.memory.buffer).set(bytes, input);
    const length = this.#wasm[name](slot);
    const output = this.#wasm.output();
    return JSON.parse(decoder.decode(new Uint8Array(this.#wasm.memory.buffer, output, length)));
  }
}

let shared: Engine | undefined;

/** Runs f on the one engine. If that traps, the error is thrown, and the next call gets a new engine. */
export function withEngine<T>(f: (engine: Engine) => T): T {
  try {
    shared ??= new Engine();
    return f(shared);
  } catch (error) {
    if (!(error instanceof PolicyError)) shared = undefined;
    throw error;
  }
}

/** The system calls that Go's runtime makes. The policy package itself does no I/O. */
function wasi(memory: () => DataView): WebAssembly.ModuleImports {
  const BAD_DESCRIPTOR = 8;
  let now = 0n;
  const none = (count: number, size: number): number => {
    memory().setUint32(count, 0, true);
    memory().setUint32(size, 0, true);
    return 0;
  };
  const calls: WebAssembly.ModuleImports = {
    args_sizes_get: none,
    environ_sizes_get: none,
    sched_yield: () => 0,
    // A Worker's clock stands still while it computes, and Go's runtime needs one that moves.
    clock_time_get: (_clock: number, _precision: bigint, at: number): number => {
      now += 1000n;
      memory().setBigUint64(at, now, true);
      return 0;
    },
    // These bytes only seed hash tables. `crypto` is not allowed in a Worker's global scope.
    random_get: (at: number, length: number): number => {
      for (let i = 0; i < length; i++) memory().setUint8(at + i, Math.random() * 256);
      return 0;
    },
    proc_exit: (status: number): never => {
      throw new Error(`postern: the policy engine stopped with status ${status}`);
    },
  };
  for (const { name } of WebAssembly.Module.imports(module)) calls[name] ??= () => BAD_DESCRIPTOR;
  return calls;
}
