// A web server on loopback, for directories and for text that is made on the spot.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join, resolve } from "node:path";

/** The built package. */
export const DIST = resolve(import.meta.dirname, "../dist");

const TYPES: Partial<Record<string, string>> = {
  ".css": "text/css",
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript",
  ".json": "application/json",
  ".wasm": "application/wasm",
};

export interface Site {
  /** Its origin, without a final slash. */
  url: string;
  close(): void;
}

export interface Contents {
  /** The directory that each prefix of a path leads to. The first that matches is used. */
  directories?: Record<string, string>;
  /** The text at each of these paths. */
  texts?: Record<string, string | ((query: URLSearchParams) => string)>;
  port?: number;
}

export async function serve({ directories = {}, texts = {}, port = 0 }: Contents): Promise<Site> {
  // A parsed URL's path has no `..`, and is not decoded here, so it cannot leave its directory.
  async function read({ pathname, searchParams }: URL): Promise<string | Buffer> {
    const text = texts[pathname];
    if (text !== undefined) return typeof text === "string" ? text : text(searchParams);
    const [prefix, directory] = Object.entries(directories).find(([prefix]) => pathname.startsWith(prefix)) ?? [];
    if (prefix === undefined || directory === undefined) throw new Error("no such path");
    return readFile(join(directory, pathname.slice(prefix.length)));
  }

  const server = createServer((request, response) => {
    const url = new URL(`http://localhost${request.url ?? "/"}`);
    if (url.pathname === "/") url.pathname = "/index.html";
    read(url).then(
      (body) => response.setHeader("content-type", TYPES[extname(url.pathname)] ?? "text/plain").end(body),
      () => response.writeHead(404).end(),
    );
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${String((server.address() as AddressInfo).port)}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
