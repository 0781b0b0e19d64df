// The package's own API, in Node.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, type ClientOptions, type Storage, WakuError } from "waku-web";

import { fleetForFile, freshTopic, linkTo, numbered, optionsFor, publish, startClient, take, text } from "./support.ts";

const fleet = await fleetForFile();

/** Storage that outlives its clients. */
function memoryStorage(): Storage & { isOpen: boolean } {
  const records = new Map<string, [Uint8Array, Uint8Array]>();
  return {
    isOpen: false,
    load() {
      this.isOpen = true;
      return Promise.resolve([...records.values()]);
    },
    save(changes) {
      for (const [key, value] of changes) {
        if (value === undefined) records.delete(key.join());
        else records.set(key.join(), [key, value]);
      }
      return Promise.resolve();
    },
    close() {
      this.isOpen = false;
    },
  };
}

test("a message goes from one client to another, with all its fields", async (t) => {
  const [alice, bob] = [await startClient(t, optionsFor(fleet)), await startClient(t, optionsFor(fleet))];
  const topic = freshTopic();
  const subscription = bob.subscribe(topic);
  await subscription.live();

  const timestamp = new Date();
  const delivery = alice.send(topic, "héllo", { meta: new Uint8Array([1, 2]), version: 7, timestamp });
  const steps = [];
  for await (const step of delivery) steps.push(step.type);
  const outcome = await delivery.outcome;

  assert.deepEqual(steps, ["sent", "confirmed"]);
  assert.ok(outcome.type === "confirmed");
  const [message] = await take(subscription, 1);
  assert.deepEqual(message, {
    type: "message",
    payload: new TextEncoder().encode("héllo"),
    contentTopic: topic,
    pubsubTopic: bob.route(topic),
    version: 7,
    timestamp,
    timestampNanos: BigInt(timestamp.getTime()) * 1_000_000n,
    meta: new Uint8Array([1, 2]),
    ephemeral: false,
    hash: outcome.hash,
    peer: message?.peer,
    recovered: false,
    ours: false,
  });
  assert.equal((await bob.waitForHealth(bob.route(topic), "sufficiently-healthy")).level, "sufficiently-healthy");
  assert.deepEqual(bob.peers().map((peer) => peer.id).sort(), fleet.nodes.map((node) => node.id).sort());
});

test("what is sent during a cut arrives after it, once, on both sides of the cut", async (t) => {
  const link = await linkTo(t, fleet);
  const [alice, bob] = [await startClient(t, optionsFor(fleet)), await startClient(t, optionsFor(fleet, link.addresses))];
  const topic = freshTopic();
  const subscription = bob.subscribe(topic);
  await subscription.live();

  link.cut();
  await publish(alice, topic, numbered("from Alice", 30));
  const queued = bob.send(topic, "from Bob");
  link.mend();

  const messages = await take(subscription, 31);
  assert.deepEqual(messages.map((it) => text(it.payload)).sort(), [...numbered("from Alice", 30), "from Bob"]);
  assert.ok(messages.every((it) => it.ours || it.recovered));
  assert.equal((await queued.outcome).type, "confirmed");
  await publish(alice, topic, ["the end"]);
  assert.deepEqual((await take(subscription, 1)).map((it) => text(it.payload)), ["the end"]);
});

test("large messages cross a slow link whole", async (t) => {
  const link = await linkTo(t, fleet);
  link.delay = 20;
  const client = await startClient(t, optionsFor(fleet, link.addresses));
  const topic = freshTopic();
  const subscription = client.subscribe(topic);
  await subscription.live();
  const payloads = numbered("x".repeat(140_000), 12);

  await publish(client, topic, payloads);

  assert.deepEqual((await take(subscription, 12)).map((it) => text(it.payload)).sort(), payloads);
});

test("history goes on from a bookmark, and runs backwards", async (t) => {
  const client = await startClient(t, optionsFor(fleet));
  const topic = freshTopic();
  const payloads = numbered("stored", 5);
  await publish(client, topic, payloads);
  const read = async (options: Parameters<Client["history"]>[1]) => {
    const items = [];
    for await (const item of client.history(topic, options)) items.push(item.type === "message" ? text(item.payload) : item);
    return items;
  };

  const [, second] = await take(client.history(topic), 2);

  assert.deepEqual(await read({ after: second?.bookmark }), payloads.slice(2));
  assert.deepEqual(await read({ newestFirst: true, limit: 2 }), payloads.slice(3).reverse());
  assert.deepEqual(await read({ hashes: [second?.hash ?? ""] }), payloads.slice(1, 2));
});

test("what is older than the recovery window is a gap", async (t) => {
  const client = await startClient(t, optionsFor(fleet));
  const since = new Date(Date.now() - 3_600_000);

  const { value: gap } = await client.subscribe(freshTopic(), { since, recovery: 60_000 }).next();

  assert.ok(gap?.type === "gap");
  assert.equal(gap.cause, "too-old");
  assert.ok(gap.start <= since && since < gap.end);
});

