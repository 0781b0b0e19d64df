// Channels: delivery in causal order, which detects and repairs loss from end to end.

import { Steps } from "./delivery.js";
import { Items } from "./items.js";
import type { Cipher, Payload, Time } from "./types.js";
import type * as wasm from "./wasm/full.js";

export interface ChannelOptions {
  /** The content topic that carries the channel. */
  topic: string;
  name: string;
  /** If the key has changed before, give all that are still needed, with the oldest first. */
  cipher?: Cipher | Cipher[];
  pubsubTopic?: string;
  /** Our id in the channel. Default: a random one, which storage keeps. */
  participant?: string;
  /** How far back a first join reads. */
  lookBack?: number;
  since?: Time;
  maxContentLength?: number;
  /** Whether there is an item for each participant that has one of our messages. Default: false. */
  reportAcknowledgements?: boolean;
  /** Whether there is an item for each part of a large message that has come. Default: false. */
  reportArriving?: boolean;
  listenOnly?: boolean;
  timeToLive?: number;
  /** How long a missing message is sought before it is reported as lost. */
  giveUp?: number;
}

/** Another participant's message. It comes once, after every message that its author had. */
export interface ChannelMessage {
  type: "message";
  id: string;
  /** The author that the message names. Only `signer` proves who wrote it. */
  sender: string;
  /** Sorted by this and then by id, messages are in one order for everybody. An ephemeral one has none. */
  clock: number | undefined;
  content: Uint8Array;
  signer: Uint8Array | undefined;
  recovered: boolean;
}

export type ChannelItem =
  | ChannelMessage
  /** A message that others had could not be fetched in time. */
  | { type: "lost"; id: string; sender: string | undefined }
  /** Messages from this range of time have been passed over. */
  | {
      type: "gap";
      start: Date;
      end: Date;
      cause: "before-start" | "other-key" | "unavailable" | "too-old" | "other";
      reason: string;
    }
  | { type: "acknowledged"; id: string; by: string }
  | { type: "arriving"; id: string; sender: string; received: number; total: number };

export interface LogEntry {
  id: string;
  sender: string;
  clock: number;
  /** This is `undefined` if the log has dropped it to stay within its capacity. */
  content: Uint8Array | undefined;
  acknowledgedBy: string[];
}

export type ChannelProgress =
  | { type: "durable" }
  /** Nodes have taken this many parts of a large message. */
  | { type: "parts"; sent: number; total: number }
  | { type: "sent"; hash: string }
  /** Nobody has acknowledged it yet, but a Store has it for those who are away. */
  | { type: "stored" }
  /** The channel is closing, but the message stays in storage. Do not send it again. */
  | { type: "kept" };

export type ChannelOutcome =
  /** Another participant has acknowledged the message. */
  | { type: "confirmed"; by: string }
  | { type: "accepted"; hash: string }
  | { type: "failed"; reason: string; mayHaveGoneOut: boolean };

/** A message that is queued in a channel. */
export class ChannelDelivery extends Steps<ChannelProgress, ChannelOutcome> {
  /** The id of the message, which is the same for every participant. */
  readonly id: string;

  /** @internal */
  constructor(handle: wasm.ChannelDelivery) {
    super(handle);
    this.id = handle.id();
  }

  /** Waits until a reload can no longer lose the message. Rejects if the send fails first. */
  async durable(): Promise<void> {
    await this.reach("durable", "stored");
  }
}

/**
 * The items of one channel, in causal order. Closing it leaves the channel.
 *
 * Keep reading it, even if only to drop the items: once it is full, acknowledgements stop too.
 */
export class Channel extends Items<ChannelItem> {
  /** Our id in the channel. */
  readonly participant: string;
  readonly #handle: wasm.Channel;

  /** @internal */
  constructor(handle: wasm.Channel) {
    super({ next: () => handle.next() as Promise<ChannelItem | undefined>, close: () => void handle.leave() });
    this.participant = handle.participant();
    this.#handle = handle;
  }

  /** The longest content that can be sent, in bytes. */
  get maxContentLength(): number {
    return this.#handle.maxContentLength();
  }

  /** Queues a message, or throws at once. A large one goes in parts. */
  send(content: Payload): ChannelDelivery {
    return new ChannelDelivery(this.#handle.send(content));
  }

  /** As `send`, but waits while the channel's outbox is full. */
  async sendWhenRoom(content: Payload): Promise<ChannelDelivery> {
    return new ChannelDelivery((await this.#handle.sendWhenRoom(content)) as wasm.ChannelDelivery);
  }

  /** Publishes an event of the moment, such as "is typing". It reaches only those who are listening. */
  sendEphemeral(content: Payload): void {
    this.#handle.sendEphemeral(content);
  }

  /** The sends that were taken up from storage. They go out anyway, and only the first call returns them. */
  resumed(): ChannelDelivery[] {
    return this.#handle.resumed().map((handle) => new ChannelDelivery(handle));
  }

  /** What has been sent or delivered, in the order that is the same for every participant. */
  log(): LogEntry[] {
    return this.#handle.log() as LogEntry[];
  }

  /** Seals the messages from now on with `cipher`. The earlier ciphers go on opening what they sealed. */
  changeCipher(cipher: Cipher): void {
    this.#handle.changeCipher(cipher);
  }

  /** Waits until its topic is live. */
  async live(timeout?: number): Promise<void> {
    await this.#handle.live(timeout);
  }

  /** Waits until all that was said before this join has been delivered or reported. Keep reading meanwhile. */
  async caughtUp(timeout?: number): Promise<void> {
    await this.#handle.caughtUp(timeout);
  }

  /** Acknowledges every item so far, without asking for another. */
  acknowledge(): void {
    this.#handle.acknowledge();
  }

  /** Leaves at once, which ends its pending sends, and waits until its state is saved. */
  async leave(): Promise<void> {
    await this.#handle.leave();
  }

  /** Leaves at once, and deletes all that storage holds of the channel. */
  async forget(): Promise<void> {
    await this.#handle.forget();
  }
}
