// The plain objects that go into and come out of the client. Durations are in milliseconds.

/** A string stands for its UTF-8. */
export type Payload = Uint8Array | string;

/** A `bigint` counts nanoseconds since 1970. */
export type Time = Date | bigint;

/** A public network. */
export type Preset = "twn" | "status.prod" | "status.staging" | "railgun" | "logos.test" | "logos.dev";

export type Network =
  | Preset
  /** The text of a network file. */
  | { description: string }
  | ({ cluster: number; maxMessageSize?: number } & (
      | { /** How many shards there are. A content topic's name decides its shard. */ shards: number }
      | { /** The one shard that carries all messages. */ shard: number }
      | { /** The one pubsub topic that carries all messages. */ pubsubTopic: string }
    ));

/** A table of keys and values, for one client at a time. */
export interface Storage {
  /** Gives every record, in any order. It is called once, before any save. */
  load(): Promise<[key: Uint8Array, value: Uint8Array][]>;
  /** Makes all changes durable, or none. `undefined` deletes a key. An error shuts the client down. */
  save(changes: [key: Uint8Array, value: Uint8Array | undefined][]): Promise<void>;
  /** Is called when the client has ended, or could not start. */
  close?(): void | Promise<void>;
}

export interface ClientOptions {
  network: Network;
  /** Multiaddrs with `/wss` or `/ws`, `enr:` records and `enrtree://` URLs. */
  peers?: readonly string[] | string;
  /**
   * Keeps unsent messages, the subscriptions' positions and channels across a reload. A string is
   * the name of an IndexedDB database.
   */
  storage?: string | Storage;
  /**
   * The URL of a DNS-over-HTTPS server that answers in JSON, or a function that gives the TXT
   * records of a name. A tree needs one. With a preset the default is Cloudflare's server.
   */
  dns?: string | ((name: string) => Promise<string[]>);
  /** Whether peers are asked for the records of other nodes. Default: true. */
  peerExchange?: boolean;
  /** How many peers serve LightPush, and how many Filter, on each shard. Default: 2. */
  poolSize?: number;
  /** Default: 6. */
  maxConnections?: number;
  /** Whether a message waits for a peer, and is tried again after a failure. Default: true. */
  retries?: boolean;
  /** Whether an accepted message is looked for at another node. Default: true. */
  confirmation?: boolean;
  /** Whether an accepted message that Stores lack is sent again. Default: true. */
  resends?: boolean;
  /** Whether a message that has grown too old for Stores gets a new timestamp. Default: true. */
  restamping?: boolean;
  /** How long a message may take to reach its outcome. Default: 5 minutes. */
  timeToLive?: number;
  /** How many messages may wait for an outcome. Default: 4,096. */
  outboxMessages?: number;
  /** Default: 16 MiB. */
  outboxBytes?: number;
  /** Whether our own messages are delivered to our subscriptions. Default: true. */
  ownMessages?: boolean;
  /** How many unread messages a subscription holds. It fetches the rest later. Default: 4,096. */
  subscriptionMessages?: number;
  /** Default: 16 MiB. */
  subscriptionBytes?: number;
  /** How many hashes are remembered to detect duplicates. Default: 50,000. */
  dedupCapacity?: number;
  /** How far our clock may be from those of the nodes. Default: 15 s. */
  clockSkew?: number;
}

/** The two fields of a message that a cipher writes and reads. */
export interface Sealed {
  payload: Uint8Array;
  /** Names the scheme. An application's own scheme uses 0. */
  version: number;
}

export interface Opened {
  plaintext: Uint8Array;
  /** The public key that signed it. Anyone can sign, so compare this with the key that you expect. */
  signer?: Uint8Array | undefined;
}

/** Encrypts payloads. Messages can be lost or reordered, so each must open without the others. */
export interface Cipher {
  seal(plaintext: Uint8Array): Sealed;
  /** Gives `undefined` for a payload that does not decrypt. Anyone can publish, so distrust it. */
  open(sealed: Sealed): Opened | undefined;
  /** The most bytes that `seal` adds. */
  readonly overhead: number;
  /** 64 bits that name the key, by which a channel tells which messages it cannot open. */
  readonly keyId?: bigint | undefined;
}

export interface SendOptions {
  cipher?: Cipher;
  /** The shard or raw pubsub topic, in place of the network's rule. */
  pubsubTopic?: string;
  version?: number;
  /** Up to 64 bytes. The message then never gets a new timestamp. */
  meta?: Payload;
  /** Stores do not keep an ephemeral message. */
  ephemeral?: boolean;
  /** A timestamp that is never changed. Stores refuse one that is 20 s off. */
  timestamp?: Time;
  /** A timestamp that is used if the message leaves within 3 s of it. */
  preferredTimestamp?: Time;
  timeToLive?: number;
  priority?: "low" | "normal" | "high";
}

