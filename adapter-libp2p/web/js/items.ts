// The async iterators over what the client receives.

import type { Cipher, Gap, Message } from "./types.js";
import type * as wasm from "./wasm/lean.js";

/** One of the Rust client's handles. It must not be asked again before it has answered. */
export interface Source<T> {
  next(): Promise<T | undefined>;
  close(): void;
}

/** Items for `for await`. They end when the client shuts down. Leaving the loop closes them. */
export class Items<T> implements AsyncIterableIterator<T, undefined> {
  readonly #source: Source<T>;
  #latestRead: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(source: Source<T>) {
    this.#source = source;
  }

  next(): Promise<IteratorResult<T, undefined>> {
    const read = async (): Promise<IteratorResult<T, undefined>> => {
      const value = await this.#source.next();
      return value === undefined ? { done: true, value: undefined } : { done: false, value };
    };
    const result = this.#latestRead.then(read, read);
    this.#latestRead = result;
    return result;
  }

  return(): Promise<IteratorResult<T, undefined>> {
    this.close();
    return Promise.resolve({ done: true, value: undefined });
  }

  /** Ends the items, also for a loop that is waiting for one. */
  close(): void {
    this.#source.close();
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}

/** Passes on gaps, and the messages that a cipher opens. */
class Decrypting<M extends Message> implements Source<M | Gap> {
  skipped = 0;
  readonly #source: Source<M | Gap>;
  readonly #cipher: Cipher | undefined;
  #hasOpenedAny = false;

  constructor(source: Source<M | Gap>, cipher: Cipher | undefined) {
    this.#source = source;
    this.#cipher = cipher;
  }

  async next(): Promise<M | Gap | undefined> {
    for (;;) {
      const item = await this.#source.next();
      if (item?.type !== "message" || this.#cipher === undefined) return item;
      const opened = open(this.#cipher, item);
      if (opened !== undefined) {
        this.#hasOpenedAny = true;
        return opened;
      }
      this.skipped += 1;
      // The only other sign of a wrong key is silence.
      if (this.skipped === 1 && !this.#hasOpenedAny) {
        console.warn("waku-web: the first message did not decrypt: is this the key that the senders use?");
      }
    }
  }

  close(): void {
    this.#source.close();
  }
}

/** Anyone can publish, so a payload that makes a cipher throw must not end the reader's loop. */
function open<M extends Message>(cipher: Cipher, message: M): M | undefined {
  try {
    const opened = cipher.open({ payload: message.payload, version: message.version });
    return opened && { ...message, payload: opened.plaintext, signer: opened.signer };
  } catch {
    return undefined;
  }
}

/** Messages and gaps. */
export class Messages<M extends Message> extends Items<M | Gap> {
  readonly #decrypting: Decrypting<M>;

  /** @internal */
  constructor(source: Source<M | Gap>, cipher: Cipher | undefined) {
    const decrypting = new Decrypting(source, cipher);
    super(decrypting);
    this.#decrypting = decrypting;
  }

  /** How many messages the cipher did not open. */
  get skipped(): number {
    return this.#decrypting.skipped;
  }
}

/**
 * The messages and gaps of some topics. Closing it unsubscribes.
 *
 * Asking for the next item acknowledges those before it. With storage, whatever was not
 * acknowledged comes again after a reload.
 */
export class Subscription extends Messages<Message> {
  /** The number by which notifications name it. */
  readonly id: number;
  readonly #handle: wasm.Subscription;

  /** @internal */
  constructor(handle: wasm.Subscription, cipher: Cipher | undefined) {
    super(handle, cipher);
    this.id = handle.id();
    this.#handle = handle;
  }

  /** Whether every topic is held by some Filter peer. */
  get isLive(): boolean {
    return this.#handle.isLive();
  }

  /** Waits until it is live and, with storage, until a reload can no longer lose its position. */
  async live(timeout?: number): Promise<void> {
    await this.#handle.live(timeout);
  }

  /** Waits until all that came before it has been fetched or reported as a gap. Keep reading meanwhile. */
  async caughtUp(timeout?: number): Promise<void> {
    await this.#handle.caughtUp(timeout);
  }

  addTopics(topics: string | readonly string[]): void {
    this.#handle.addTopics(topics);
  }

  /** Also forgets the saved positions of these topics. */
  removeTopics(topics: string | readonly string[]): void {
    this.#handle.removeTopics(topics);
  }

  /** Compares with the Stores now, instead of at the next periodic sync. */
  sync(): void {
    this.#handle.sync();
  }

  /** Acknowledges every item so far, without asking for another. */
  acknowledge(): void {
    this.#handle.acknowledge();
  }
}
