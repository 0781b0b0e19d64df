// Encoders and decoders for messages without encryption.

import { WakuError } from "../error.js";
import { load, wasm } from "../lean.js";
import type { WireMessage } from "../types.js";
import type {
  EncoderOptions,
  IDecodedMessage,
  IDecoder,
  IEncoder,
  IMessage,
  IMetaSetter,
  IProtoMessage,
  IRoutingInfo,
} from "./interfaces.js";

export const NANOS_PER_MILLI = 1_000_000n;

export function toHex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** A received message, in the form that a decoder takes. */
export function toProto(message: WireMessage): IProtoMessage {
  const { payload, contentTopic, version, timestampNanos, meta, ephemeral } = message;
  return {
    payload,
    contentTopic,
    version,
    timestamp: timestampNanos,
    meta: meta.length > 0 ? meta : undefined,
    rateLimitProof: undefined,
    ephemeral,
  };
}

function checkTopic(contentTopic: string): string {
  if (!contentTopic) throw new WakuError("invalid", "an encoder or a decoder needs a content topic");
  return contentTopic;
}

export class DecodedMessage implements IDecodedMessage {
  readonly pubsubTopic: string;
  readonly contentTopic: string;
  readonly payload: Uint8Array;
  readonly version: number;
  readonly timestamp: Date | undefined;
  readonly meta: Uint8Array | undefined;
  readonly ephemeral: boolean;
  readonly rateLimitProof = undefined;
  /** Not private, since applications keep messages in proxies, as Vue's state is. */
  readonly proto: IProtoMessage;

  constructor(pubsubTopic: string, proto: IProtoMessage) {
    this.pubsubTopic = pubsubTopic;
    this.contentTopic = proto.contentTopic;
    this.payload = proto.payload;
    this.version = proto.version ?? 0;
    this.timestamp = proto.timestamp ? new Date(Number(proto.timestamp / NANOS_PER_MILLI)) : undefined;
    this.meta = proto.meta;
    this.ephemeral = proto.ephemeral ?? false;
    this.proto = proto;
  }

  get hash(): Uint8Array {
    return wasm.messageHash(this.pubsubTopic, this.proto);
  }

  get hashStr(): string {
    return toHex(this.hash);
  }
}

export class Encoder implements IEncoder {
  readonly contentTopic: string;
  readonly ephemeral: boolean;
  readonly routingInfo: IRoutingInfo;
  readonly metaSetter: IMetaSetter | undefined;

  constructor(contentTopic: string, ephemeral: boolean | undefined, routingInfo: IRoutingInfo, metaSetter?: IMetaSetter) {
    this.contentTopic = checkTopic(contentTopic);
    this.ephemeral = ephemeral ?? false;
    this.routingInfo = routingInfo;
    this.metaSetter = metaSetter;
  }

  get pubsubTopic(): string {
    return this.routingInfo.pubsubTopic;
  }

  async toWire(message: IMessage): Promise<Uint8Array> {
    await load();
    return wasm.encodeMessage(await this.toProtoObj(message));
  }

  toProtoObj(message: IMessage & { rateLimitProof?: unknown }): Promise<IProtoMessage> {
    const proto = {
      payload: message.payload,
      contentTopic: this.contentTopic,
      version: 0,
      timestamp: BigInt(message.timestamp?.valueOf() ?? Date.now()) * NANOS_PER_MILLI,
      meta: undefined,
      rateLimitProof: message.rateLimitProof,
      ephemeral: this.ephemeral,
    };
    return Promise.resolve({ ...proto, meta: this.metaSetter?.(proto) });
  }
}

export class Decoder implements IDecoder<DecodedMessage> {
  readonly contentTopic: string;
  readonly routingInfo: IRoutingInfo;

  constructor(contentTopic: string, routingInfo: IRoutingInfo) {
    this.contentTopic = checkTopic(contentTopic);
    this.routingInfo = routingInfo;
  }

  get pubsubTopic(): string {
    return this.routingInfo.pubsubTopic;
  }

  async fromWireToProtoObj(bytes: Uint8Array): Promise<IProtoMessage> {
    await load();
    return toProto(wasm.decodeMessage(bytes) as WireMessage);
  }

  /** Gives `undefined` for an encrypted message, which is for another decoder. */
  async fromProtoObj(pubsubTopic: string, proto: IProtoMessage): Promise<DecodedMessage | undefined> {
    await load();
    return proto.version ? undefined : new DecodedMessage(pubsubTopic, proto);
  }
}

export function createEncoder({ contentTopic, routingInfo, ephemeral, metaSetter }: EncoderOptions): Encoder {
  return new Encoder(contentTopic, ephemeral, routingInfo, metaSetter);
}

export function createDecoder(contentTopic: string, routingInfo: IRoutingInfo): Decoder {
  return new Decoder(contentTopic, routingInfo);
}
