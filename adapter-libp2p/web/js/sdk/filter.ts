// `node.filter`.

import { hasCode, WakuError } from "../error.js";
import type { Subscription } from "../items.js";
import type { Message } from "../types.js";
import { toProto } from "./codec.js";
import { WakuEvent } from "./constants.js";
import type { Callback, IDecodedMessage, IDecoder } from "./interfaces.js";
import { type RunningClient, started } from "./libp2p.js";
import { CODECS } from "./peer.js";

/** How long `subscribe` waits for a Filter peer before it answers `false`. The subscription stays. */
const LIVE_WAIT = 10_000;

type AnyDecoder = IDecoder<IDecodedMessage>;

/** One subscription of the client, and who listens to it. */
interface Topic {
  subscription: Subscription;
  /** As in js-waku, subscribing again with the same decoder replaces its callback. */
  callbacks: Map<AnyDecoder, Callback<IDecodedMessage>>;
}

export class Filter {
  readonly multicodec: string = CODECS.filter[0];
  private readonly client: RunningClient;
  private readonly events: EventTarget;
  private readonly topics = new Map<string, Topic>();

  /** @internal */
  constructor(client: RunningClient, events: EventTarget) {
    this.client = client;
    this.events = events;
  }

  /** The callback gets each message once, and also those that were missed and have been fetched from a Store. */
  async subscribe<T extends IDecodedMessage>(decoders: IDecoder<T> | IDecoder<T>[], callback: Callback<T>): Promise<boolean> {
    const waits = atLeastOne(decoders).map((decoder) => {
      const topic = this.topics.get(keyOf(decoder)) ?? this.open(decoder);
      topic.callbacks.set(decoder, callback as Callback<IDecodedMessage>);
      return topic.subscription.live(LIVE_WAIT).then(
        () => true,
        (error: unknown) => {
          if (hasCode(error, "timed-out") || hasCode(error, "closed")) return false;
          throw error;
        },
      );
    });
    return (await Promise.all(waits)).every(Boolean);
  }

  /** Answers `false` if one of the decoders was not subscribed. */
  // eslint-disable-next-line @typescript-eslint/require-await -- js-waku rejects, and does not throw.
  async unsubscribe<T extends IDecodedMessage>(decoders: IDecoder<T> | IDecoder<T>[]): Promise<boolean> {
    const results = atLeastOne(decoders).map((decoder) => {
      const topic = this.topics.get(keyOf(decoder));
      const wasSubscribed = topic?.callbacks.delete(decoder) ?? false;
      if (topic?.callbacks.size === 0) {
        topic.subscription.close();
        this.topics.delete(keyOf(decoder));
      }
      return wasSubscribed;
    });
    return results.every(Boolean);
  }

  unsubscribeAll(): void {
    for (const { subscription, callbacks } of this.topics.values()) {
      callbacks.clear();
      subscription.close();
    }
    this.topics.clear();
  }

  private open(decoder: AnyDecoder): Topic {
    const subscription = started(this.client()).subscribe(decoder.contentTopic, { pubsubTopic: decoder.pubsubTopic });
    // A frozen object is not wrapped in a proxy by Vue, which the subscription would refuse.
    const topic: Topic = Object.freeze({ subscription, callbacks: new Map() });
    this.topics.set(keyOf(decoder), topic);
    void this.read(topic);
    return topic;
  }

  private async read({ subscription, callbacks }: Topic): Promise<void> {
    for await (const item of subscription) {
      if (item.type === "gap") {
        this.events.dispatchEvent(new CustomEvent(WakuEvent.Gap, { detail: item }));
        continue;
      }
      for (const [decoder, callback] of callbacks) await deliver(item, decoder, callback);
    }
  }
}

/** Decoding is waited for, which keeps messages in order. The callback is not, as in js-waku. */
async function deliver(message: Message, decoder: AnyDecoder, callback: Callback<IDecodedMessage>): Promise<void> {
  const report = (error: unknown) => {
    console.error("waku-web: a decoder or a Filter callback threw", error);
  };
  try {
    const decoded = await decoder.fromProtoObj(message.pubsubTopic, toProto(message));
    if (decoded !== undefined) Promise.resolve(callback(decoded)).catch(report);
  } catch (error) {
    report(error);
  }
}

function keyOf({ pubsubTopic, contentTopic }: AnyDecoder): string {
  return JSON.stringify([pubsubTopic, contentTopic]);
}

export function atLeastOne<T>(decoders: T | T[]): [T, ...T[]] {
  const [first, ...rest] = Array.isArray(decoders) ? decoders : [decoders];
  if (first === undefined) throw new WakuError("invalid", "at least one decoder is needed");
  return [first, ...rest];
}
