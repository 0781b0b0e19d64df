// js-waku with its default timers. It reads and prints the same lines as `waku publish` and
// `waku subscribe`.
//
//   node bench.ts publish|subscribe MULTIADDR,... CLUSTER SHARDS TOPIC

import { createInterface } from "node:readline";

import { Protocols, bytesToUtf8, utf8ToBytes } from "@waku/sdk";

import { connect } from "./connect.ts";

/** js-waku has no back-pressure, and more than ten streams at once can wedge its connection. */
const MAX_SENDS = 4;

const [verb, peers, cluster, shards, contentTopic] = process.argv.slice(2);

const node = await connect(peers, cluster, shards);
await node.waitForPeers([Protocols.LightPush, Protocols.Filter]);

if (verb === "subscribe") {
  await node.filter.subscribe(node.createDecoder({ contentTopic }), (message) => {
    console.log(JSON.stringify({ event: "message", payload: bytesToUtf8(message.payload) }));
  });
} else {
  const encoder = node.createEncoder({ contentTopic });
  const sends = new Set<Promise<void>>();
  for await (const line of createInterface({ input: process.stdin })) {
    // Without a timestamp, the copy for each peer gets its own, and so is a different message.
    const message = { payload: utf8ToBytes(line), timestamp: new Date() };
    const send = node.lightPush.send(encoder, message).then(({ successes }) => {
      sends.delete(send);
      console.log(JSON.stringify({ event: successes.length > 0 ? "sent" : "failed" }));
    });
    sends.add(send);
    if (sends.size === MAX_SENDS) await Promise.race(sends);
  }
}
