// Carries raw bytes to a node, so that a test can send what no client would.
//
//   node raw.ts MULTIADDR CLUSTER SHARDS
//
// Each line of stdin is a protocol id and hex bytes, which are written on a new stream. A JSON line
// gives the bytes that came back before the node closed it.

import { createInterface } from "node:readline";

import { Protocols } from "@waku/sdk";

import { connect } from "./connect.ts";

const [address, cluster, shards] = process.argv.slice(2);

const node = await connect(address, cluster, shards);
await node.waitForPeers([Protocols.Store]);
const [connection] = node.libp2p.getConnections();
console.log(JSON.stringify({ event: "connected" }));

for await (const line of createInterface({ input: process.stdin })) {
  const [protocol, request] = line.split(" ");
  const stream = await connection.newStream(protocol);
  await stream.sink([Buffer.from(request, "hex")]);
  const chunks: Uint8Array[] = [];
  for await (const chunk of stream.source) chunks.push(chunk.subarray());
  console.log(JSON.stringify({ event: "response", hex: Buffer.concat(chunks).toString("hex") }));
}
await node.stop();
