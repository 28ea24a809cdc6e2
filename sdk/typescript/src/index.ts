/** The client for a Postern node. The handler for Cloudflare Workers is in ./worker. */

export type * as api from "./api.js";
export { type EventOptions, Postern, type Rules, Sandbox } from "./client.js";
export * from "./errors.js";
export type { ClientOptions } from "./transport.js";
