import { createLightNode } from "@waku/sdk";
import type { LightNode } from "@waku/sdk";

/** Short, so that a test sees several. js-waku gives a node up when its pings fail. */
const FILTER_PING_MS = 1_000;

/** A light node that knows one peer and looks for no others. */
export function connect(address: string, cluster: string, shards: string): Promise<LightNode> {
  return createLightNode({
    defaultBootstrap: false,
    discovery: { dns: false, peerExchange: false, peerCache: false },
    bootstrapPeers: [address],
    networkConfig: { clusterId: Number(cluster), numShardsInCluster: Number(shards) },
    // Allows WebSocket without TLS.
    libp2p: { filterMultiaddrs: false, hideWebSocketInfo: true },
    filter: { keepAliveIntervalMs: FILTER_PING_MS },
  });
}
