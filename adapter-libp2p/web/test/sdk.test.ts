// The stand-in for `@waku/sdk`, in Node, beside js-waku itself.

import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";

import { generatePrivateKey, generateSymmetricKey, getPublicKey } from "@waku/message-encryption";
import * as ecies from "@waku/message-encryption/ecies";
import * as symmetric from "@waku/message-encryption/symmetric";
import * as jsWaku from "js-waku";
import * as sdk from "waku-web/sdk";

import { fleetForFile, freshTopic, linkTo, numbered, text, until } from "./support.ts";

const fleet = await fleetForFile();
const networkConfig = { clusterId: fleet.network.cluster, numShardsInCluster: fleet.network.shards };

async function createNode(t: TestContext, options: sdk.CreateNodeOptions = {}): Promise<sdk.LightNode> {
  const node = await sdk.createLightNode({ networkConfig, bootstrapPeers: fleet.addresses, ...options });
  t.after(() => node.stop());
  return node;
}

async function sendAll(node: sdk.LightNode, encoder: sdk.IEncoder, payloads: string[]): Promise<void> {
  for (const payload of payloads) {
    const { successes, failures } = await node.lightPush.send(encoder, { payload: sdk.utf8ToBytes(payload) });
    assert.deepEqual([successes.length, failures], [1, []]);
  }
}

async function collect<T extends sdk.IDecodedMessage>(node: sdk.LightNode, decoder: sdk.IDecoder<T>): Promise<T[]> {
  const messages: T[] = [];
  assert.equal(await node.filter.subscribe(decoder, (message) => void messages.push(message)), true);
  return messages;
}

test("encoders and decoders agree with js-waku's, as do the constants", async (t) => {
  const contentTopic = "/toychat/2/lobby/proto";
  const routingInfo = jsWaku.utils.createRoutingInfo(networkConfig, { contentTopic });
  const options = { contentTopic, routingInfo, ephemeral: true, metaSetter: () => new Uint8Array([9]) };
  const message = { payload: sdk.utf8ToBytes("hello"), timestamp: new Date() };
  const encoders = [sdk.createEncoder(options), jsWaku.createEncoder(options)];
  const decoders: sdk.IDecoder<sdk.IDecodedMessage>[] = [
    sdk.createDecoder(contentTopic, routingInfo),
    jsWaku.createDecoder(contentTopic, routingInfo),
  ];

  const results = new Set<string>();
  for (const encoder of encoders) {
    for (const decoder of decoders) {
      const proto = await decoder.fromWireToProtoObj(await encoder.toWire(message));
      const decoded = proto && (await decoder.fromProtoObj(routingInfo.pubsubTopic, proto));
      assert.ok(decoded);
      const { payload, timestamp, meta = [], ephemeral, version, hashStr } = decoded;
      results.add(JSON.stringify([text(payload), timestamp, [...meta], ephemeral, version, hashStr]));
    }
  }

  assert.equal(results.size, 1);
  assert.equal((await createNode(t)).createEncoder({ contentTopic }).pubsubTopic, routingInfo.pubsubTopic);
  for (const name of ["Protocols", "HealthStatus", "LightPushError", "Tags", "DefaultNetworkConfig"] as const) {
    assert.deepEqual(sdk[name], { ...jsWaku[name] });
  }
  assert.partialDeepStrictEqual(sdk.WakuEvent, { ...jsWaku.WakuEvent });
  assert.deepEqual(Object.keys(jsWaku).filter((name) => !(name in sdk)), []);
});

test("a message keeps its sender's timestamp, and names the node that took it", async (t) => {
  const node = await createNode(t);
  const topic = { contentTopic: freshTopic() };
  const received = await collect(node, node.createDecoder(topic));
  const message = { payload: sdk.utf8ToBytes("a"), timestamp: new Date(Date.now() - 500) };

  const { successes } = await node.lightPush.send(node.createEncoder(topic), message);
  await node.lightPush.send(node.createEncoder(topic), { ...message, timestamp: new Date(1000) });
  await until(() => received.length === 2);

  assert.deepEqual(received.map((it) => it.timestamp), [message.timestamp, new Date(1000)]);
  assert.ok(fleet.nodes.some(({ id }) => successes[0]?.equals(id)));
});

