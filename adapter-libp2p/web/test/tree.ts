// A signed DNS tree (EIP-1459) with one branch, and a DNS-over-HTTPS server's answers about it.

import { secp256k1 } from "@noble/curves/secp256k1.js";
import { keccak_256 } from "@noble/hashes/sha3.js";
import { base32nopad, base64urlnopad } from "@scure/base";

/** The text of the TXT record at each name. */
type Zone = Map<string, string>;

const digest = (text: string) => keccak_256(new TextEncoder().encode(text));
const nameOf = (entry: string) => base32nopad.encode(digest(entry).slice(0, 16));

export function tree(domain: string, records: string[]): { url: string; zone: Zone } {
  const branch = `enrtree-branch:${records.map(nameOf).join(",")}`;
  const noLinks = "enrtree-branch:";
  const zone = new Map([branch, noLinks, ...records].map((entry) => [`${nameOf(entry)}.${domain}`.toLowerCase(), entry]));

  const { secretKey, publicKey } = secp256k1.keygen();
  const root = `enrtree-root:v1 e=${nameOf(branch)} l=${nameOf(noLinks)} seq=1`;
  const [recovery = 0, ...signature] = secp256k1.sign(digest(root), secretKey, { prehash: false, format: "recovered" });
  zone.set(domain, `${root} sig=${base64urlnopad.encode(new Uint8Array([...signature, recovery]))}`);
  return { url: `enrtree://${base32nopad.encode(publicKey)}@${domain}`, zone };
}

/** Cloudflare quotes each string of a record, and Google joins them. */
export function dnsJson(zone: Zone, query: URLSearchParams, style: "quoted" | "joined"): string {
  const text = zone.get(query.get("name")?.toLowerCase() ?? "");
  if (text === undefined) return JSON.stringify({ Status: 3 });
  const data = style === "joined" ? text : text.replace(/.{1,100}/g, ' "$&"').trim();
  return JSON.stringify({ Status: 0, Answer: [{ type: 5, data: "alias.example." }, { type: 16, data }] });
}
