// What the tests share.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, type ClientOptions, type Gap, type Message } from "waku-web";

import { Fleet, type FleetOptions, program } from "../harness/fleet.ts";
import { Link } from "../harness/link.ts";

let topicCount = 0;

/** A content topic that no other test in this file uses. */
export function freshTopic(): string {
  topicCount += 1;
  return `/test/1/topic-${String(topicCount)}/text`;
}

/** Starts nodes for all the tests of a file, and waits until they relay with each other. */
export async function fleetForFile(options: FleetOptions = {}): Promise<Fleet> {
  const fleet = await Fleet.start(options);
  after(fleet.stop.bind(fleet));
  if (options.certificate === undefined) {
    const client = await Client.start({ network: fleet.network, peers: fleet.addresses });
    await until(async () => (await client.send("/test/1/probe/text", "probe", { timeToLive: 5000 }).outcome).type === "confirmed");
    await client.shutdown();
  }
  return fleet;
}

/** Options for a client that knows these addresses of the fleet, and no others. */
export function optionsFor(fleet: Fleet, peers = fleet.addresses): ClientOptions {
  return { network: fleet.network, peers, peerExchange: false };
}

export async function startClient(t: TestContext, options: ClientOptions): Promise<Client> {
  const client = await Client.start(options);
  t.after(() => client.shutdown(0).catch(() => undefined));
  return client;
}

export async function linkTo(t: TestContext, fleet: Fleet): Promise<Link> {
  const link = await Link.to(fleet.addresses);
  t.after(link.close.bind(link));
  return link;
}

export function temporaryDirectory(): string {
  const directory = mkdtempSync(join(tmpdir(), "waku-web-"));
  process.once("exit", () => {
    rmSync(directory, { recursive: true, force: true });
  });
  return directory;
}

export function text(bytes: Uint8Array): string {
  return new TextDecoder().decode(bytes);
}

export function numbered(prefix: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `${prefix} ${String(index).padStart(3, "0")}`);
}

/** Sends each payload, and waits until all are confirmed. */
export async function publish(client: Client, topic: string, payloads: string[]): Promise<void> {
  const outcomes = await Promise.all(payloads.map((payload) => client.send(topic, payload).outcome));
  assert.deepEqual(new Set(outcomes.map((outcome) => outcome.type)), new Set(["confirmed"]));
}

/** Reads the next items, all of which must be messages. */
export async function take<M extends Message>(items: AsyncIterator<M | Gap, undefined>, count: number): Promise<M[]> {
  const messages: M[] = [];
  while (messages.length < count) {
    const { value } = await items.next();
    assert.ok(value?.type === "message", `expected a message, but got ${value?.type ?? "the end"}`);
    messages.push(value);
  }
  return messages;
}

/** Waits for a condition. The runner's timeout ends a wait that is in vain. */
export async function until(condition: () => unknown): Promise<void> {
  while (!(await condition())) await sleep(20);
}

/** Runs a recording through `waku replay`, and returns its last line. */
export function replay(recording: Uint8Array): { identical: boolean; events: number } {
  const path = join(temporaryDirectory(), "recording");
  writeFileSync(path, recording);
  const lines = execFileSync(program(), ["replay", "--json", path], { encoding: "utf8" }).trim().split("\n");
  return JSON.parse(lines.at(-1) ?? "") as ReturnType<typeof replay>;
}
