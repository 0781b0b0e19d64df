// The values that js-waku's applications compare with.

export const Protocols = { Relay: "relay", Store: "store", LightPush: "lightpush", Filter: "filter" } as const;
export type Protocols = (typeof Protocols)[keyof typeof Protocols];

export const HealthStatus = {
  Unhealthy: "Unhealthy",
  MinimallyHealthy: "MinimallyHealthy",
  SufficientlyHealthy: "SufficientlyHealthy",
} as const;
export type HealthStatus = (typeof HealthStatus)[keyof typeof HealthStatus];

/** js-waku has no `Gap`. It tells of a time in which a subscription may have missed messages. */
export const WakuEvent = { Connection: "waku:connection", Health: "waku:health", Gap: "waku:gap" } as const;
export type WakuEvent = (typeof WakuEvent)[keyof typeof WakuEvent];

export const LightPushError = {
  GENERIC_FAIL: "Generic error",
  DECODE_FAILED: "Failed to decode",
  ENCODE_FAILED: "Failed to encode",
  EMPTY_PAYLOAD: "Payload is empty",
  SIZE_TOO_BIG: "Size is too big",
  TOPIC_NOT_CONFIGURED: "Topic not configured",
  NO_PEER_AVAILABLE: "No peer available",
  NO_STREAM_AVAILABLE: "No stream available",
  NO_RESPONSE: "No response received",
  STREAM_ABORTED: "Stream aborted",
  RLN_PROOF_GENERATION: "Proof generation failed",
  REMOTE_PEER_REJECTED: "Remote peer rejected",
  BAD_REQUEST: "Bad request format",
  PAYLOAD_TOO_LARGE: "Message payload exceeds maximum size",
  INVALID_MESSAGE: "Message validation failed",
  UNSUPPORTED_TOPIC: "Unsupported pubsub topic",
  TOO_MANY_REQUESTS: "Rate limit exceeded",
  INTERNAL_ERROR: "Internal server error",
  UNAVAILABLE: "Service temporarily unavailable",
  NO_RLN_PROOF: "RLN proof generation failed",
  NO_PEERS: "No relay peers available",
} as const;
export type LightPushError = (typeof LightPushError)[keyof typeof LightPushError];

/** Older applications compare the failures of a send with these. */
export const ProtocolError = LightPushError;
export type ProtocolError = LightPushError;

/** No peer here has a tag. Applications that sort peers by their tags find them all untagged. */
export const Tags = { BOOTSTRAP: "bootstrap", PEER_EXCHANGE: "peer-exchange", PEER_CACHE: "peer-cache" } as const;
export const DNS_DISCOVERY_TAG = "@waku/bootstrap";
export const CONNECTION_LOCKED_TAG = "locked";

export const DEFAULT_CLUSTER_ID = 1;
export const DEFAULT_NUM_SHARDS = 8;
export const DefaultNetworkConfig = { clusterId: DEFAULT_CLUSTER_ID, numShardsInCluster: DEFAULT_NUM_SHARDS };
