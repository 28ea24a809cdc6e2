import { accessSync, constants, lstatSync } from "node:fs";
import { PosternError } from "./errors.js";

/** Where a node listens. On a Unix socket the URL only supplies the Host header. */
export interface Endpoint {
  base: string;
  socketPath?: string;
}

export function endpoint(address: string): Endpoint {
  const socketPath = address.replace(/^unix:\/\//, "");
  if (!socketPath.includes("://")) return { base: "http://postern", socketPath };
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw new PosternError(`${address} is neither a socket's path nor an http or https URL`);
  }
  if (url.protocol === "http:" && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname)) {
    throw new PosternError(`${address} would carry the token in the clear: use https`);
  }
  return { base: url.href.replace(/\/$/, "") };
}

/** Returns the socket of this user's `postern serve`. */
export function defaultSocket(): string {
  const uid = process.geteuid?.();
  const xdg = process.env.XDG_RUNTIME_DIR ?? "";
  if (xdg.startsWith("/") && writable(xdg) && (uid !== 0 || !/^\/run\/user[/\d]*$/.test(xdg))) {
    return `${xdg}/postern/node.sock`;
  }
  if (uid === 0) return "/run/postern/node.sock";
  const directory = `/tmp/postern-${uid}`;
  if ((lstatSync(directory, { throwIfNoEntry: false })?.uid ?? uid) !== uid) {
    throw new PosternError(`${directory} belongs to another user`);
  }
  return `${directory}/node.sock`;
}

function writable(directory: string): boolean {
  try {
    accessSync(directory, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}
