// Follows one message to its outcome.

import { WakuError } from "./error.js";
import type { Outcome, Progress, WireMessage } from "./types.js";
import type * as wasm from "./wasm/lean.js";

/** The Rust client's handle on a send. Its last step is the outcome. */
interface Handle<Step> {
  next(): Promise<Step | undefined>;
  cancel(): void;
  free(): void;
}

type AnyOutcome = { type: "confirmed" | "accepted" } | { type: "failed"; reason: string };

/** One step, and the promise of the one after it. */
interface Link<Step> {
  step: Step;
  rest: Promise<Link<Step> | undefined>;
}

/** What a plain send and a send in a channel have in common. `for await` gives its steps, from the first. */
export abstract class Steps<P extends { type: string }, O extends AnyOutcome> implements AsyncIterable<P | O> {
  /** How the send has ended. It never rejects, so it need not be awaited. */
  readonly outcome: Promise<O>;
  readonly #first: Promise<Link<P | O> | undefined>;
  /** This is `undefined` after the outcome. */
  #handle: Handle<P | O> | undefined;

  /** @internal */
  constructor(handle: Handle<P | O>) {
    this.#handle = handle;
    this.#first = this.#follow(handle);
    this.outcome = this.find(() => false) as Promise<O>;
  }

  /** Stops trying. The outcome follows at once, and says whether the message may have gone out. */
  cancel(): void {
    this.#handle?.cancel();
  }

  /** Waits until a node has taken the message, without waiting for its confirmation. Rejects if the send fails. */
  async sent(): Promise<void> {
    await this.reach("sent");
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<P | O, void> {
    for (let link = await this.#first; link !== undefined; link = await link.rest) yield link.step;
  }

  /** Waits for a step of one of these types, or for an outcome that is not a failure. */
  protected async reach(...types: P["type"][]): Promise<void> {
    const step = (await this.find((step) => types.includes(step.type))) as AnyOutcome;
    if (step.type === "failed") throw new WakuError("failed", step.reason, { cause: step });
  }

  /** The first step that is wanted, or else the outcome. */
  private async find(isWanted: (step: P | O) => boolean): Promise<P | O> {
    for await (const step of this) {
      if (isWanted(step) || isOutcome(step)) return step;
    }
    throw new Error("a send has ended without an outcome, which is a bug in waku-web");
  }

  /** The handle keeps its channel joined, so it is freed before the outcome is told. */
  async #follow(handle: Handle<P | O>): Promise<Link<P | O> | undefined> {
    const step = await handle.next();
    if (step !== undefined && !isOutcome(step)) return { step, rest: this.#follow(handle) };
    this.#handle = undefined;
    handle.free();
    return step && { step, rest: Promise.resolve(undefined) };
  }
}

function isOutcome(step: { type: string }): boolean {
  return step.type === "confirmed" || step.type === "accepted" || step.type === "failed";
}

/** A queued message. It goes out whether or not anything waits for it. */
export class Delivery extends Steps<Progress, Outcome> {
  /** With storage, it survives a reload. */
  readonly id: number;
  /** The message as storage held it, if this is one of `client.resumed()`. */
  readonly message: WireMessage | undefined;

  /** @internal */
  constructor(handle: wasm.Delivery) {
    super(handle);
    this.id = handle.id();
    this.message = handle.message() as WireMessage | undefined;
  }

  /** Waits until a reload can no longer lose the message. Rejects if the send fails first. */
  async durable(): Promise<void> {
    await this.reach("durable");
  }
}
