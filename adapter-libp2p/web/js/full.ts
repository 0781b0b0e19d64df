// The entry `waku-web/full`: all of `waku-web`, and channels, ciphers and recording.

import { Channel, type ChannelOptions } from "./channel.js";
import { BaseClient, start, type Started } from "./client.js";
import { loader } from "./engine.js";
import { WakuError } from "./error.js";
import type { Cipher, ClientOptions as LeanOptions } from "./types.js";
import base64 from "./wasm/full-module.js";
import initialise, * as wasm from "./wasm/full.js";

export type * from "./channel.js";
export type { Delivery } from "./delivery.js";
export { type ErrorCode, WakuError } from "./error.js";
export type { Items, Messages, Subscription } from "./items.js";
export type * from "./types.js";

export interface ClientOptions extends LeanOptions {
  /**
   * Gets the bytes of a recording, in order, which `waku replay` and `waku explain` read. It holds
   * payloads, topics and peers' addresses, but no key. A returned promise is waited for.
   */
  record?: (bytes: Uint8Array<ArrayBuffer>) => unknown;
}

const loadOnce = loader(initialise, base64);
let isLoaded = false;

/** Loads the WebAssembly. `Client.start` does that too, so this is only for keys that are needed sooner. */
export async function load(): Promise<void> {
  await loadOnce();
  isLoaded = true;
}

function loaded(): typeof wasm {
  if (!isLoaded) throw new WakuError("unavailable", "await load() or Client.start() before using ciphers and keys");
  return wasm;
}

/** A light client with channels and recording. */
export class Client extends BaseClient {
  readonly #handle: wasm.Client;

  private constructor(started: Started<wasm.Client>) {
    super(started);
    this.#handle = started.handle;
  }

  /** Loads the WebAssembly and opens storage. It does not wait for a peer. */
  static async start({ record, ...options }: ClientOptions): Promise<Client> {
    await load();
    return new Client(await start(wasm.Client, options, record as (bytes: Uint8Array) => unknown));
  }

  /** Joins a channel. A first join reads its past from Stores. With storage, a later one goes on from where it was left. */
  join({ cipher = [], ...options }: ChannelOptions): Channel {
    return new Channel(new wasm.Channel(this.#handle, options, [cipher].flat()));
  }
}

// Keys are hexadecimal text. The payloads are those of version 1, which js-waku reads and writes.

/** A cipher under a key that all sides share. */
export function symmetric(key: string, options: { signWith?: string } = {}): Cipher {
  return loaded().BuiltInCipher.symmetric(key, options);
}

/** A cipher that encrypts to a public key, and decrypts with a private one. */
export function ecies(options: { encryptTo?: string; decryptWith?: string; signWith?: string }): Cipher {
  return loaded().BuiltInCipher.ecies(options);
}

export function generateSymmetricKey(): string {
  return loaded().generateSymmetricKey();
}

export function generatePrivateKey(): string {
  return loaded().generatePrivateKey();
}

export function publicKeyOf(privateKey: string): string {
  return loaded().publicKeyOf(privateKey);
}
