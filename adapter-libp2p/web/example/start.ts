// Runs the chat page, with two service nodes of its own: `npm run chat`.

import { existsSync } from "node:fs";
import { resolve } from "node:path";

import { Fleet } from "../harness/fleet.ts";
import { DIST, serve } from "../harness/site.ts";

if (!existsSync(DIST)) await import("../scripts/build.js");

const fleet = await Fleet.start();
const site = await serve({
  texts: { "/nodes.json": JSON.stringify({ network: fleet.network, peers: fleet.addresses }) },
  directories: { "/waku-web/": DIST, "/": resolve(import.meta.dirname, "page") },
  port: Number(process.env.PORT ?? 0),
});
console.log(`Open these in two tabs, and stop with Ctrl-C:\n  ${site.url}/?name=Alice\n  ${site.url}/?name=Bob`);
// The fleet is stopped at the exit.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit());
