// The packed tarball, in an empty project.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { after, test } from "node:test";

import * as esbuild from "esbuild";
import * as vite from "vite";

import { launch } from "../harness/chromium.ts";
import { serve } from "../harness/site.ts";
import { fleetForFile, optionsFor, temporaryDirectory } from "./support.ts";

const PACKAGE = resolve(import.meta.dirname, "..");
const EXPECTED = "confirmed, 1 success, 64 digits";

const fleet = await fleetForFile();
const browser = await launch();
after(() => browser.close());

const project = temporaryDirectory();
const run = (program: string, ...args: string[]) => execFileSync(program, args, { cwd: project, encoding: "utf8" }).trim();
const page = (script: string) => `<!doctype html><script type="module" src="${script}"></script>`;

writeFileSync(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }));
run("npm", "install", "--offline", "--no-audit", "--no-fund", `./${run("npm", "pack", "--silent", PACKAGE)}`);
writeFileSync(join(project, "index.html"), page("/main.ts"));
writeFileSync(
  join(project, "main.ts"),
  `import { Client, type Outcome } from "waku-web";
  import { generateSymmetricKey, load } from "waku-web/full";
  import { createLightNode, type LightNode, utf8ToBytes } from "waku-web/sdk";

  async function main(): Promise<void> {
    const client = await Client.start(${JSON.stringify(optionsFor(fleet))});
    const outcome: Outcome = await client.send("/test/1/packed/text", "hello").outcome;
    const networkConfig = { clusterId: ${String(fleet.network.cluster)}, numShardsInCluster: 8 };
    const node: LightNode = await createLightNode({ networkConfig, bootstrapPeers: ${JSON.stringify(fleet.addresses)} });
    const encoder = node.createEncoder({ contentTopic: "/test/1/packed/text" });
    const { successes } = await node.lightPush.send(encoder, { payload: utf8ToBytes("hello again") });
    await Promise.all([client.shutdown(), node.stop(), load()]);
    console.log(\`\${outcome.type}, \${successes.length} success, \${generateSymmetricKey().length} digits\`);
  }
  void main();`,
);

/** The first thing that the page logs. */
async function outputOf(url: string): Promise<string> {
  const tab = await browser.newPage();
  tab.on("pageerror", (error) => assert.fail(error));
  const logged = tab.waitForEvent("console", { predicate: (message) => message.type() === "log", timeout: 0 });
  await tab.goto(url);
  return (await logged).text();
}

async function outputOfDirectory(directory: string): Promise<string> {
  const site = await serve({ directories: { "/": directory } });
  return outputOf(site.url).finally(site.close.bind(site));
}

test("it runs in Node, which then exits by itself", () => {
  assert.equal(run(process.execPath, "--no-warnings", "main.ts"), EXPECTED);
});

test("its types check, with their libraries", () => {
  const tsc = join(PACKAGE, "node_modules/typescript/bin/tsc");
  const flags = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext"];

  assert.equal(run(process.execPath, tsc, ...flags, "main.ts"), "");
  writeFileSync(join(project, "wrong.ts"), 'import { Client } from "waku-web"; void Client.start({ network: 66 });');
  assert.throws(() => run(process.execPath, tsc, ...flags, "wrong.ts"), { stdout: /not assignable to type 'Network'/ });
});

test("esbuild bundles it with no configuration", async () => {
  const directory = temporaryDirectory();
  const { warnings } = await esbuild.build({ entryPoints: [join(project, "main.ts")], bundle: true, outdir: directory });
  writeFileSync(join(directory, "index.html"), page("/main.js"));

  assert.deepEqual(warnings, []);
  assert.equal(await outputOfDirectory(directory), EXPECTED);
});

test("Vite builds and serves it with no configuration", async (t) => {
  await vite.build({ root: project, logLevel: "error" });
  assert.equal(await outputOfDirectory(join(project, "dist")), EXPECTED);

  const server = await vite.createServer({ root: project, logLevel: "error", server: { host: "127.0.0.1", port: 0 } });
  t.after(() => server.close());
  await server.listen();
  assert.equal(await outputOf(server.resolvedUrls?.local[0] ?? ""), EXPECTED);
});
