// The node that `createLightNode` makes.

import { WakuError } from "../error.js";
import { Client } from "../index.js";
import { load, wasm } from "../lean.js";
import type { ClientOptions, Gap } from "../types.js";
import { createDecoder, createEncoder, type Decoder, type Encoder } from "./codec.js";
import { DefaultNetworkConfig, HealthStatus, Protocols, WakuEvent } from "./constants.js";
import { Filter } from "./filter.js";
import type { IRoutingInfo, NetworkConfig, PeerId } from "./interfaces.js";
import { Libp2p, started, type Target } from "./libp2p.js";
import { LightPush } from "./lightpush.js";
import { clientOptions, type CreateNodeOptions } from "./options.js";
import { CODECS, type Connection, offers, peerId, type PeerRecord, peerRecord } from "./peer.js";
import { Store } from "./store.js";
import { unsupported } from "./unsupported.js";

/** How long `stop` lets queued messages take. */
const STOP_GRACE = 2000;

interface EventDetails {
  [WakuEvent.Connection]: boolean;
  [WakuEvent.Health]: HealthStatus;
  [WakuEvent.Gap]: Gap;
}

type Listening = <Type extends WakuEvent>(
  type: Type,
  listener: (event: CustomEvent<EventDetails[Type]>) => void,
  options?: AddEventListenerOptions,
) => void;

export async function createLightNode(options: CreateNodeOptions = {}): Promise<WakuNode> {
  await load();
  const node = new WakuNode(options);
  if (options.autoStart !== false) await node.start();
  return node;
}

export function waitForRemotePeer(node: WakuNode, protocols?: Protocols[], timeoutMs?: number): Promise<void> {
  return node.waitForPeers(protocols, timeoutMs);
}

// Its members are not `#private`, since applications keep nodes in proxies, as Vue's state is.
export class WakuNode {
  readonly events = new EventTarget() as { addEventListener: Listening; removeEventListener: Listening } & EventTarget;
  readonly libp2p: Libp2p;
  readonly lightPush: LightPush;
  readonly filter: Filter;
  readonly store: Store;
  readonly relay = undefined;
  readonly protocols: string[] = Object.values(CODECS).flat();
  health: HealthStatus = HealthStatus.Unhealthy;
  /** @internal js-waku's ReliableChannel reads the Stores when this says that one has connected. */
  readonly peerManager = { events: new EventTarget() };
  private readonly options: ClientOptions;
  private readonly networkConfig: NetworkConfig;
  private readonly state: State;

  /** @internal */
  constructor(options: CreateNodeOptions) {
    this.options = clientOptions(options);
    this.networkConfig = options.networkConfig ?? DefaultNetworkConfig;
    const state: State = Object.seal({ client: undefined, wasConnected: false, change: Promise.resolve() });
    this.state = state;
    const client = () => state.client;
    this.libp2p = new Libp2p(client);
    this.lightPush = new LightPush(client, options.lightPush ?? {});
    this.filter = new Filter(client, this.events);
    this.store = new Store(client);
  }

  /** The client beneath, with this package's own API. js-waku has no such thing. */
  get client(): Client {
    return started(this.state.client);
  }

  get peerId(): PeerId {
    return this.libp2p.peerId;
  }

  start(): Promise<void> {
    return this.inTurn(async () => {
      if (this.state.client !== undefined) return;
      const client = await Client.start(this.options);
      this.state.client = client;
      void this.follow(client);
    });
  }

  stop(): Promise<void> {
    return this.inTurn(async () => {
      const { client } = this.state;
      this.filter.unsubscribeAll();
      this.state.client = undefined;
      this.announceChanges();
      await client?.shutdown(STOP_GRACE);
    });
  }

  isStarted(): boolean {
    return this.state.client !== undefined;
  }

  isConnected(): boolean {
    return this.libp2p.ready().length > 0;
  }

  getConnectedPeers(): Promise<PeerRecord[]> {
    return Promise.resolve(this.libp2p.ready().map(peerRecord));
  }

  /** Gives the connection, where js-waku gives a stream. */
  async dial(peer: Target, protocols: Protocols[] = []): Promise<Connection> {
    services(protocols);
    return this.libp2p.dial(peer);
  }

