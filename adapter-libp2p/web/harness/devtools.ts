// Drives Chromium by its DevTools protocol alone.
//
// Playwright has every WebSocket frame reported to it, keeps every tab visible, and turns off the
// throttling of timers. So it will not do for measuring CPU, or for hiding a tab.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { chromiumPath, OFFLINE_FLAGS } from "./chromium.ts";

const QUIET_FLAGS = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"];

interface Reply {
  id?: number;
  result?: unknown;
  error?: { message: string };
}

export class BareChromium {
  readonly #process: ChildProcess;
  readonly #socket: WebSocket;
  readonly #waiting = new Map<number | undefined, (reply: Reply) => void>();
  #lastId = 0;

  private constructor(process: ChildProcess, socket: WebSocket) {
    this.#process = process;
    this.#socket = socket;
    socket.onmessage = (event) => {
      const reply = JSON.parse(event.data as string) as Reply;
      this.#waiting.get(reply.id)?.(reply);
      this.#waiting.delete(reply.id);
    };
  }

  static async launch(...flags: string[]): Promise<BareChromium> {
    const profile = mkdtempSync(join(tmpdir(), "waku-web-"));
    // Chromium's sandbox does not run as root.
    if (process.getuid?.() === 0) flags.push("--no-sandbox");
    flags.push(...QUIET_FLAGS, ...OFFLINE_FLAGS, "--remote-debugging-port=0", `--user-data-dir=${profile}`);
    const child = spawn(chromiumPath(), [...flags, "about:blank"], { stdio: ["ignore", "ignore", "pipe"] });
    child.once("close", () => {
      rmSync(profile, { recursive: true, force: true, maxRetries: 5 });
    });
    for await (const line of createInterface({ input: child.stderr })) {
      const [url] = /ws:\S+/.exec(line) ?? [];
      if (url === undefined) continue;
      const socket = new WebSocket(url);
      await once(socket, "open");
      setImmediate(() => child.stderr.resume());
      return new BareChromium(child, socket);
    }
    throw new Error("Chromium has ended at its start");
  }

  /** Calls a method of the protocol, on the browser or on a tab. */
  async call<Result>(method: string, params: object = {}, sessionId?: string): Promise<Result> {
    const id = (this.#lastId += 1);
    this.#socket.send(JSON.stringify({ id, method, params, sessionId }));
    const { result, error } = await new Promise<Reply>((resolve) => this.#waiting.set(id, resolve));
    if (error !== undefined) throw new Error(`${method}: ${error.message}`);
    return result as Result;
  }

  /** Opens a tab in front of the others. Returns the function that evaluates an expression in it. */
  async open(url: string): Promise<(expression: string) => Promise<unknown>> {
    const { targetId } = await this.call<{ targetId: string }>("Target.createTarget", { url: "about:blank" });
    const { sessionId } = await this.call<{ sessionId: string }>("Target.attachToTarget", { targetId, flatten: true });
    await this.call("Page.navigate", { url }, sessionId);
    const evaluate = async (expression: string) => {
      const params = { expression, awaitPromise: true, returnByValue: true };
      const reply = await this.call<{ result: { value: unknown }; exceptionDetails?: object }>("Runtime.evaluate", params, sessionId);
      if (reply.exceptionDetails !== undefined) throw new Error(JSON.stringify(reply.exceptionDetails));
      return reply.result.value;
    };
    await evaluate('document.readyState === "complete" || new Promise((resolve) => (onload = () => resolve()))');
    return evaluate;
  }

  async close(): Promise<void> {
    this.#process.kill();
    await once(this.#process, "close");
  }
}
