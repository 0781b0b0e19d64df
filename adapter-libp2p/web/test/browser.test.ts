// The package in Chromium, from a plain `<script type="module">`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, test, type TestContext } from "node:test";

import type { BrowserContext, Page } from "playwright-core";
import type * as Lean from "waku-web";
import type * as Full from "waku-web/full";
import type * as Sdk from "waku-web/sdk";

import { launch } from "../harness/chromium.ts";
import { Fleet } from "../harness/fleet.ts";
import { DIST, serve } from "../harness/site.ts";
import * as support from "./support.ts";
import { freshTopic, linkTo, numbered, optionsFor, publish, startClient, until } from "./support.ts";

// What the page has, for the functions that run in it.
declare const lean: typeof Lean;
declare const full: typeof Full;
declare const sdk: typeof Sdk;
/** What a test keeps in the page: its client, and the text of each item that `listen` has read. */
declare const app: { client: Lean.Client; seen: string[] };

const PAGE = `<!doctype html><script type="module">
  import * as lean from "/dist/index.js";
  import * as full from "/dist/full.js";
  import * as sdk from "/dist/sdk.js";
  Object.assign(window, { lean, full, sdk, app: { seen: [] } });
</script>`;

const WORKER = `
  import { Client } from "/dist/index.js";
  onmessage = async ({ data: { options, topic } }) => {
    const client = await Client.start({ ...options, storage: "worker" });
    const subscription = client.subscribe(topic);
    await subscription.live();
    const delivery = client.send(topic, "from a worker");
    const { value } = await subscription.next();
    postMessage([new TextDecoder().decode(value.payload), (await delivery.outcome).type]);
  };`;

const fleet = await support.fleetForFile();
const site = await serve({ texts: { "/index.html": PAGE, "/worker.js": WORKER }, directories: { "/dist/": DIST } });
const browser = await launch();
after(async () => {
  site.close();
  await browser.close();
});

/** Opens a tab, in a fresh profile unless one is given. */
async function open(t: TestContext, profile?: BrowserContext): Promise<Page> {
  const context = profile ?? (await browser.newContext());
  t.after(() => context.close());
  const page = await context.newPage();
  page.on("pageerror", (error) => assert.fail(error));
  await page.goto(site.url);
  return page;
}

/** Starts the page's client, and has it note what comes on a topic. */
function listen(page: Page, options: Lean.ClientOptions, topic: string): Promise<void> {
  return page.evaluate(
    async ([options, topic]) => {
      app.client = await lean.Client.start(options);
      const subscription = app.client.subscribe(topic);
      void (async () => {
        for await (const item of subscription) app.seen.push(item.type === "gap" ? "a gap" : new TextDecoder().decode(item.payload));
      })();
      await subscription.live();
    },
    [options, topic] as const,
  );
}

/** Checks that the page gets exactly `expected`. A last message shows that no duplicate follows. */
async function expectSeen(page: Page, sender: Lean.Client, topic: string, expected: string[]): Promise<void> {
  await page.waitForFunction((count) => app.seen.length >= count, expected.length, { timeout: 0 });
  await publish(sender, topic, ["~ the end"]);
  await page.waitForFunction(() => app.seen.includes("~ the end"));
  assert.deepEqual((await page.evaluate(() => app.seen)).sort(), [...expected, "~ the end"].sort());
}

test("the two APIs talk to each other", async (t) => {
  const page = await open(t);
  const topic = freshTopic();
  await listen(page, optionsFor(fleet), topic);

  const result = await page.evaluate(
    async ([{ cluster, shards }, bootstrapPeers, contentTopic]) => {
      const node = await sdk.createLightNode({ networkConfig: { clusterId: cluster, numShardsInCluster: shards }, bootstrapPeers });
      await node.waitForPeers();
      const [live, stored]: [string[], string[]] = [[], []];
      const decoder = node.createDecoder({ contentTopic });
      await node.filter.subscribe(decoder, (message) => void live.push(sdk.bytesToUtf8(message.payload)));
      await node.lightPush.send(node.createEncoder({ contentTopic }), { payload: sdk.utf8ToBytes("from the sdk") });
      const outcome = await app.client.send(contentTopic, "from the client").outcome;
      while (live.length < 2 || app.seen.length < 2) await new Promise((resolve) => setTimeout(resolve, 10));
      await node.store.queryWithOrderedCallback([decoder], (message) => void stored.push(sdk.bytesToUtf8(message.payload)));
      return { outcome: outcome.type, all: [live, stored, app.seen].map((texts) => texts.sort()) };
    },
    [fleet.network, fleet.addresses, topic] as const,
  );

  assert.deepEqual(result, { outcome: "confirmed", all: Array(3).fill(["from the client", "from the sdk"]) });
});

