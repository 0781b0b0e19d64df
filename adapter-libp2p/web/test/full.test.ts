// Channels, ciphers and recording, in Node.

import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";

import * as waku from "waku-web/full";

import { fleetForFile, freshTopic, linkTo, optionsFor, replay, take, text } from "./support.ts";

const fleet = await fleetForFile();

async function start(t: TestContext, options: waku.ClientOptions = optionsFor(fleet)): Promise<waku.Client> {
  const client = await waku.Client.start(options);
  t.after(() => client.shutdown(0).catch(() => undefined));
  return client;
}

async function nextMessage(channel: waku.Channel): Promise<waku.ChannelMessage> {
  const { value } = await channel.next();
  assert.ok(value?.type === "message", `expected a message, but got ${JSON.stringify(value)}`);
  return value;
}

test("a subscription opens what is for its key, shows the signer, and skips the rest", async (t) => {
  t.mock.method(console, "warn", () => undefined);
  const client = await start(t);
  const topic = freshTopic();
  const [alice, bob] = [waku.generatePrivateKey(), waku.generatePrivateKey()];
  const subscription = client.subscribe(topic, { cipher: waku.ecies({ decryptWith: bob }) });
  await subscription.live();

  await client.send(topic, "for others", { cipher: waku.symmetric(waku.generateSymmetricKey()) }).outcome;
  client.send(topic, "for Bob", { cipher: waku.ecies({ encryptTo: waku.publicKeyOf(bob), signWith: alice }) });

  const [message] = await take(subscription, 1);
  assert.equal(text(message?.payload ?? new Uint8Array()), "for Bob");
  assert.equal(Buffer.from(message?.signer ?? []).toString("hex"), waku.publicKeyOf(alice));
  assert.equal(subscription.skipped, 1);
  assert.throws(() => waku.symmetric("abc"), { code: "invalid", message: /^key: / });
});

test("a channel carries a large message in order across a cut, and has it acknowledged", async (t) => {
  const link = await linkTo(t, fleet);
  const [alice, bob] = [await start(t), await start(t, optionsFor(fleet, link.addresses))];
  const room = { topic: freshTopic(), name: "room" };
  const key = waku.generateSymmetricKey();
  const ours = alice.join({ ...room, participant: "Alice", cipher: waku.symmetric(key) });
  const theirs = bob.join({ ...room, participant: "Bob", cipher: waku.symmetric(key) });
  await Promise.all([ours.live(), theirs.live()]);
  const large = Uint8Array.from({ length: 400_000 }, (_, index) => index % 251);

  link.cut();
  const deliveries = [ours.send("first"), ours.send("second"), ours.send(large)];
  await Promise.all(deliveries.map((delivery) => delivery.sent()));
  link.mend();

  const received = [await nextMessage(theirs), await nextMessage(theirs), await nextMessage(theirs)];
  assert.deepEqual(received.map((it) => it.id), deliveries.map((it) => it.id));
  assert.deepEqual(received[2]?.content, large);
  assert.deepEqual(await deliveries[0]?.outcome, { type: "confirmed", by: "Bob" });
  assert.deepEqual(ours.log().map((it) => it.id), theirs.log().map((it) => it.id));
});

test("a channel takes the application's own cipher, and can be joined again once left", async (t) => {
  const flip = (bytes: Uint8Array) => bytes.map((byte) => ~byte);
  const cipher: waku.Cipher = {
    overhead: 0,
    seal: (plaintext) => ({ payload: flip(plaintext), version: 0 }),
    open: ({ payload }) => ({ plaintext: flip(payload) }),
  };
  const [alice, bob] = [await start(t), await start(t)];
  const room = { topic: freshTopic(), name: "room", cipher };
  const ours = alice.join(room);
  assert.throws(() => alice.join(room), { code: "in-use" });
  await ours.send("secret").sent();

  assert.equal(text((await nextMessage(bob.join(room))).content), "secret");
  const [stored] = await take(bob.history(room.topic), 1);
  assert.doesNotMatch(text(stored?.payload ?? new Uint8Array()), /secret/);

  await ours.leave();
  assert.throws(() => ours.send("late"), { code: "closed" });
  await alice.join(room).live();
});

test("a recording replays in the native program", async (t) => {
  const link = await linkTo(t, fleet);
  const pieces: Uint8Array[] = [];
  const client = await start(t, { ...optionsFor(fleet, link.addresses), record: (bytes) => pieces.push(bytes) });
  const topic = freshTopic();
  const subscription = client.subscribe(topic);
  await subscription.live();
  link.cut();
  for (let index = 0; index < 200; index++) client.send(topic, String(index).repeat(index));
  link.mend();
  await take(subscription, 200);
  await take(client.history(topic), 150);
  await client.shutdown();

  const summary = replay(Buffer.concat(pieces));

  assert.equal(summary.identical, true);
  assert.ok(summary.events > 1000);
});

test("a recording that cannot be written ends, and the client goes on", async (t) => {
  t.mock.method(console, "error", () => undefined);
  const client = await start(t, { ...optionsFor(fleet), record: () => Promise.reject(new Error("no room")) });

  assert.equal((await client.send(freshTopic(), "a").outcome).type, "confirmed");
  await assert.rejects(client.shutdown(), { code: "recording", message: /no room/ });
});