test("a cut loses nothing, and shows in the events", async (t) => {
  const link = await linkTo(t, fleet);
  const [alice, bob] = [await createNode(t), await createNode(t, { bootstrapPeers: link.addresses, autoStart: false })];
  const events: unknown[] = [];
  bob.events.addEventListener(sdk.WakuEvent.Connection, (event) => events.push(event.detail));
  bob.events.addEventListener(sdk.WakuEvent.Health, (event) => events.push(event.detail));
  await bob.start();
  const topic = { contentTopic: freshTopic() };
  const received = await collect(bob, bob.createDecoder(topic));
  await until(() => bob.health === sdk.HealthStatus.SufficientlyHealthy);

  link.cut();
  await until(() => bob.health === sdk.HealthStatus.Unhealthy);
  const sending = sendAll(bob, bob.createEncoder(topic), ["from Bob"]);
  await sendAll(alice, alice.createEncoder(topic), numbered("from Alice", 10));
  link.mend();
  await sending;
  await until(() => received.length >= 11);

  assert.deepEqual(received.map((it) => text(it.payload)).sort(), [...numbered("from Alice", 10), "from Bob"]);
  assert.deepEqual(events.filter((it) => typeof it === "boolean"), [true, false, true]);
  assert.ok(events.includes("Unhealthy"));
});

test("unsubscribing stops one decoder, and a callback that throws stops none", async (t) => {
  t.mock.method(console, "error", () => undefined);
  const node = await createNode(t);
  const topic = { contentTopic: freshTopic() };
  const leaving = node.createDecoder(topic);
  await node.filter.subscribe(node.createDecoder(topic), () => assert.fail("thrown on purpose"));
  const [left, staying] = [await collect(node, leaving), await collect(node, node.createDecoder(topic))];

  assert.deepEqual([await node.filter.unsubscribe(leaving), await node.filter.unsubscribe(leaving)], [true, false]);
  await sendAll(node, node.createEncoder(topic), ["a", "b"]);
  await until(() => staying.length === 2);

  assert.deepEqual(left, []);
});

test("Store queries give the same pages as js-waku's", async (t) => {
  const node = await createNode(t);
  const theirs = await jsWaku.createLightNode({
    networkConfig,
    libp2p: { filterMultiaddrs: false, hideWebSocketInfo: true },
  });
  t.after(() => theirs.stop());
  await theirs.dial(fleet.node(0).address, [jsWaku.Protocols.Store]);
  await theirs.waitForPeers([jsWaku.Protocols.Store]);
  const topic = { contentTopic: freshTopic() };
  const received = await collect(node, node.createDecoder(topic));
  // js-waku rounds the ends of a range, so they must lie between two timestamps.
  const start = Date.now();
  const at = (index: number) => new Date(start + index * 10);
  for (const [index, payload] of numbered("stored", 25).entries()) {
    await node.lightPush.send(node.createEncoder(topic), { payload: sdk.utf8ToBytes(payload), timestamp: at(index) });
  }
  await until(() => received.length === 25);
  const [early, late] = received.sort((a, b) => text(a.payload).localeCompare(text(b.payload))).filter((_, it) => it % 10 === 7);
  assert.ok(early && late);
  const pages = async (generator: AsyncIterable<Promise<{ payload: Uint8Array } | undefined>[]>) => {
    const all = [];
    for await (const page of generator) all.push((await Promise.all(page)).map((it) => it && text(it.payload)));
    return all;
  };

  for (const query of [
    {},
    { paginationForward: false, paginationLimit: 10 },
    { paginationCursor: node.store.createCursor(early) },
    { paginationCursor: node.store.createCursor(late), paginationForward: false },
    { timeStart: at(2.5), timeEnd: at(9.5) },
    { messageHashes: [late.hash] },
  ]) {
    const expected = await pages(theirs.store.queryGenerator([theirs.createDecoder(topic)], query));
    assert.notDeepEqual(expected, []);
    assert.deepEqual(await pages(node.store.queryGenerator([node.createDecoder(topic)], query)), expected);
  }

  const seen: string[] = [];
  await node.store.queryWithOrderedCallback([node.createDecoder(topic)], (it) => seen.push(text(it.payload)) === 3);
  assert.deepEqual(seen, numbered("stored", 3));
  const unknown = node.store.queryGenerator([node.createDecoder(topic)], { paginationCursor: new Uint8Array(32) });
  await assert.rejects(unknown.next(), /paginationCursor/);
});

test("js-waku's encrypting encoders and decoders run on it", async (t) => {
  const node = await createNode(t);
  const [symKey, privateKey, sigPrivKey] = [generateSymmetricKey(), generatePrivateKey(), generatePrivateKey()];
  const { contentTopic, routingInfo } = node.createEncoder({ contentTopic: freshTopic() });
  const plain = await collect(node, node.createDecoder({ contentTopic }));
  const shared = await collect(node, symmetric.createDecoder(contentTopic, routingInfo, symKey));
  const personal = await collect(node, ecies.createDecoder(contentTopic, routingInfo, privateKey));

  await sendAll(node, symmetric.createEncoder({ contentTopic, routingInfo, symKey, sigPrivKey }), ["shared"]);
  await sendAll(node, ecies.createEncoder({ contentTopic, routingInfo, publicKey: getPublicKey(privateKey) }), ["personal"]);
  await until(() => shared.length > 0 && personal.length > 0);

  assert.deepEqual([plain, shared, personal].map((all) => all.map((it) => text(it.payload))), [[], ["shared"], ["personal"]]);
  assert.ok(shared[0]?.verifySignature(getPublicKey(sigPrivKey)));
});

