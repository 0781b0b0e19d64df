// Runs a bundle of the workload in Node or in Chromium, and reads what that costs.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";

import { BareChromium } from "../harness/devtools.ts";
import { serve } from "../harness/site.ts";
import type { steps } from "./workload.ts";

type Steps = typeof steps;

export interface Host {
  run<Name extends keyof Steps>(step: Name, argument: Parameters<Steps[Name]>[0]): Promise<Awaited<ReturnType<Steps[Name]>>>;
  /** The CPU time so far, in ms. */
  cpu(): Promise<number>;
  /** The resident memory of the process that runs the client, in MiB. */
  memory(): Promise<number>;
  close(): Promise<unknown>;
}

function residentMiB(pid: number): number {
  return Number(execFileSync("ps", ["-o", "rss=", "-p", String(pid)], { encoding: "utf8" })) / 1024;
}

const REMOTE_CONTROL = `
  navigator.onLine ??= true;
  steps.cpu = () => (process.cpuUsage().user + process.cpuUsage().system) / 1000;
  process.on("message", async ([step, argument]) => process.send(await steps[step](argument)));`;

export function inNode(bundle: string): Promise<Host> {
  const child = spawn(process.execPath, ["--input-type=module"], { stdio: ["pipe", "ignore", "inherit", "ipc"] });
  child.stdin?.end(`${bundle}\n{ const { steps } = globalThis; ${REMOTE_CONTROL} }`);
  const call = async (step: string, argument?: unknown) => {
    child.send([step, argument]);
    return (await once(child, "message"))[0] as never;
  };
  return Promise.resolve({
    run: call,
    cpu: () => call("cpu"),
    memory: () => Promise.resolve(residentMiB(child.pid ?? 0)),
    close: () => Promise.resolve(child.kill()),
  });
}

/** The CPU time is that of all the browser's processes, since another than the page's has the sockets. */
export async function inChromium(bundle: string): Promise<Host> {
  const site = await serve({ texts: { "/index.html": '<script type="module" src="/bundle.js"></script>', "/bundle.js": bundle } });
  const browser = await BareChromium.launch();
  const evaluate = await browser.open(site.url);
  const processes = async () =>
    (await browser.call<{ processInfo: { type: string; id: number; cpuTime: number }[] }>("SystemInfo.getProcessInfo")).processInfo;
  return {
    run: (step, argument) => evaluate(`steps.${step}(${JSON.stringify(argument)})`) as never,
    cpu: async () => (await processes()).reduce((sum, { cpuTime }) => sum + cpuTime * 1000, 0),
    memory: async () => Math.max(...(await processes()).filter(({ type }) => type === "renderer").map(({ id }) => residentMiB(id))),
    close: () => browser.close().finally(site.close.bind(site)),
  };
}
