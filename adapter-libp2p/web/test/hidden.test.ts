// A hidden tab, under the throttling that Chromium starts after five minutes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { BareChromium } from "../harness/devtools.ts";
import { DIST, serve } from "../harness/site.ts";
import { fleetForFile, freshTopic, linkTo, optionsFor, publish, startClient, until } from "./support.ts";

const THROTTLE_AT_ONCE = "--enable-features=IntensiveWakeUpThrottling:grace_period_seconds/1";

const fleet = await fleetForFile();

test("a hidden tab keeps its deadlines, and replaces a dead connection with no gap and no lost send", async (t) => {
  const [link, alice, topic] = [await linkTo(t, fleet), await startClient(t, optionsFor(fleet)), freshTopic()];
  const site = await serve({ texts: { "/index.html": "" }, directories: { "/dist/": DIST } });
  const browser = await BareChromium.launch(THROTTLE_AT_ONCE);
  t.after(() => browser.close().finally(site.close.bind(site)));
  const evaluate = await browser.open(site.url);
  await evaluate(`import("/dist/index.js").then(async ({ Client }) => {
    window.client = await Client.start(${JSON.stringify(optionsFor(fleet, link.addresses))});
    window.alone = await Client.start(${JSON.stringify(optionsFor(fleet, []))});
    window.seen = [];
    const subscription = client.subscribe("${topic}");
    (async () => { for await (const item of subscription) seen.push(item.payload ? new TextDecoder().decode(item.payload) : "a gap"); })();
    window.lastTick = Date.now();
    setInterval(() => (window.lastTick = Date.now()), 100);
    await subscription.live();
  })`);

  await browser.open("about:blank");
  // The page's own timer shows when the throttling has begun.
  while (!(await evaluate("document.hidden && Date.now() - lastTick > 3000"))) await sleep(500);
  link.silence();
  // Each of these ends by a timer that descends from the one before, which is what Chromium throttles.
  const expiries = evaluate(`(async () => {
    for (let count = 0; count < 10; count++) await alone.send("${topic}", "lost", { timeToLive: 50 }).outcome;
  })()`);
  const outcome = evaluate(`client.send("${topic}", "sent").outcome.then(({ type }) => type)`);
  await publish(alice, topic, ["missed"]);
  await until(async () => (await evaluate("seen.length")) === 2);

  assert.notEqual(await outcome, "failed");
  assert.deepEqual(await evaluate("seen.sort()"), ["missed", "sent"]);
  await expiries;
  assert.equal(await evaluate("client.stats().clock_jumps + alone.stats().clock_jumps"), 0, "a late timer was taken for sleep");
});
