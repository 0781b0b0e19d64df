// A participant in js-waku's ReliableChannel, under the keys of codec.ts if there are any.
//
//   node channel.ts MULTIADDR CLUSTER SHARDS TOPIC CHANNEL SENDER [SYNC_MS]
//
// It sends each line of stdin, and ends with its input. It prints JSON lines: `subscribed`; `sent`,
// `acknowledged` and `failed`, with `id` and `payload`; `message`, with `payload` and `signer`, for
// each copy that arrives, its own included; and `delivered`, with `id`, when another's message
// enters the log in causal order.
//
// js-waku acknowledges only in its own messages and in sync messages. SYNC_MS shortens the wait for
// those from its default of 30 s.

import { createInterface } from "node:readline";

import { Protocols, ReliableChannel, utf8ToBytes } from "@waku/sdk";
import { MessageChannelEvent } from "@waku/sds";

import { decoderFor, describe, encoderFor } from "./codec.ts";
import { connect } from "./connect.ts";

const PEER_WAIT_MS = 60_000;

function emit(event: string, fields: Record<string, unknown> = {}): void {
  console.log(JSON.stringify({ event, ...fields }));
}

const [address, cluster, shards, topic, name, sender, syncMs] = process.argv.slice(2);

const node = await connect(address, cluster, shards);
await node.waitForPeers([Protocols.LightPush, Protocols.Filter], PEER_WAIT_MS);

const encoder = encoderFor(node, topic);
const decoder = decoderFor(node, topic);
const channel = await ReliableChannel.create(node, name, sender, encoder, decoder, {
  autoStart: false,
  syncMinIntervalMs: syncMs ? Number(syncMs) : undefined,
});

/** The text of each message that we have sent, by its id. */
const lines = new Map<string, string>();
channel.addEventListener("message-sent", ({ detail: id }) => {
  emit("sent", { id, payload: lines.get(id) });
});
channel.addEventListener("message-acknowledged", ({ detail: id }) => {
  emit("acknowledged", { id, payload: lines.get(id) });
});
channel.addEventListener("sending-message-irrecoverable-error", ({ detail }) => {
  emit("failed", { id: detail.messageId, payload: lines.get(detail.messageId), error: detail.error });
});
channel.addEventListener("message-received", ({ detail }) => {
  emit("message", describe(detail));
});
channel.messageChannel.addEventListener(MessageChannelEvent.InMessageDelivered, ({ detail: id }) => {
  emit("delivered", { id });
});
emit((await channel.start()) ? "subscribed" : "failed");

for await (const line of createInterface({ input: process.stdin })) {
  lines.set(channel.send(utf8ToBytes(line)), line);
}

channel.stop();
await node.stop();
// A stopped node leaves timers running.
process.stdout.end(() => process.exit(0));