test("a cut is recovered from", async (t) => {
  const [page, link, alice] = [await open(t), await linkTo(t, fleet), await startClient(t, optionsFor(fleet))];
  const topic = freshTopic();
  await listen(page, optionsFor(fleet, link.addresses), topic);

  link.cut();
  await publish(alice, topic, numbered("missed", 20));
  await page.evaluate((topic) => void app.client.send(topic, "queued"), topic);
  link.mend();

  await expectSeen(page, alice, topic, [...numbered("missed", 20), "queued"]);
});

test("a reload keeps unsent messages, and fetches those that it missed", async (t) => {
  const [page, link, alice] = [await open(t), await linkTo(t, fleet), await startClient(t, optionsFor(fleet))];
  const topic = freshTopic();
  const options = { ...optionsFor(fleet, link.addresses), storage: "reload" };
  await listen(page, options, topic);
  link.cut();
  await page.waitForFunction(() => app.client.peers().every((peer) => peer.state !== "ready"));
  const unsent = numbered("unsent", 5);
  await page.evaluate(([topic, all]) => Promise.all(all.map((it) => app.client.send(topic, it).durable())), [topic, unsent] as const);

  await page.reload();
  await publish(alice, topic, ["missed"]);
  link.mend();
  await listen(page, options, topic);

  const outcomes = await page.evaluate(() => Promise.all(app.client.resumed().map(async (it) => (await it.outcome).type)));
  assert.deepEqual(outcomes, Array(5).fill("confirmed"));
  await expectSeen(page, alice, topic, [...unsent, "missed"]);
});

test("a second tab is locked out of the database until the first lets go", async (t) => {
  const first = await open(t);
  const second = await open(t, first.context());
  const options = { ...optionsFor(fleet), storage: "shared" };
  const start = (page: Page) =>
    page.evaluate(async (options) => {
      app.client = await lean.Client.start(options);
    }, options);
  await start(first);

  await assert.rejects(start(second), /"shared" is in use by another tab/);
  await first.evaluate(() => app.client.shutdown());
  await start(second);
  await second.close();
  await start(first);
});

test("a database that is full, deleted, foreign or absent gives a clear error", async (t) => {
  const page = await open(t);
  const failure = (storage: string, act: "fill" | "delete" | "nothing") =>
    page.evaluate(
      async ([options, act]) => {
        try {
          const client = await lean.Client.start(options);
          if (act === "delete") await new Promise((resolve) => (indexedDB.deleteDatabase(options.storage).onsuccess = resolve));
          const payload = () => crypto.getRandomValues(new Uint8Array(60_000));
          for (let count = 0; count < (act === "fill" ? 200 : 1); count++) client.send("/test/1/large/bytes", payload());
          await client.closed();
          return "no error";
        } catch (error) {
          return error instanceof lean.WakuError ? `${error.code}: ${error.message}` : String(error);
        }
      },
      [{ ...optionsFor(fleet, []), storage }, act] as const,
    );

  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize: 1_000_000 });
  assert.match(await failure("full", "fill"), /^storage: .*"full": there is no space left/);
  assert.match(await failure("deleted", "delete"), /^storage: .*closed or deleted/);
  await page.evaluate(() => new Promise((resolve) => (indexedDB.open("foreign").onsuccess = resolve)).then(() => undefined));
  assert.match(await failure("foreign", "nothing"), /^storage: .*choose another name/);
  await page.evaluate(() => void Object.defineProperty(window, "indexedDB", { value: undefined }));
  assert.match(await failure("absent", "nothing"), /^storage: there is no IndexedDB/);
});

