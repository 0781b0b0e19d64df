// The part of `node.libp2p` that applications touch, which is mostly to count and repair connections.

import { WakuError } from "../error.js";
import type { Client } from "../index.js";
import { wasm } from "../lean.js";
import type { Peer } from "../types.js";
import type { PeerId } from "./interfaces.js";
import { type Connection, connection, peerId, type PeerRecord, peerRecord } from "./peer.js";
import { NO_LIBP2P, refusing } from "./unsupported.js";

/** The machine gives a dial up sooner than this, but may put one off while others are under way. */
const DIAL_TIMEOUT = 30_000;

/** A peer id or a multiaddr, as text or as js-libp2p's object, or some multiaddrs of one peer. */
export type Target = string | { toString(): string } | (string | { toString(): string })[];

/** Gives the node's client, or `undefined` while the node is stopped. */
export type RunningClient = () => Client | undefined;

export function started(client: Client | undefined): Client {
  if (client === undefined) throw new WakuError("closed", "the node is not started");
  return client;
}

export class Libp2p extends EventTarget {
  /** Names this object. No node sees it: each connection has an id of its own, so that a broken one harms no other. */
  readonly peerId: PeerId = peerId(wasm.randomPeerId());
  readonly peerStore = {
    all: (): Promise<PeerRecord[]> => Promise.resolve(this.known().map(peerRecord)),
    has: (id: PeerId): Promise<boolean> => Promise.resolve(this.find(id) !== undefined),
    get: (id: PeerId): Promise<PeerRecord> => Promise.resolve().then(() => peerRecord(this.require(id))),
    save: refusing("peerStore.save", "call dial"),
    merge: refusing("peerStore.merge", "call dial"),
    patch: refusing("peerStore.patch", "call dial"),
    delete: refusing("peerStore.delete", "call node.client.removePeer"),
  };
  readonly services = {
    ping: {
      /** Gives the round-trip time that the client's own pings have measured. */
      ping: async (target: Target): Promise<number> => (await this.dial(target)).rtt ?? 0,
    },
  };
  readonly dialProtocol = refusing("libp2p.dialProtocol", NO_LIBP2P);
  readonly handle = refusing("libp2p.handle", NO_LIBP2P);
  readonly register = refusing("libp2p.register", NO_LIBP2P);
  readonly getPublicKey = refusing("libp2p.getPublicKey", NO_LIBP2P);
  readonly start = refusing("libp2p.start", "call node.start");
  readonly stop = refusing("libp2p.stop", "call node.stop");
  private readonly client: RunningClient;
  /** The connections that listeners have been told of. */
  private readonly announced = new Map<string, Connection>();

  /** @internal */
  constructor(client: RunningClient) {
    super();
    this.client = client;
  }

  get status(): "started" | "stopped" {
    return this.client() === undefined ? "stopped" : "started";
  }

  getConnections(id?: PeerId): Connection[] {
    const wanted = this.ready().filter((peer) => id === undefined || peer.id === id.toString());
    return wanted.map((peer) => this.connectionTo(peer));
  }

  getPeers(): PeerId[] {
    return this.ready().map((peer) => peerId(peer.id));
  }

  /** A light node listens nowhere. */
  getMultiaddrs(): [] {
    return [];
  }

  /** Makes the peer one of the application's own, which are redialled for ever, and waits for this dial. */
  async dial(target: Target): Promise<Connection> {
    const client = started(this.client());
    const texts = [target].flat().map(String);
    const addresses = texts.flatMap((text) => (text.startsWith("/") ? text : this.require(text).addresses));
    // The address that is added last is tried first.
    const id = addresses.toReversed().map((address) => client.addPeer(address))[0];
    if (id === undefined) throw new WakuError("invalid", "dial needs a multiaddr or the id of a known peer");

    const notifications = client.notifications();
    const timer = setTimeout(notifications.close.bind(notifications), DIAL_TIMEOUT);
    try {
      for (;;) {
        const [open] = this.getConnections(peerId(id));
        if (open !== undefined) return open;
        const { value: news } = await notifications.next();
        if (news === undefined) throw new WakuError("timed-out", `${id} was not connected in time`);
        if (news.type === "peer-lost" && news.peer === id) throw new WakuError("no-peer", `cannot dial ${id}: ${news.reason}`);
      }
    } finally {
      clearTimeout(timer);
      notifications.close();
    }
  }

  /** Closes the connection. The client dials the peer again if it needs it. */
  hangUp(target: Target): Promise<void> {
    const client = this.client();
    const peer = this.find(String([target].flat()[0]).replace(/.*\//, ""));
    if (client !== undefined && peer !== undefined) {
      client.removePeer(peer.id);
      for (const address of peer.addresses.toReversed()) client.addPeer(address);
    }
    return Promise.resolve();
  }

  /** @internal The peers that are connected now. */
  ready(): Peer[] {
    return this.known().filter((peer) => peer.state === "ready");
  }

  /** @internal Tells listeners of the connections that have ended or begun. Returns the peers of the new ones. */
  announceChanges(): Peer[] {
    const ready = this.ready();
    for (const [id, ended] of this.announced) {
      if (ready.some((peer) => peer.id === id)) continue;
      this.announced.delete(id);
      this.emit("connection:close", { ...ended, status: "closed" });
      this.emit("peer:disconnect", ended.remotePeer);
    }
    const added = ready.filter((peer) => !this.announced.has(peer.id));
    for (const peer of added) {
      const opened = this.connectionTo(peer);
      this.announced.set(peer.id, opened);
      this.emit("connection:open", opened);
      this.emit("peer:connect", opened.remotePeer);
      this.emit("peer:identify", { peerId: opened.remotePeer, protocols: peer.protocols, connection: opened });
      this.emit("peer:update", { peer: peerRecord(peer) });
    }
    return added;
  }

  private emit(type: string, detail: unknown): void {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  private connectionTo(peer: Peer): Connection {
    return connection(peer, () => this.hangUp(peer.id));
  }

  private known(): Peer[] {
    return this.client()?.peers() ?? [];
  }

  private find(id: PeerId | string): Peer | undefined {
    return this.known().find((peer) => peer.id === id.toString());
  }

  private require(id: PeerId | string): Peer {
    const peer = this.find(id);
    if (peer === undefined) throw new WakuError("invalid", `${id.toString()} is not a known peer: dial its multiaddr`);
    return peer;
  }
}
