// The example, as it is started and used.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";

import type { Page } from "playwright-core";

import { launch } from "../harness/chromium.ts";

const example = spawn(process.execPath, [resolve(import.meta.dirname, "../example/start.ts")], { stdio: ["ignore", "pipe", "inherit"] });
const browser = await launch();
after(async () => {
  example.kill();
  await browser.close();
});

const urls: string[] = [];
for await (const line of createInterface({ input: example.stdout })) {
  if (line.includes("http") && urls.push(line.trim()) === 2) break;
}
const context = await browser.newContext({ viewport: { width: 360, height: 640 } });
context.setDefaultTimeout(90_000);

async function open(url = ""): Promise<Page> {
  const page = await context.newPage();
  page.on("pageerror", (error) => assert.fail(error));
  await page.goto(url);
  return page;
}

async function say(page: Page, text: string): Promise<void> {
  await page.getByLabel("Message").fill(text);
  await page.keyboard.press("Enter");
}

const message = (page: Page, text: string) => page.locator(".message", { hasText: text });
const tick = (page: Page, text: string, state: string) => message(page, text).locator(`.tick[data-state=${state}]`).waitFor();
const transcript = (page: Page) => page.locator(".message p").allTextContents();

const [alice, bob] = [await open(urls[0]), await open(urls[1])];

test("two tabs talk, with ticks and health, and markup stays text", async () => {
  const markup = `<img src=x onerror="document.title='broken'"> ${"w".repeat(200)}`;
  await alice.getByText("Connected").waitFor();

  await say(alice, markup);

  await tick(alice, "onerror", "confirmed");
  assert.deepEqual(await transcript(bob), [markup]);
  assert.equal(await bob.locator("#messages img").count(), 0);
  assert.equal(await bob.evaluate(() => document.documentElement.scrollWidth), 360);
});

test("what is written offline survives a reload, and both end with one transcript", async () => {
  await bob.getByLabel("Offline").check();
  await bob.getByText("No connection").waitFor();
  await say(bob, "written offline");
  await say(alice, "while Bob was away");
  await tick(alice, "while Bob was away", "sent");
  await tick(bob, "written offline", "waiting");

  await bob.reload();

  await tick(bob, "written offline", "confirmed");
  await message(bob, "while Bob was away").waitFor();
  assert.deepEqual((await transcript(bob)).slice(1), ["written offline", "while Bob was away"]);
  assert.deepEqual(await transcript(alice), await transcript(bob));
});

test("a picture that takes several messages arrives, and another file is refused", async () => {
  const noise = await alice.evaluate(async () => {
    const pixels = new ImageData(900, 600);
    for (let index = 0; index < pixels.data.length; index++) pixels.data[index] = index % 4 === 3 ? 255 : Math.random() * 256;
    const canvas = new OffscreenCanvas(900, 600);
    canvas.getContext("2d")?.putImageData(pixels, 0, 0);
    return new Uint8Array(await (await canvas.convertToBlob()).arrayBuffer());
  });

  await alice.locator("#picture").setInputFiles({ name: "noise.png", mimeType: "image/png", buffer: Buffer.from(noise) });
  await bob.waitForFunction(() => document.querySelector<HTMLImageElement>(".message img")?.naturalWidth === 900);

  await alice.locator("#picture").setInputFiles({ name: "a.png", mimeType: "image/png", buffer: Buffer.from("text") });
  assert.equal(await alice.getByRole("alert").textContent(), "That file is not a picture.");
});

test("a newcomer who does not read the past is shown a gap", async () => {
  const carol = await open(urls[0]?.replace("Alice", "Carol&minutes=0"));
  await carol.getByText("Connected").waitFor();

  await say(alice, "welcome");

  await message(carol, "welcome").waitFor();
  assert.match((await carol.locator(".notice").first().textContent()) ?? "", /are missing: they are from before the chosen start/);
});

test("a third tab under a name that is in use says so", async () => {
  const page = await open(urls[0]);

  assert.match((await page.getByRole("alert").textContent()) ?? "", /in use by another tab/);
});
