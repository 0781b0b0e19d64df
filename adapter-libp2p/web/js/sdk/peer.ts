// Peers, in the forms that js-libp2p gives them.

import type { Peer } from "../types.js";
import type { Protocols } from "./constants.js";
import type { PeerId } from "./interfaces.js";

/** The libp2p protocols of each service. A node needs one of them. */
export const CODECS = {
  lightpush: ["/vac/waku/lightpush/3.0.0", "/vac/waku/lightpush/2.0.0-beta1"],
  filter: ["/vac/waku/filter-subscribe/2.0.0-beta1"],
  store: ["/vac/waku/store-query/3.0.0"],
} as const;

export function offers(peer: Peer, service: Exclude<Protocols, "relay">): boolean {
  return CODECS[service].some((codec) => peer.protocols.includes(codec));
}

/** A peer id or a multiaddr, which js-libp2p has as objects. */
class Printable implements PeerId {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }

  toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }

  equals(other?: unknown): boolean {
    return String(other) === this.text;
  }
}

export function peerId(text: string): PeerId {
  return new Printable(text);
}

export interface PeerRecord {
  id: PeerId;
  addresses: { multiaddr: PeerId; isCertified: boolean }[];
  protocols: string[];
  metadata: Map<string, Uint8Array>;
  tags: Map<string, { value: number }>;
}

export function peerRecord(peer: Peer): PeerRecord {
  const addresses = peer.addresses.map((address) => ({ multiaddr: new Printable(address), isCertified: false }));
  return { id: peerId(peer.id), addresses, protocols: peer.protocols, metadata: new Map(), tags: new Map() };
}

export interface Connection {
  id: string;
  remotePeer: PeerId;
  remoteAddr: PeerId;
  direction: "outbound";
  status: "open" | "closed";
  rtt: number | undefined;
  close(): Promise<void>;
}

export function connection(peer: Peer, close: () => Promise<void>): Connection {
  return {
    id: peer.id,
    remotePeer: peerId(peer.id),
    remoteAddr: new Printable(peer.addresses[0] ?? ""),
    direction: "outbound",
    status: "open",
    rtt: peer.roundTrip,
    close,
  };
}
