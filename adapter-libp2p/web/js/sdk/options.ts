// Turns js-waku's options into the client's.

import { WakuError } from "../error.js";
import type { ClientOptions, Network } from "../types.js";
import { DEFAULT_CLUSTER_ID, DefaultNetworkConfig } from "./constants.js";
import type { ISendOptions, NetworkConfig } from "./interfaces.js";
import { NO_LIBP2P, unsupported } from "./unsupported.js";

export interface CreateNodeOptions {
  networkConfig?: NetworkConfig;
  /** Finds peers on The Waku Network. */
  defaultBootstrap?: boolean;
  /** Multiaddrs, and also `enr:` records and `enrtree://` URLs. */
  bootstrapPeers?: string[];
  discovery?: { dns?: boolean; peerExchange?: boolean; peerCache?: boolean };
  autoStart?: boolean;
  numPeersToUse?: number;
  store?: { peers?: string[] };
  lightPush?: ISendOptions & { numPeersToUse?: number; retryIntervalMs?: number };
  /** These tune timers and limits that the client chooses by itself, and are ignored. */
  filter?: object;
  connectionManager?: object;
  userAgent?: string;
  libp2p?: object;
  /** The client's own options, such as `storage` and `dns`. js-waku has no such thing. */
  client?: Partial<ClientOptions>;
}

/** The options of js-libp2p that make no difference to what an application sees. */
const IGNORED_LIBP2P_OPTIONS = [
  "connectionManager",
  "connectionMonitor",
  "filterMultiaddrs",
  "hideWebSocketInfo",
  "pingMaxInboundStreams",
];

export function clientOptions(options: CreateNodeOptions): ClientOptions {
  refuseUnsupported(options);
  const peers = [...(options.bootstrapPeers ?? []), ...(options.store?.peers ?? [])];
  return {
    network: network(options, peers),
    peers,
    peerExchange: options.discovery?.peerExchange ?? options.defaultBootstrap ?? false,
    ...(options.numPeersToUse !== undefined && { poolSize: options.numPeersToUse }),
    ...options.client,
  };
}

function network(options: CreateNodeOptions, peers: string[]): Network {
  const { clusterId: cluster, ...sharding }: NetworkConfig = options.networkConfig ?? DefaultNetworkConfig;
  if (options.discovery?.dns ?? options.defaultBootstrap) {
    if (cluster === DEFAULT_CLUSTER_ID) return "twn";
    if (peers.length === 0) {
      throw new WakuError("invalid", `the default peers are on cluster 1: give bootstrapPeers for cluster ${String(cluster)}`);
    }
  }
  // Each encoder and decoder names its own shard, so with static sharding this one is never used.
  return "numShardsInCluster" in sharding ? { cluster, shards: sharding.numShardsInCluster } : { cluster, shard: 0 };
}

function refuseUnsupported(options: CreateNodeOptions & { staticNoiseKey?: unknown; peerCache?: unknown }): void {
  if (options.staticNoiseKey) throw unsupported("staticNoiseKey", "a connection that has broken needs a new key");
  if (options.peerCache) throw unsupported("peerCache", "peers that have worked are saved with client.storage");
  for (const [name, value] of Object.entries(options.libp2p ?? {})) {
    const isEmpty = value === undefined || (Array.isArray(value) && value.length === 0);
    if (isEmpty || IGNORED_LIBP2P_OPTIONS.includes(name)) continue;
    const advice = name === "peerDiscovery" ? "put the enrtree:// URLs in bootstrapPeers, and set client.dns" : NO_LIBP2P;
    throw unsupported(`libp2p.${name}`, advice);
  }
}
