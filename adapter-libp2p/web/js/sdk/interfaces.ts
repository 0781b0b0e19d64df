// The shapes that js-waku's applications and its encrypting encoders rely on.

import type { LightPushError } from "./constants.js";

export interface IRoutingInfo {
  clusterId: number;
  shardId: number;
  pubsubTopic: string;
}

export interface StaticSharding {
  clusterId: number;
}

export interface AutoSharding {
  clusterId: number;
  numShardsInCluster: number;
}

export type NetworkConfig = StaticSharding | AutoSharding;

export interface IMessage {
  payload: Uint8Array;
  timestamp?: Date;
}

/** A message as it is on the wire. Its timestamp is in nanoseconds. */
export interface IProtoMessage {
  payload: Uint8Array;
  contentTopic: string;
  version: number | undefined;
  timestamp: bigint | undefined;
  meta: Uint8Array | undefined;
  /** This package sends and shows no proofs. The type is open so that js-waku's encoders fit. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  rateLimitProof: any;
  ephemeral: boolean | undefined;
}

export interface IDecodedMessage extends Omit<IProtoMessage, "timestamp"> {
  version: number;
  pubsubTopic: string;
  timestamp: Date | undefined;
  hash: Uint8Array;
  hashStr: string;
}

export type IMetaSetter = (message: IProtoMessage & { meta: undefined }) => Uint8Array;

export interface EncoderOptions {
  contentTopic: string;
  routingInfo: IRoutingInfo;
  ephemeral?: boolean | undefined;
  metaSetter?: IMetaSetter | undefined;
}

export interface IEncoder {
  contentTopic: string;
  ephemeral: boolean;
  routingInfo: IRoutingInfo;
  pubsubTopic: string;
  toWire(message: IMessage): Promise<Uint8Array | undefined>;
  toProtoObj(message: IMessage): Promise<IProtoMessage | undefined>;
}

export interface IDecoder<T extends IDecodedMessage> {
  contentTopic: string;
  pubsubTopic: string;
  fromWireToProtoObj(bytes: Uint8Array): Promise<IProtoMessage | undefined>;
  fromProtoObj(pubsubTopic: string, proto: IProtoMessage): Promise<T | undefined>;
}

export type Callback<T extends IDecodedMessage> = (message: T) => void | Promise<void>;

export interface PeerId {
  toString(): string;
  equals(other?: unknown): boolean;
}

export interface ISendOptions {
  /** With `false`, a message is given up after 10 s instead of 5 minutes. */
  autoRetry?: boolean;
  /** This is ignored: the client retries until the message's time is up. */
  maxAttempts?: number;
  /** This is ignored: the client uses the newest LightPush that a node has. */
  useLegacy?: boolean;
}

export interface LightPushSDKResult {
  successes: PeerId[];
  /** `reason` is the whole story, which js-waku does not give. */
  failures: { error: LightPushError; peerId?: PeerId; reason?: string }[];
}

export interface QueryRequestParams {
  includeData: boolean;
  pubsubTopic: string;
  contentTopics: string[];
  timeStart?: Date;
  timeEnd?: Date;
  messageHashes?: Uint8Array[];
  paginationCursor?: Uint8Array;
  paginationForward: boolean;
  paginationLimit?: number;
  peerId?: PeerId;
}