export interface SubscribeOptions {
  /** Messages that it does not open are skipped. */
  cipher?: Cipher;
  pubsubTopic?: string;
  /** Also fetches the messages from this time on, unless storage has a position for the topic. */
  since?: Time;
  /** How far back missed messages are fetched. Default: 48 hours. */
  recovery?: number;
}

export interface HistoryOptions {
  /** Messages that it does not open are skipped. */
  cipher?: Cipher;
  pubsubTopic?: string;
  /** Default: 48 hours ago. */
  since?: Time;
  until?: Time;
  /** Goes on behind the message with this `bookmark`. */
  after?: string;
  newestFirst?: boolean;
  limit?: number;
  /** Looks up these messages of one topic, instead of reading a range of time. */
  hashes?: readonly string[];
  /** Asks only this peer. */
  peer?: string;
}

/** The fields of a message that are on the wire. */
export interface WireMessage {
  type: "message";
  /** With a cipher, this is the plaintext. */
  payload: Uint8Array;
  contentTopic: string;
  version: number;
  /** When the sender says that it was sent. */
  timestamp: Date | undefined;
  timestampNanos: bigint | undefined;
  meta: Uint8Array;
  ephemeral: boolean;
}

/** A message. Each is delivered once, however many peers bring it. */
export interface Message extends WireMessage {
  pubsubTopic: string;
  /** 64 hexadecimal digits. All copies of a message have the same. */
  hash: string;
  /** The node that brought it, which is not its author. */
  peer: string;
  /** It came from a Store. */
  recovered: boolean;
  /** This client sent it. */
  ours: boolean;
  /** The key that signed it, if a cipher has found a signature. */
  signer?: Uint8Array | undefined;
}

export interface StoredMessage extends Message {
  /** Its position among stored messages, for `after` in a later query. */
  bookmark: string;
}

/** Notice that messages with timestamps from `start` to `end` may be missing. */
export interface Gap {
  type: "gap";
  contentTopic: string;
  pubsubTopic: string;
  start: Date;
  end: Date;
  cause: "no-store" | "too-old" | "overflow" | "other";
  reason: string;
}

/** The message was seen at a node to which we had not sent it. */
export interface Confirmed {
  type: "confirmed";
  hash: string;
  witness: string;
}

/** A node accepted the message, but no other was seen to have it. */
export interface Accepted {
  type: "accepted";
  hash: string;
  reason: string;
  /** It stays in storage, and is checked at the next start. Do not send it again. */
  kept: boolean;
}

/** No node is known to have accepted the message. */
export interface Failed {
  type: "failed";
  cause: "rejected" | "proof-required" | "expired" | "not-retried" | "cancelled" | "shut-down" | "other";
  reason: string;
  /** The last failure of each peer that was tried, with the status if the peer answered. */
  peers: { peer: string; reason: string; status: number | undefined }[];
  /** If this is false, it is safe to send the message again. */
  mayHaveGoneOut: boolean;
  /** It stays in storage, and goes out at the next start. */
  kept: boolean;
}

export type Outcome = Confirmed | Accepted | Failed;

/** A step of a message before its outcome. */
export type Progress =
  /** It is in storage, and will be sent even after a reload. */
  | { type: "durable" }
  /** A node has accepted it. */
  | { type: "sent"; hash: string; peer: string | undefined }
  /** It goes out again under a new timestamp, and has this hash on the wire. */
  | { type: "restamped"; hash: string };

export type HealthLevel = "unhealthy" | "minimally-healthy" | "sufficiently-healthy";

/** How well a shard can be used. */
export interface Health {
  type: "health";
  pubsubTopic: string;
  level: HealthLevel;
  /** How many peers each service is short of. */
  missing: { lightpush?: number; filter?: number; store?: number };
  description: string;
}

export type Notification =
  | Health
  /** `subscription` is the `id` of a subscription. */
  | { type: "live" | "interrupted"; subscription: number }
  | { type: "peer-ready" | "peer-dropped"; peer: string }
  | { type: "peer-lost"; peer: string; reason: string }
  /** A problem that the client cannot mend by itself. */
  | { type: "warning"; reason: string };

export interface Peer {
  id: string;
  addresses: string[];
  /** How we first heard of it. */
  origin: string;
  state: "disconnected" | "connecting" | "ready";
  /** The libp2p ids of the protocols that we may use it for. */
  protocols: string[];
  shards: number[];
  roundTrip: number | undefined;
  lastFailure: string | undefined;
}
