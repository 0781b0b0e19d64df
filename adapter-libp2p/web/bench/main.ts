// Compares the stand-in with js-waku, in turns, through two nodes of `waku serve`: `npm run bench`.

import { resolve } from "node:path";
import { gzipSync } from "node:zlib";

import * as esbuild from "esbuild";

import { Fleet } from "../harness/fleet.ts";
import { Link } from "../harness/link.ts";
import { type Host, inChromium, inNode } from "./hosts.ts";

const RUNS = 3;
const STREAM = { count: 300, interval: 50 };
/** The round-trip time of the link while round trips are counted, in ms. */
const ROUND_TRIP = 200;

type Figures = Record<string, number>;

async function bundle(alias: Record<string, string>, platform: "node" | "browser"): Promise<string> {
  const requireInNode = 'import { createRequire } from "node:module"; const require = createRequire(process.cwd());';
  const { outputFiles } = await esbuild.build({
    entryPoints: [resolve(import.meta.dirname, "workload.ts")],
    ...{ alias, platform, bundle: true, minify: true, format: "esm", write: false },
    banner: { js: platform === "node" ? requireInNode : "" },
  });
  return outputFiles[0]?.text ?? "";
}

function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? NaN;
}

async function measure(start: (bundle: string) => Promise<Host>, code: string): Promise<Figures> {
  const fleet = await Fleet.start();
  const link = await Link.to(fleet.addresses);
  const host = await start(code);
  const startUp = await host.run("connect", { cluster: fleet.network.cluster, peers: link.addresses });

  // This gives the JavaScript engine time to optimise either client.
  await host.run("stream", { ...STREAM, count: 100 });
  const before = await host.cpu();
  await host.run("stream", STREAM);
  const cpu = (await host.cpu()) - before;
  const memory = await host.memory();

  link.delay = ROUND_TRIP / 2;
  const times = await host.run("stream", { count: 50, interval: 100 });
  await host.close();
  link.close();
  fleet.stop();
  return {
    "round trips for a send": median(times) / ROUND_TRIP,
    "CPU for a message, ms": cpu / STREAM.count,
    "memory, MiB": memory,
    "start-up, ms": startUp,
    "bundle, gzipped kB": gzipSync(code, { level: 9 }).length / 1000,
  };
}

for (const [place, start, platform] of [["Node", inNode, "node"], ["Chromium", inChromium, "browser"]] as const) {
  const bundles = { ours: await bundle({}, platform), theirs: await bundle({ "waku-web/sdk": "js-waku" }, platform) };
  const [ours, theirs]: [Figures[], Figures[]] = [[], []];
  for (let run = 0; run < RUNS; run++) {
    ours.push(await measure(start, bundles.ours));
    theirs.push(await measure(start, bundles.theirs));
  }
  const row = (name: string) => {
    const [a, b] = [median(ours.map((it) => it[name] ?? NaN)), median(theirs.map((it) => it[name] ?? NaN))];
    const round = (value: number) => Number(value.toPrecision(3));
    return [name, { "waku-web": round(a), "js-waku": round(b), ratio: round(a / b) }] as const;
  };
  console.log(`${place}, medians of ${String(RUNS)} runs`);
  console.table(Object.fromEntries(Object.keys(ours[0] ?? {}).map(row)));
}
