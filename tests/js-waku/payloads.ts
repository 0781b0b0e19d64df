// A js-waku light node that sends and receives encrypted payloads, under the keys of codec.ts.
//
//   node payloads.ts MULTIADDR CLUSTER SHARDS SEND_TOPIC RECEIVE_TOPIC
//
// It publishes each line of stdin, and ends with its input. It prints JSON lines: `subscribed`;
// `sent` or `failed`; and for each payload that decrypts, `message` with `payload` and `signer`.

import { createInterface } from "node:readline";

import { Protocols, utf8ToBytes } from "@waku/sdk";

import { decoderFor, describe, encoderFor } from "./codec.ts";
import { connect } from "./connect.ts";

const PEER_WAIT_MS = 60_000;

function emit(event: string, fields: Record<string, unknown> = {}): void {
  console.log(JSON.stringify({ event, ...fields }));
}

const [address, cluster, shards, sendTopic, receiveTopic] = process.argv.slice(2);

const node = await connect(address, cluster, shards);
await node.waitForPeers([Protocols.LightPush, Protocols.Filter], PEER_WAIT_MS);

const subscribed = await node.filter.subscribe(decoderFor(node, receiveTopic), (message) => {
  emit("message", describe(message));
});
emit(subscribed ? "subscribed" : "failed");

const encoder = encoderFor(node, sendTopic);
for await (const line of createInterface({ input: process.stdin })) {
  const { successes, failures } = await node.lightPush.send(encoder, { payload: utf8ToBytes(line) });
  emit(successes.length > 0 ? "sent" : "failed", { failures });
}

await node.stop();
// A stopped node leaves timers running.
process.stdout.end(() => process.exit(0));
