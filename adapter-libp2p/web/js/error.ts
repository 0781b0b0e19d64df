/** What kind of thing has gone wrong. The message says more, and is meant for people. */
export type ErrorCode =
  /** An argument or an option cannot be used. */
  | "invalid"
  /** The message is larger than the network relays. */
  | "too-large"
  /** The outbox, or the table of topics or queries, has no room. */
  | "full"
  /** No peer offers what the call needs. */
  | "no-peer"
  /** A send has failed. The error's `cause` is its outcome. */
  | "failed"
  | "timed-out"
  /** The client has shut down, or the subscription or channel has been closed. */
  | "closed"
  /** Another tab or client has the storage open, or the client is in the channel already. */
  | "in-use"
  /** Storage is absent, full or damaged. */
  | "storage"
  /** The recording ends early. The client went on without it. */
  | "recording"
  /** The platform lacks something that the client needs. */
  | "unavailable"
  /** This package does not have that part of js-waku, or this entry of it does not. */
  | "unsupported";

/** All that this package throws, or rejects with. */
export class WakuError extends Error {
  override readonly name = "WakuError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** Whether `error` is one of this package's, with this code. */
export function hasCode(error: unknown, code: ErrorCode): error is WakuError {
  return error instanceof WakuError && error.code === code;
}
