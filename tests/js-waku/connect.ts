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
    libp2p: {
      // Allows WebSocket without TLS.
      filterMultiaddrs: false,
      hideWebSocketInfo: true,
      // On a starved machine a ping can take over 5 s, and under Node js-waku never dials again.
      connectionMonitor: { abortConnectionOnPingFailure: false },
    },
    filter: { keepAliveIntervalMs: FILTER_PING_MS },
  });
}