test("a page that is put away closes its connections, and misses nothing", async (t) => {
  const [page, link, alice] = [await open(t), await linkTo(t, fleet), await startClient(t, optionsFor(fleet))];
  const topic = freshTopic();
  await listen(page, optionsFor(fleet, link.addresses), topic);
  const fire = (type: string) => page.evaluate((type) => dispatchEvent(new PageTransitionEvent(type, { persisted: true })), type);

  await fire("pagehide");
  await until(() => link.connections === 0);
  await publish(alice, topic, ["missed"]);
  await page.evaluate((topic) => void app.client.send(topic, "queued"), topic);
  await fire("pageshow");

  await expectSeen(page, alice, topic, ["missed", "queued"]);
});

test("coming online replaces connections that may be dead", async (t) => {
  const [page, link, alice] = [await open(t), await linkTo(t, fleet), await startClient(t, optionsFor(fleet))];
  const topic = freshTopic();
  await listen(page, optionsFor(fleet, link.addresses), topic);
  link.silence();

  const states = await page.evaluate(() => {
    const isAnyReady = () => app.client.peers().some((peer) => peer.state === "ready");
    const before = isAnyReady();
    dispatchEvent(new Event("online"));
    return [before, isAnyReady()];
  });
  await publish(alice, topic, ["meanwhile"]);

  assert.deepEqual(states, [true, false]);
  await expectSeen(page, alice, topic, ["meanwhile"]);
});

test("it runs in a worker, with storage", async (t) => {
  const page = await open(t);

  const result = await page.evaluate(
    (data) =>
      new Promise((resolve, reject) => {
        const worker = new Worker("/worker.js", { type: "module" });
        worker.onmessage = (event) => {
          resolve(event.data);
        };
        worker.onerror = reject;
        worker.postMessage(data);
      }),
    { options: optionsFor(fleet), topic: freshTopic() },
  );

  assert.deepEqual(result, ["from a worker", "confirmed"]);
});

test("it dials /wss, if the browser trusts the certificate", async (t) => {
  const certificate = join(support.temporaryDirectory(), "node.pem");
  const subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"];
  const pem = execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "-", ...subject], { stdio: "pipe" });
  await writeFile(certificate, pem);
  const secure = await Fleet.start({ size: 1, certificate });
  t.after(secure.stop.bind(secure));
  const topic = freshTopic();

  const trusting = await open(t, await browser.newContext({ ignoreHTTPSErrors: true }));
  await listen(trusting, optionsFor(secure), topic);
  await trusting.evaluate((topic) => app.client.send(topic, "secure").sent(), topic);
  await trusting.waitForFunction(() => app.seen.includes("secure"));

  const refusal = await (await open(t)).evaluate(async (options) => {
    for await (const news of (await lean.Client.start(options)).notifications()) if ("peer" in news) return news;
  }, optionsFor(secure));
  assert.match(secure.node(0).address, /\/wss\//);
  assert.match(refusal?.type === "peer-lost" ? refusal.reason : "", /is its certificate trusted/);
});

test("a recording made in the browser replays in the native program", async (t) => {
  const page = await open(t);

  const recording = await page.evaluate(
    async ([options, topic]) => {
      const pieces: Uint8Array<ArrayBuffer>[] = [];
      const client = await full.Client.start({ ...options, storage: "recorded", record: (bytes) => pieces.push(bytes) });
      const channel = client.join({ topic, name: "room" });
      await Promise.all(["a", "b", "c"].map((content) => channel.send(content).sent()));
      await client.send(topic.replace("topic", "plain"), "d").outcome;
      await client.shutdown(0);
      return new Uint8Array(await new Blob(pieces).arrayBuffer());
    },
    [optionsFor(fleet), freshTopic()] as const,
  );

  const summary = support.replay(recording);
  assert.equal(summary.identical, true);
  assert.ok(summary.events > 100);
});
