import { createLightNode } from "@waku/sdk";
import type { CreateNodeOptions, LightNode } from "@waku/sdk";

/** A light node that knows these comma-separated peers, and by default looks for no others. */
export function connect(
  peers: string,
  cluster: string,
  shards: string,
  options: CreateNodeOptions = {},
): Promise<LightNode> {
  return createLightNode({
    defaultBootstrap: false,
    discovery: { dns: false, peerExchange: false, peerCache: false },
    bootstrapPeers: peers.split(","),
    networkConfig: { clusterId: Number(cluster), numShardsInCluster: Number(shards) },
    libp2p: {
      // Allows WebSocket without TLS.
      filterMultiaddrs: false,
      hideWebSocketInfo: true,
      // On a starved machine a ping can take over 5 s, and under Node js-waku never dials again.
      connectionMonitor: { abortConnectionOnPingFailure: false },
    },
    ...options,
  });
}
