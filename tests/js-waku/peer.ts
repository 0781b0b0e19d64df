// A js-waku light node with its default behaviour, driven by lines.
//
//   node peer.ts MULTIADDR CLUSTER SHARDS SEND_TOPIC RECEIVE_TOPIC
//
// It publishes each line of stdin, and prints a JSON line for each thing that happens. At the end
// of input it prints what Store holds of the topic that it receives.

import { createInterface } from "node:readline";

import { Protocols, bytesToUtf8, utf8ToBytes } from "@waku/sdk";
import type { IDecodedMessage } from "@waku/sdk";

import { connect } from "./connect.ts";

const PEER_WAIT_MS = 60_000;
/** js-waku gives a node up when its pings fail. They are frequent, so that a test sees several. */
const FILTER_PING_MS = 1_000;

function emit(event: string, fields: Record<string, unknown> = {}): void {
  console.log(JSON.stringify({ event, ...fields }));
}

function emitMessage(event: string, message: IDecodedMessage): void {
  emit(event, { payload: bytesToUtf8(message.payload) });
}

const [address, cluster, shards, sendTopic, receiveTopic] = process.argv.slice(2);

const node = await connect(address, cluster, shards, {
  filter: { keepAliveIntervalMs: FILTER_PING_MS },
});
await node.waitForPeers([Protocols.LightPush, Protocols.Filter, Protocols.Store], PEER_WAIT_MS);

const decoder = node.createDecoder({ contentTopic: receiveTopic });
const subscribed = await node.filter.subscribe(decoder, (message) => {
  emitMessage("message", message);
});
emit(subscribed ? "subscribed" : "failed");

const encoder = node.createEncoder({ contentTopic: sendTopic });
for await (const line of createInterface({ input: process.stdin })) {
  const { successes, failures } = await node.lightPush.send(encoder, { payload: utf8ToBytes(line) });
  emit(successes.length > 0 ? "sent" : "failed", { failures });
}

await node.store.queryWithOrderedCallback([decoder], (message) => {
  emitMessage("stored", message);
});
await node.stop();
// A stopped node leaves timers running.
process.stdout.end(() => process.exit(0));
