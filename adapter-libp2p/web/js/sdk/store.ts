// `node.store`.

import { WakuError } from "../error.js";
import type { Client } from "../index.js";
import type { Gap, HistoryOptions, StoredMessage } from "../types.js";
import { toHex, toProto } from "./codec.js";
import { atLeastOne } from "./filter.js";
import type { IDecodedMessage, IDecoder, QueryRequestParams } from "./interfaces.js";
import { type RunningClient, started } from "./libp2p.js";
import { CODECS } from "./peer.js";
import { unsupported } from "./unsupported.js";

/** The size of a page unless the query gives one, as in nwaku. */
const DEFAULT_PAGE_SIZE = 20;
/** How far a query without `timeStart` reaches back. No public fleet keeps messages for longer. */
const DEFAULT_RANGE = 30 * 24 * 3600 * 1000;

type Query = Partial<QueryRequestParams>;
/** A callback stops the query by answering `true`. */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type
type Stop = Promise<void | boolean> | boolean | void;

export class Store {
  readonly multicodec: string = CODECS.store[0];
  private readonly client: RunningClient;

  /** @internal */
  constructor(client: RunningClient) {
    this.client = client;
  }

  createCursor(message: IDecodedMessage): Uint8Array {
    return message.hash;
  }

  /** Gives pages of what all connected Stores hold. It throws if none answers for a part of the range. */
  async *queryGenerator<T extends IDecodedMessage>(
    decoders: IDecoder<T>[],
    query: Query = {},
  ): AsyncGenerator<Promise<T | undefined>[], void> {
    if (query.includeData === false) throw unsupported("includeData: false", "queries always fetch the messages");
    const byTopic = new Map(decoders.map((decoder) => [decoder.contentTopic, decoder]));
    const pubsubTopic = query.pubsubTopic ?? atLeastOne(decoders)[0].pubsubTopic;
    if (byTopic.size < decoders.length || decoders.some((it) => it.pubsubTopic !== decoders[0]?.pubsubTopic)) {
      throw new WakuError("invalid", "the decoders of a query must have one pubsub topic, and different content topics");
    }
    // Whichever way the pages go, each has its oldest message first.
    const decode = (page: StoredMessage[]) =>
      (query.paginationForward === false ? page.toReversed() : page).map(async (message) =>
        byTopic.get(message.contentTopic)?.fromProtoObj(message.pubsubTopic, toProto(message)),
      );

    const scope = { pubsubTopic, ...(query.peerId && { peer: query.peerId.toString() }) };
    let page: StoredMessage[] = [];
    let gap: Gap | undefined;
    for await (const item of items(started(this.client()), [...byTopic.keys()], scope, query)) {
      if (item.type === "gap") {
        gap = item;
        break;
      }
      if (page.push(item) >= (query.paginationLimit || DEFAULT_PAGE_SIZE)) {
        yield decode(page);
        page = [];
      }
    }
    if (page.length > 0) yield decode(page);
    if (gap !== undefined) throw incomplete(gap);
  }

  async queryWithOrderedCallback<T extends IDecodedMessage>(
    decoders: IDecoder<T>[],
    callback: (message: T) => Stop,
    query?: Query,
  ): Promise<void> {
    const unlessUndecodable = async (decoding: Promise<T | undefined>) => {
      const message = await decoding;
      return message !== undefined && callback(message);
    };
    await this.queryWithPromiseCallback(decoders, unlessUndecodable, query);
  }

  async queryWithPromiseCallback<T extends IDecodedMessage>(
    decoders: IDecoder<T>[],
    callback: (message: Promise<T | undefined>) => Stop,
    query?: Query,
  ): Promise<void> {
    for await (const page of this.queryGenerator(decoders, query)) {
      for (const message of page) {
        if (await callback(message)) return;
      }
    }
  }
}

async function* items(client: Client, topics: string[], scope: HistoryOptions, query: Query) {
  if (query.messageHashes?.length) {
    yield* byHash(client, topics, scope, query.messageHashes);
    return;
  }
  const newestFirst = query.paginationForward === false;
  const cursor = query.paginationCursor && (await find(client, topics, scope, query.paginationCursor));
  const end = query.timeEnd ?? (newestFirst ? cursor?.timestamp : undefined) ?? new Date();
  const since = query.timeStart ?? (newestFirst ? undefined : cursor?.timestamp) ?? new Date(end.getTime() - DEFAULT_RANGE);
  yield* client.history(topics, {
    ...scope,
    since,
    newestFirst,
    ...(query.timeEnd && { until: query.timeEnd }),
    ...(cursor && { after: cursor.bookmark }),
  });
}

async function* byHash(client: Client, topics: string[], scope: HistoryOptions, hashes: Uint8Array[]) {
  for (const topic of topics) yield* client.history(topic, { ...scope, hashes: hashes.map(toHex) });
}

/** A cursor is only a hash. To merge several Stores from there, the message's timestamp is needed too. */
async function find(client: Client, topics: string[], scope: HistoryOptions, cursor: Uint8Array): Promise<StoredMessage> {
  for await (const item of byHash(client, topics, scope, [cursor])) {
    if (item.type === "gap") throw incomplete(item);
    return item;
  }
  throw new WakuError("invalid", "no connected Store has the message that paginationCursor names");
}

function incomplete(gap: Gap): WakuError {
  const range = `${gap.start.toISOString()} to ${gap.end.toISOString()}`;
  return new WakuError("no-peer", `the messages from ${range} could not be read: ${gap.reason}`, { cause: gap });
}