test("a failed send says why, and that it is safe to repeat", async (t) => {
  const client = await startClient(t, optionsFor(fleet, []));
  const [expiring, cancelled] = [client.send(freshTopic(), "a", { timeToLive: 50 }), client.send(freshTopic(), "b")];
  cancelled.cancel();

  await assert.rejects(expiring.sent(), { code: "failed", message: /no peer offered LightPush/ });
  assert.partialDeepStrictEqual(await expiring.outcome, { cause: "expired", mayHaveGoneOut: false });
  assert.partialDeepStrictEqual(await cancelled.outcome, { cause: "cancelled", mayHaveGoneOut: false });
});

test("closing a subscription, or shutting down, ends a loop that is waiting", async (t) => {
  const client = await startClient(t, optionsFor(fleet));
  const [closed, other] = [client.subscribe(freshTopic()), client.subscribe(freshTopic())];
  const waits = [closed.next(), closed.next(), other.next()];

  closed.close();
  assert.equal((await waits[1])?.done, true);
  assert.throws(closed.sync.bind(closed), { code: "closed" });
  await client.shutdown();
  assert.equal((await waits[2])?.done, true);
  assert.throws(() => client.send(freshTopic(), "late"), { code: "closed" });
});

test("an application's own storage keeps an unsent message for the next client", async (t) => {
  const storage = memoryStorage();
  const topic = freshTopic();
  const offline = await Client.start({ ...optionsFor(fleet, []), storage });
  const delivery = offline.send(topic, "kept");
  await delivery.durable();
  await offline.shutdown(0);
  assert.partialDeepStrictEqual(await delivery.outcome, { type: "failed", kept: true });
  assert.equal(storage.isOpen, false);

  const [resumed] = (await startClient(t, { ...optionsFor(fleet), storage })).resumed();

  assert.equal(text(resumed?.message?.payload ?? new Uint8Array()), "kept");
  assert.equal((await resumed?.outcome)?.type, "confirmed");
});

test("storage that fails shuts the client down with its error", async (t) => {
  const logged = t.mock.method(console, "error", () => undefined);
  const storage = { ...memoryStorage(), save: () => Promise.reject(new Error("the disk is on fire")) };
  const client = await Client.start({ ...optionsFor(fleet), storage });

  await assert.rejects(client.closed(), { code: "storage", message: /the disk is on fire/ });
  assert.equal(logged.mock.callCount(), 1);
  assert.equal(storage.isOpen, false);
});

test("bad options are refused by name", async () => {
  const { network } = fleet;
  const cases: [unknown, RegExp][] = [
    [{}, /network is missing/],
    [{ network: "mainnet" }, /"mainnet" is not a known network/],
    [{ network: { cluster: 66 } }, /exactly one of shards, shard and pubsubTopic/],
    [{ network: { cluster: 70_000, shards: 8 } }, /cluster must be a smaller number/],
    [{ network, poolSize: "2" }, /poolSize must be a whole number/],
    [{ network, poolSize: 9 }, /must be from 1 to 8/],
    [{ network, poolsize: 2 }, /"poolsize" is not an option/],
    [{ network, peers: ["localhost:8000"] }, /peers: "localhost:8000" names no peer/],
    [{ network, peers: [fleet.node(0).tcpAddress] }, /plain TCP: give the node's \/wss or \/ws address/],
    [{ network, dns: "1.1.1.1" }, /dns must be a URL/],
    [{ network, storage: "chat" }, /no IndexedDB here/],
    [{ network, storage: {} }, /storage must be the name of a database, or an object with load and save/],
    [{ network, record: () => undefined }, /waku-web\/full/],
  ];
  for (const [options, message] of cases) {
    await assert.rejects(Client.start(options as ClientOptions), { name: "WakuError", message });
  }
});

test("a bad call is refused at once, and the client goes on", async (t) => {
  const client = await startClient(t, optionsFor(fleet));
  const topic = freshTopic();

  assert.throws(() => client.send("lobby", "a"), WakuError);
  assert.throws(() => client.send(topic, 5 as never), { code: "invalid", message: /payload must be a Uint8Array/ });
  assert.throws(() => client.send(topic, new Uint8Array(200_000)), { code: "too-large" });
  assert.throws(() => client.send(topic, "a", { timestamp: new Date(NaN) }), { message: /timestamp must be a valid Date/ });
  assert.throws(() => client.history(topic, { after: "nonsense" }), { message: /not the bookmark/ });
  assert.throws(() => client.addPeer(fleet.node(0).tcpAddress), { message: /plain TCP/ });
  await publish(client, topic, ["fine"]);
});
