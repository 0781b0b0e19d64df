// What is measured. It is bundled twice, with `waku-web/sdk` as itself and as js-waku.

import { createLightNode, type LightNode, Protocols } from "waku-web/sdk";

const TOPIC = { contentTopic: "/bench/1/stream/bytes" };
const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

let node: LightNode;
let received = 0;

/** Sends 100 bytes, and returns how many ms it took for a node to accept them. */
async function send(): Promise<number> {
  const message = { payload: crypto.getRandomValues(new Uint8Array(100)), timestamp: new Date() };
  const start = performance.now();
  const { successes } = await node.lightPush.send(node.createEncoder(TOPIC), message);
  if (successes.length === 0) throw new Error("a send has failed");
  return performance.now() - start;
}

export const steps = {
  /** Returns how many ms after the start of the page or process the subscription was live. */
  async connect({ cluster, peers }: { cluster: number; peers: string[] }): Promise<number> {
    node = await createLightNode({
      networkConfig: { clusterId: cluster, numShardsInCluster: 8 },
      libp2p: { filterMultiaddrs: false, hideWebSocketInfo: true },
      numPeersToUse: 2,
    });
    // js-waku would wait a second before it dialled `bootstrapPeers`.
    await Promise.all(peers.map((peer) => node.dial(peer, [Protocols.Store])));
    await node.waitForPeers([Protocols.LightPush, Protocols.Filter]);
    await node.filter.subscribe(node.createDecoder(TOPIC), () => void (received += 1));
    return performance.now();
  },

  /** Sends at a steady rate, and waits for each message to come back. Returns the time of each send. */
  async stream({ count, interval }: { count: number; interval: number }): Promise<number[]> {
    const expected = received + count;
    const sends = [];
    while (sends.length < count) {
      sends.push(send());
      await sleep(interval);
    }
    const times = await Promise.all(sends);
    while (received < expected) await sleep(50);
    return times;
  },
};

Object.assign(globalThis, { steps });