test("js-waku's ReliableChannel runs on it, and reads its past when a Store connects", async (t) => {
  // js-waku's channel never stops its timers, so this test ends them.
  const timers = [t.mock.method(globalThis, "setTimeout"), t.mock.method(globalThis, "setInterval")];
  const topic = { contentTopic: freshTopic() };
  async function join(name: string, node: sdk.LightNode) {
    const [encoder, decoder] = [node.createEncoder(topic), node.createDecoder(topic)];
    const channel = await jsWaku.ReliableChannel.create(node as never, "room", name, encoder, decoder);
    const seen = { received: [] as string[], sent: [] as string[], acknowledged: [] as string[] };
    channel.addEventListener("message-received", (event) => seen.received.push(text(event.detail.payload)));
    channel.addEventListener("message-sent", (event) => seen.sent.push(event.detail));
    channel.addEventListener("message-acknowledged", (event) => seen.acknowledged.push(event.detail));
    return { channel, ...seen };
  }
  const aliceNode = await createNode(t);
  const alice = await join("Alice", aliceNode);
  const id = alice.channel.send(sdk.utf8ToBytes("before Bob"));
  await until(() => alice.sent.includes(id));

  const bobNode = await createNode(t);
  const bob = await join("Bob", bobNode);
  await until(() => bob.received.includes("before Bob"));
  bob.channel.send(sdk.utf8ToBytes("answer"));
  await until(() => alice.acknowledged.includes(id) && alice.received.includes("answer"));

  await Promise.all([aliceNode.stop(), bobNode.stop()]);
  for (const timer of timers) for (const call of timer.mock.calls) clearTimeout(call.result);
  assert.equal(bob.received[0], "before Bob");
});

test("dial, hangUp and node.libp2p show the connections", async (t) => {
  const link = await linkTo(t, fleet);
  const node = await createNode(t, { bootstrapPeers: [] });
  const events: string[] = [];
  for (const type of ["peer:connect", "peer:identify", "peer:disconnect"]) node.libp2p.addEventListener(type, () => events.push(type));
  await assert.rejects(node.waitForPeers([sdk.Protocols.Store], 50), /Timed out waiting for a remote peer with store/);

  const { remotePeer } = await node.dial(link.addresses[0] ?? "");
  await node.waitForPeers();

  assert.deepEqual(node.libp2p.getConnections().map((it) => it.remotePeer.toString()), [fleet.node(0).id]);
  assert.ok((await node.libp2p.peerStore.get(remotePeer)).protocols.includes(node.store.multicodec));
  assert.ok((await node.libp2p.services.ping.ping(remotePeer)) > 0);
  await node.hangUp(remotePeer);
  await node.dial(remotePeer);
  assert.equal(link.dials, 2);
  assert.deepEqual(events.slice(0, 3), ["peer:connect", "peer:identify", "peer:disconnect"]);
  link.cut();
  await assert.rejects(node.dial(link.addresses[1] ?? ""), /cannot dial/);
});

test("a node can be stopped and started without waiting", async (t) => {
  const node = await createNode(t);
  const encoder = node.createEncoder({ contentTopic: freshTopic() });

  await Promise.all([node.stop(), node.start(), node.stop()]);
  assert.equal(node.isStarted(), false);
  const { failures } = await node.lightPush.send(encoder, { payload: new Uint8Array(1) });
  assert.equal(failures[0]?.error, sdk.LightPushError.NO_PEER_AVAILABLE);

  await node.start();
  await sendAll(node, encoder, ["again"]);
});

test("what is refused or not supported says so", async (t) => {
  const node = await createNode(t);
  const encoder = node.createEncoder({ contentTopic: freshTopic() });
  const errorFor = async (length: number) => (await node.lightPush.send(encoder, { payload: new Uint8Array(length) })).failures[0]?.error;
  const unsupported = { code: "unsupported" };

  assert.deepEqual([await errorFor(0), await errorFor(200_000)], ["Payload is empty", "Size is too big"]);
  assert.throws(() => sdk.ReliableChannel.create, { ...unsupported, message: /js-waku@npm:@waku\/sdk/ });
  assert.throws(() => node.libp2p.dialProtocol(), unsupported);
  await assert.rejects(node.waitForPeers([sdk.Protocols.Relay]), unsupported);
  await assert.rejects(sdk.createLightNode({ libp2p: { transports: [() => undefined] } }), /libp2p\.transports/);
  await assert.rejects(node.store.queryGenerator([], { includeData: false }).next(), unsupported);
  await assert.rejects(node.lightPush.send(encoder, { payload: new Uint8Array(1), rateLimitProof: {} } as sdk.IMessage), unsupported);
});
