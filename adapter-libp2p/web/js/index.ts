// The entry `waku-web`: sending, receiving, history and storage.

import { BaseClient, start } from "./client.js";
import { WakuError } from "./error.js";
import { load, wasm } from "./lean.js";
import type { ClientOptions } from "./types.js";

export type { Delivery } from "./delivery.js";
export { type ErrorCode, WakuError } from "./error.js";
export type { Items, Messages, Subscription } from "./items.js";
export type * from "./types.js";

const needsFull = (what: string) => new WakuError("unsupported", `for ${what}, import Client from "waku-web/full"`);

/** A light client. `waku-web/full` has a larger one, with channels, ciphers and recording. */
export class Client extends BaseClient {
  /** Loads the WebAssembly and opens storage. It does not wait for a peer. */
  static async start(options: ClientOptions): Promise<Client> {
    if ("record" in options) throw needsFull("recording");
    await load();
    return new Client(await start(wasm.Client, options));
  }

  /** @internal */
  join(): never {
    throw needsFull("channels");
  }
}
