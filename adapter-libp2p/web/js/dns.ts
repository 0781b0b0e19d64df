// Looks up TXT records by DNS over HTTPS, in the JSON form that Cloudflare and Google answer in.
//
// Trees are signed, so a server can withhold peers but cannot add any. When to give up, and whether
// to ask again, is for the machine.

import { WakuError } from "./error.js";
import type { ClientOptions } from "./types.js";

const SERVER_FOR_PRESETS = "https://cloudflare-dns.com/dns-query";
const TXT = 16;
const NO_ERROR = 0;
const NO_SUCH_NAME = 3;
/** The machine has given a lookup up long before this. It only frees the connection. */
const ABANDONED_AFTER = 60_000;

interface Reply {
  Status?: number;
  Answer?: { type: number; data: string }[];
}

/** The function that gives the TXT records of a name, if the options name or imply one. */
export function resolverFor({ dns, network }: ClientOptions): ((name: string) => Promise<string[]>) | undefined {
  const server = dns ?? (typeof network === "string" ? SERVER_FOR_PRESETS : undefined);
  if (typeof server !== "string") return server;
  if (!URL.canParse(server)) {
    throw new WakuError("invalid", `dns must be a URL such as ${SERVER_FOR_PRESETS}, or a function`);
  }
  return (name) => lookUp(new URL(server), name);
}

async function lookUp(url: URL, name: string): Promise<string[]> {
  url.searchParams.set("name", name);
  url.searchParams.set("type", "TXT");
  const failed = (reason: string) => new Error(`the DNS-over-HTTPS server ${url.host} ${reason}`);

  const options = { headers: { accept: "application/dns-json" }, signal: AbortSignal.timeout(ABANDONED_AFTER) };
  const response = await fetch(url, options).catch(() => Promise.reject(failed("cannot be reached")));
  if (!response.ok) throw failed(`answered with status ${String(response.status)}`);
  const reply = (await response.json().catch(() => Promise.reject(failed("does not answer in JSON")))) as Reply;
  if (reply.Status !== NO_ERROR && reply.Status !== NO_SUCH_NAME) {
    throw failed(`answered with DNS error ${String(reply.Status)}`);
  }
  // A record is made of strings, which some servers quote one by one. No entry of a tree has a quote.
  const join = (data: string) => data.replace(/" "|"/g, "");
  return (reply.Answer ?? []).filter(({ type }) => type === TXT).map(({ data }) => join(data));
}
