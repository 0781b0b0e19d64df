// Finding peers, and peers that misbehave beneath libp2p.

import assert from "node:assert/strict";
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { test, type TestContext } from "node:test";

import { Client, type Notification } from "waku-web";
import { WebSocketServer } from "ws";

import { serve } from "../harness/site.ts";
import { fleetForFile, freshTopic, optionsFor, publish, startClient } from "./support.ts";
import { dnsJson, tree } from "./tree.ts";

const fleet = await fleetForFile();

async function first<T extends Notification["type"]>(client: Client, type: T): Promise<Notification & { type: T }> {
  for await (const notification of client.notifications()) {
    if (notification.type === type) return notification as Notification & { type: T };
  }
  assert.fail(`the client ended before any ${type}`);
}

/** Why a client gives up a WebSocket server that answers with `reply`. */
async function failureAfter(t: TestContext, reply: string | Uint8Array): Promise<string> {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  t.after(server.close.bind(server, undefined));
  server.on("connection", (socket) => {
    socket.send(reply);
  });
  await once(server, "listening");
  const address = `/ip4/127.0.0.1/tcp/${String((server.address() as AddressInfo).port)}/ws/p2p/${fleet.node(0).id}`;
  return (await first(await startClient(t, optionsFor(fleet, [address])), "peer-lost")).reason;
}

test("a tree is read by DNS over HTTPS, and only its WebSocket addresses are kept", async (t) => {
  const { url, zone } = tree("nodes.example", fleet.nodes.map((node) => node.record));
  for (const style of ["quoted", "joined"] as const) {
    const server = await serve({ texts: { "/dns-query": (query) => dnsJson(zone, query, style) } });
    t.after(server.close.bind(server));
    const client = await startClient(t, { ...optionsFor(fleet, [url]), dns: `${server.url}/dns-query` });

    await publish(client, freshTopic(), ["found"]);

    assert.deepEqual(client.peers().flatMap((peer) => peer.addresses).sort(), fleet.addresses.sort());
  }
});

test("a tree without a server is refused, and a server that fails is named", async (t) => {
  const options = optionsFor(fleet, [tree("nodes.example", []).url]);
  await assert.rejects(Client.start(options), { code: "invalid", message: /only by DNS over HTTPS/ });

  const server = await serve({ texts: { "/dns-query": "<html>" } });
  t.after(server.close.bind(server));
  const client = await startClient(t, { ...options, dns: `${server.url}/dns-query` });
  assert.match((await first(client, "warning")).reason, /server 127\.0\.0\.1:\d+ does not answer in JSON/);
});

test("a peer that is named only by TCP is left out, with a warning", async (t) => {
  const client = await startClient(t, optionsFor(fleet, [fleet.node(0).tcpAddress, fleet.node(1).record]));

  assert.match((await first(client, "warning")).reason, /cannot dial \/ip4\/127\.0\.0\.1\/tcp\/\d+, because that is plain TCP/);
  assert.deepEqual(client.peers().map((peer) => peer.addresses), [[fleet.node(1).address]]);
});

test("a dial that fails says what to look at", async (t) => {
  const wrongPort = fleet.node(0).tcpAddress.replace("/p2p/", "/ws/p2p/");
  const client = await startClient(t, optionsFor(fleet, [wrongPort]));

  assert.match((await first(client, "peer-lost")).reason, /is this its WebSocket port/);
});

test("a peer that sends too much at once, or text, is dropped", async (t) => {
  assert.match(await failureAfter(t, new Uint8Array(5 << 20)), /over 4 MiB/);
  assert.match(await failureAfter(t, "hello"), /sent text/);
});
