// The client, apart from which build of the WebAssembly runs it.

import { Delivery } from "./delivery.js";
import { resolverFor } from "./dns.js";
import type { Hooks } from "./engine.js";
import { WakuError } from "./error.js";
import { openIndexedDb } from "./indexeddb.js";
import { Items, Messages, Subscription } from "./items.js";
import { watchPage } from "./page.js";
import type {
  ClientOptions,
  Health,
  HealthLevel,
  HistoryOptions,
  Notification,
  Payload,
  Peer,
  SendOptions,
  Storage,
  StoredMessage,
  SubscribeOptions,
} from "./types.js";
import type * as wasm from "./wasm/lean.js";

/** How long a shutdown lets queued messages take, unless it is told. */
const DEFAULT_GRACE = 5000;

/** What the Rust client has in both builds. */
type Handle = Pick<wasm.Client, keyof wasm.Client>;

/** A running Rust client, and the storage that must be closed after it. */
export interface Started<H> {
  handle: H;
  storage: Storage | undefined;
}

/** Opens storage, and makes a Rust client of the class `Handle`. */
export async function start<H>(
  Handle: new (settings: unknown, hooks: Hooks) => H,
  options: ClientOptions,
  record?: Hooks["record"],
): Promise<Started<H>> {
  if (typeof WebSocket === "undefined") {
    throw new WakuError("unavailable", "there is no WebSocket here: Node has it from version 22");
  }
  const resolve = resolverFor(options);
  const storage = await openStorage(options.storage);
  try {
    const hooks = { records: (await storage?.load()) ?? [], save: storage?.save.bind(storage), resolve, record };
    return { handle: new Handle({ ...options, storage: undefined, dns: undefined }, hooks), storage };
  } catch (error) {
    await storage?.close?.();
    throw error;
  }
}

async function openStorage(storage: unknown): Promise<Storage | undefined> {
  if (storage === undefined || storage === null) return undefined;
  if (typeof storage === "string") return openIndexedDb(storage);
  if (typeof storage === "object" && "load" in storage && "save" in storage) return storage as Storage;
  throw new WakuError("invalid", "storage must be the name of a database, or an object with load and save");
}

/** A light client. It runs until `shutdown`. */
export abstract class BaseClient {
  readonly #handle: Handle;
  readonly #closed: Promise<void>;
  #isPaused = false;
  #isPageAway = false;

  /** @internal */
  protected constructor({ handle, storage }: Started<Handle>) {
    this.#handle = handle;
    const stopWatching = watchPage({
      networkChanged: () => {
        handle.networkChanged();
      },
      setAway: (isAway) => {
        this.#isPageAway = isAway;
        this.#pauseOrResume();
      },
    });
    this.#closed = handle.closed().finally(async () => {
      stopWatching();
      await storage?.close?.();
    }) as Promise<void>;
    // Without this, a full disk would show only as subscriptions that end.
    this.#closed.catch((error: unknown) => {
      console.error("waku-web:", error);
    });
  }

  /** Queues a message, or throws at once. It never waits. */
  send(topic: string, payload: Payload, options: SendOptions = {}): Delivery {
    return new Delivery(this.#handle.send(topic, ...seal(payload, options)));
  }

  /** As `send`, but waits until the message can leave soon. This suits a producer that is faster than the network. */
  async sendWhenRoom(topic: string, payload: Payload, options: SendOptions = {}): Promise<Delivery> {
    return new Delivery((await this.#handle.sendWhenRoom(topic, ...seal(payload, options))) as wasm.Delivery);
  }

  /** The sends that were taken up from storage. They go out anyway, and only the first call returns them. */
  resumed(): Delivery[] {
    return this.#handle.resumed().map((handle) => new Delivery(handle));
  }

  /** Subscribes to content topics. It needs no peer yet. */
  subscribe(topics: string | readonly string[], { cipher, ...options }: SubscribeOptions = {}): Subscription {
    return new Subscription(this.#handle.subscribe(topics, options), cipher);
  }

  /** Reads stored messages, merged from the connected Stores. A range that none answered for is a gap. */
  history(topics: string | readonly string[], { cipher, ...options }: HistoryOptions = {}): Messages<StoredMessage> {
    return new Messages<StoredMessage>(this.#handle.history(topics, options), cipher);
  }

  /** What happens to health, peers and subscriptions from now on. Each call gives items of its own. */
  notifications(): Items<Notification> {
    return new Items<Notification>(this.#handle.notifications());
  }

  /** The pubsub topic that carries a content topic on this network. */
  route(contentTopic: string): string {
    return this.#handle.route(contentTopic);
  }

  /** How well a shard can be used, and what is missing. */
  health(pubsubTopic: string): Health {
    return this.#handle.health(pubsubTopic) as Health;
  }

  /** Waits until a shard is at least at `level`. The client looks for that shard's peers meanwhile. */
  async waitForHealth(pubsubTopic: string, level: HealthLevel, timeout?: number): Promise<Health> {
    return (await this.#handle.waitForHealth(pubsubTopic, level, timeout)) as Health;
  }

  /** Every known peer, as it is now. */
  peers(): Peer[] {
    return this.#handle.peers() as Peer[];
  }

  /** Counters, latencies and the sizes of tables, under the names that they have in Rust. */
  stats(): Record<string, number> {
    return this.#handle.stats() as Record<string, number>;
  }

  /** Adds a peer by its multiaddr, or a new first address for one. Returns the peer's id. */
  addPeer(address: string): string {
    return this.#handle.addPeer(address);
  }

  /** Disconnects and forgets a peer. Discovery does not bring it back. */
  removePeer(id: string): void {
    this.#handle.removePeer(id);
  }

  /** Redials at once. The client does this by itself at the `online` event. */
  networkChanged(): void {
    this.#handle.networkChanged();
  }

  /** Drops every connection, forgets every peer's failures, and looks for peers as at the start. */
  reconnect(): void {
    this.#handle.reconnect();
  }

  /** Closes every connection. Sends are still queued, and their time to live goes on running. */
  pause(): void {
    this.#isPaused = true;
    this.#pauseOrResume();
  }

  /** Ends a pause: dials at once, sends what has waited, and recovers what was missed. */
  resume(): void {
    this.#isPaused = false;
    this.#pauseOrResume();
  }

  /** While this is on, missed messages are not fetched. They are when it is turned off. */
  setMetered(on: boolean): void {
    this.#handle.setMetered(on);
  }

  /** Gives queued messages up to `grace` ms to reach their outcomes, and waits until storage is closed. */
  async shutdown(grace = DEFAULT_GRACE): Promise<void> {
    await this.#handle.shutdown(grace).finally(() => this.#closed);
  }

  /** Waits until the client has ended. Rejects if its storage or its recording failed. */
  closed(): Promise<void> {
    return this.#closed;
  }

  #pauseOrResume(): void {
    if (this.#isPaused || this.#isPageAway) this.#handle.pause();
    else this.#handle.resume();
  }
}

/** Applies the cipher among the options, if there is one. */
function seal(payload: Payload, { cipher, ...options }: SendOptions): [Payload, SendOptions] {
  if (cipher === undefined) return [payload, options];
  const sealed = cipher.seal(typeof payload === "string" ? new TextEncoder().encode(payload) : payload);
  return [sealed.payload, { version: sealed.version, ...options }];
}
