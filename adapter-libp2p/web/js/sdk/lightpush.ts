// `node.lightPush`.

import type { Delivery } from "../delivery.js";
import { type ErrorCode, hasCode, WakuError } from "../error.js";
import type { Client } from "../index.js";
import type { Failed, SendOptions } from "../types.js";
import { NANOS_PER_MILLI } from "./codec.js";
import { LightPushError } from "./constants.js";
import type { IEncoder, IMessage, IProtoMessage, ISendOptions, LightPushSDKResult } from "./interfaces.js";
import { type RunningClient, started } from "./libp2p.js";
import { CODECS, peerId } from "./peer.js";
import { unsupported } from "./unsupported.js";

/** The time to live of a message whose sender has turned `autoRetry` off, and so wants to hear soon. */
const WITHOUT_RETRY = 10_000;
/** A timestamp this near to the present means "now". One that is further off was chosen for a reason. */
const MEANS_NOW = 3000;

const ERRORS_BY_CODE: Partial<Record<ErrorCode, LightPushError>> = {
  "too-large": LightPushError.SIZE_TOO_BIG,
  "no-peer": LightPushError.NO_PEER_AVAILABLE,
  closed: LightPushError.NO_PEER_AVAILABLE,
  invalid: LightPushError.ENCODE_FAILED,
};

const ERRORS_BY_STATUS: Partial<Record<number, LightPushError>> = {
  400: LightPushError.BAD_REQUEST,
  413: LightPushError.PAYLOAD_TOO_LARGE,
  420: LightPushError.INVALID_MESSAGE,
  421: LightPushError.UNSUPPORTED_TOPIC,
  429: LightPushError.TOO_MANY_REQUESTS,
  500: LightPushError.INTERNAL_ERROR,
  503: LightPushError.UNAVAILABLE,
  504: LightPushError.NO_RLN_PROOF,
  505: LightPushError.NO_PEERS,
};

export class LightPush {
  readonly multicodec: string[] = [...CODECS.lightpush];
  private readonly client: RunningClient;
  private readonly defaults: ISendOptions;

  /** @internal */
  constructor(client: RunningClient, defaults: ISendOptions) {
    this.client = client;
    this.defaults = defaults;
  }

  /** Resolves when a node has accepted the message, or when it has been given up. The client confirms it afterwards. */
  async send(encoder: IEncoder, message: IMessage, options: ISendOptions = {}): Promise<LightPushSDKResult> {
    if (message.payload.length === 0) return refusal(LightPushError.EMPTY_PAYLOAD);
    const proto = await encoder.toProtoObj(message);
    if (proto === undefined) return refusal(LightPushError.ENCODE_FAILED);
    if (proto.rateLimitProof) throw unsupported("rateLimitProof", "RLN proofs cannot be sent from JavaScript");

    const settings = sendOptions(proto, encoder.pubsubTopic);
    if (!(options.autoRetry ?? this.defaults.autoRetry ?? true)) settings.timeToLive = WITHOUT_RETRY;
    try {
      return await resultOf(await queue(started(this.client()), proto, settings));
    } catch (error) {
      if (!(error instanceof WakuError)) throw error;
      return refusal(ERRORS_BY_CODE[error.code] ?? LightPushError.GENERIC_FAIL, error.message);
    }
  }
}

/** An encoder stamps every message. If that stamp were binding, no Store would keep one that had waited 20 s. */
function sendOptions({ version, timestamp, meta, ephemeral }: IProtoMessage, pubsubTopic: string): SendOptions {
  const options: SendOptions = { pubsubTopic, version: version ?? 0, ephemeral: ephemeral ?? false };
  if (meta !== undefined) options.meta = meta;
  if (timestamp !== undefined) {
    const meansNow = Math.abs(Number(timestamp / NANOS_PER_MILLI) - Date.now()) < MEANS_NOW;
    options[meansNow && meta === undefined ? "preferredTimestamp" : "timestamp"] = timestamp;
  }
  return options;
}

async function queue(client: Client, { contentTopic, payload }: IProtoMessage, options: SendOptions): Promise<Delivery> {
  try {
    return client.send(contentTopic, payload, options);
  } catch (error) {
    if (!hasCode(error, "full")) throw error;
    return client.sendWhenRoom(contentTopic, payload, options);
  }
}

async function resultOf(delivery: Delivery): Promise<LightPushSDKResult> {
  const success = (peer: string) => ({ successes: [peerId(peer)], failures: [] });
  for await (const step of delivery) {
    if (step.type === "sent" && step.peer !== undefined) return success(step.peer);
    // The reply was lost, but the message has been seen.
    if (step.type === "confirmed") return success(step.witness);
    if (step.type === "failed") return failure(step);
  }
  return refusal(LightPushError.NO_RESPONSE);
}

function failure({ peers, reason }: Failed): LightPushSDKResult {
  if (peers.length === 0) return refusal(LightPushError.NO_PEER_AVAILABLE, reason);
  const errorOf = (status: number | undefined) =>
    status === undefined ? LightPushError.NO_RESPONSE : (ERRORS_BY_STATUS[status] ?? LightPushError.REMOTE_PEER_REJECTED);
  return { successes: [], failures: peers.map(({ peer, status }) => ({ error: errorOf(status), peerId: peerId(peer), reason })) };
}

function refusal(error: LightPushError, reason: string = error): LightPushSDKResult {
  return { successes: [], failures: [{ error, reason }] };
}
