// Railgun's published web client, with its real wallet, in Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { generateKeyPairSync, sign } from "node:crypto";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";

import * as esbuild from "esbuild";

import { launch } from "../harness/chromium.ts";
import { DIST, serve } from "../harness/site.ts";
import { fleetForFile, optionsFor, startClient, take, text, until } from "./support.ts";

// The little that the test uses of what `railgun/page.js` puts in the page.
declare const RailgunEngine: { encodeAddress(keys: { masterPublicKey: bigint; viewingPublicKey: Uint8Array }): string };
declare const WakuBroadcasterClient: {
  start(chain: object, options: object, onStatus: (chain: object, status: string) => void): Promise<void>;
  findAllBroadcastersForChain(chain: object, useRelayAdapt: boolean): { tokenAddress: string }[] | undefined;
  sendTransport(data: object, topic: string): Promise<void>;
};

const APPLICATION = resolve(import.meta.dirname, "railgun");
const ETHEREUM = { type: 0, id: 1 };
const FEES = { topic: "/railgun/v2/0-1-fees/json", pubsubTopic: "/waku/2/rs/1/1" };
/** The wallet fetches WebAssembly of its own, from beside the bundle. */
const WALLET_MODULES = ["poseidon-hash-wasm", "curve25519-scalarmult-wasm"].map((name) => {
  const file = `${name.replaceAll("-", "_")}_bg.wasm`;
  return [`/${file}`, resolve(APPLICATION, "node_modules/@railgun-community", name, "pkg-esm", file)] as const;
});

async function bundle(): Promise<string> {
  if (!existsSync(resolve(APPLICATION, "node_modules"))) {
    execFileSync("npm", ["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"], { cwd: APPLICATION });
  }
  const { outputFiles } = await esbuild.build({
    absWorkingDir: APPLICATION,
    entryPoints: ["page.js"],
    // All but the first alias is what the wallet needs in a browser, with js-waku too.
    alias: { "@waku/sdk": resolve(DIST, "sdk.js"), crypto: "crypto-browserify", stream: "stream-browserify" },
    mainFields: ["browser", "module", "main"],
    external: ["fs", "http", "https", "path", "url", "vm", "zlib"],
    inject: ["./node-globals.js"],
    define: { global: "globalThis" },
    ...{ bundle: true, format: "esm", write: false, logLevel: "error" },
  });
  return outputFiles[0]?.text ?? "";
}

// Version 9.0.3 has cluster 1 built in. It uses no other peers if it is given some.
const fleet = await fleetForFile({ cluster: 1 });

test("it connects, lists a stored and a live fee offer but not a forged one, and sends", async (t) => {
  const texts = { "/index.html": '<script type="module" src="/page.js"></script>', "/page.js": await bundle() };
  const site = await serve({ texts, directories: Object.fromEntries(WALLET_MODULES) });
  const browser = await launch();
  t.after(() => browser.close().finally(site.close.bind(site)));
  const page = await browser.newPage();
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => assert.fail(error));
  await page.goto(site.url);

  const broadcaster = await startClient(t, optionsFor(fleet));
  const [keys, forger] = [generateKeyPairSync("ed25519"), generateKeyPairSync("ed25519")];
  const railgunAddress = await page.evaluate(
    (key) => RailgunEngine.encodeAddress({ masterPublicKey: 1n, viewingPublicKey: new Uint8Array(key) }),
    [...Buffer.from(keys.publicKey.export({ format: "jwk" }).x ?? "", "base64url")],
  );
  async function offer(token: string, signer = keys): Promise<void> {
    const terms = { railgunAddress, version: "8.0.0", availableWallets: 1, feesID: token, reliability: 1 };
    const data = Buffer.from(JSON.stringify({ ...terms, fees: { [token]: "0x10" }, feeExpiration: Date.now() + 600_000 }));
    const payload = JSON.stringify({ data: data.toString("hex"), signature: sign(null, data, signer.privateKey).toString("hex") });
    assert.equal((await broadcaster.send(FEES.topic, payload, { pubsubTopic: FEES.pubsubTopic }).outcome).type, "confirmed");
  }

  await offer("0xstored");
  await page.evaluate(
    ([chain, additionalDirectPeers]) => WakuBroadcasterClient.start(chain, { additionalDirectPeers }, (_, status) => (document.title = status)),
    [ETHEREUM, fleet.addresses] as const,
  );
  await page.waitForFunction(() => document.title === "Connected");
  await offer("0xforged", forger);
  await offer("0xlive");

  const listed = () => page.evaluate((chain) => WakuBroadcasterClient.findAllBroadcastersForChain(chain, false)?.map((it) => it.tokenAddress), ETHEREUM);
  await until(async () => (await listed())?.includes("0xlive"));
  assert.deepEqual((await listed())?.sort(), ["0xlive", "0xstored"]);

  const inbox = broadcaster.subscribe("/railgun/v2/encrypted-test/json", { pubsubTopic: FEES.pubsubTopic });
  await inbox.live();
  await page.evaluate(() => WakuBroadcasterClient.sendTransport({ hello: 1 }, "test"));
  assert.deepEqual((await take(inbox, 1)).map((it) => text(it.payload)), ['{"hello":1}']);
});