  async hangUp(peer: Target): Promise<boolean> {
    await this.libp2p.hangUp(peer);
    return true;
  }

  /** Waits until each of the protocols is offered by a connected peer. */
  async waitForPeers(protocols?: Protocols[], timeoutMs?: number): Promise<void> {
    const wanted = services(protocols?.length ? protocols : [Protocols.Filter, Protocols.LightPush, Protocols.Store]);
    const { client } = this;
    const missing = () => wanted.filter((service) => !this.libp2p.ready().some((peer) => offers(peer, service)));
    const notifications = client.notifications();
    const timer = timeoutMs ? setTimeout(notifications.close.bind(notifications), timeoutMs) : undefined;
    try {
      while (missing().length > 0) {
        if (!(await notifications.next()).done) continue;
        started(this.state.client);
        const failures = client.peers().flatMap(({ id, lastFailure }) => (lastFailure ? `; ${id}: ${lastFailure}` : []));
        const text = `Timed out waiting for a remote peer with ${missing().join(", ")}${failures.slice(0, 3).join("")}`;
        throw new WakuError("timed-out", text);
      }
    } finally {
      clearTimeout(timer);
      notifications.close();
    }
  }

  createEncoder(params: { contentTopic: string; shardId?: number; ephemeral?: boolean }): Encoder {
    return createEncoder({ ...params, routingInfo: this.route(params) });
  }

  createDecoder(params: { contentTopic: string; shardId?: number }): Decoder {
    return createDecoder(params.contentTopic, this.route(params));
  }

  private route({ contentTopic, shardId }: { contentTopic: string; shardId?: number }): IRoutingInfo {
    const config = this.networkConfig;
    const { clusterId } = config;
    const shard = "numShardsInCluster" in config ? wasm.shardOf(clusterId, config.numShardsInCluster, contentTopic) : shardId;
    if (shard === undefined) throw new WakuError("invalid", "without numShardsInCluster, shardId must be given");
    return { clusterId, shardId: shard, pubsubTopic: `/waku/2/rs/${String(clusterId)}/${String(shard)}` };
  }

  /** Starts and stops take turns, since React's strict mode makes them without waiting. */
  private inTurn(change: () => Promise<void>): Promise<void> {
    this.state.change = this.state.change.then(change, change);
    return this.state.change;
  }

  private async follow(client: Client): Promise<void> {
    for await (const notification of client.notifications()) {
      if (notification.type === "warning") console.warn(`waku-web: ${notification.reason}`);
      else this.announceChanges();
    }
    // A client also ends when its storage fails.
    if (this.state.client === client) await this.stop().catch(() => undefined);
  }

  private announceChanges(): void {
    const added = this.libp2p.announceChanges();
    const emit = (target: EventTarget, type: string, detail: unknown) => target.dispatchEvent(new CustomEvent(type, { detail }));
    for (const peer of added.filter((it) => offers(it, "store"))) emit(this.peerManager.events, "store:connect", peerId(peer.id));

    const ready = this.libp2p.ready();
    if (this.state.wasConnected !== ready.length > 0) {
      this.state.wasConnected = ready.length > 0;
      emit(this.events, WakuEvent.Connection, this.state.wasConnected);
    }
    const count = (service: "lightpush" | "filter") => ready.filter((peer) => offers(peer, service)).length;
    const health = healthWith(Math.min(count("lightpush"), count("filter")));
    if (this.health !== health) {
      this.health = health;
      emit(this.events, WakuEvent.Health, health);
    }
  }
}

/** It is sealed, so that no framework wraps the client in a proxy, which its private members would refuse. */
interface State {
  client: Client | undefined;
  wasConnected: boolean;
  /** The latest start or stop. */
  change: Promise<void>;
}

function healthWith(peers: number): HealthStatus {
  if (peers === 0) return HealthStatus.Unhealthy;
  return peers === 1 ? HealthStatus.MinimallyHealthy : HealthStatus.SufficientlyHealthy;
}

function services(protocols: Protocols[]): Exclude<Protocols, "relay">[] {
  if (protocols.includes(Protocols.Relay)) throw unsupported("relay", "this is a light node");
  return protocols as Exclude<Protocols, "relay">[];
}
