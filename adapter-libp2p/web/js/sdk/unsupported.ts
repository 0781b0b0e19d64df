// The parts of js-waku that are not here. Each can be imported, and says so when it is used.

import { WakuError } from "../error.js";

export function unsupported(what: string, advice: string): WakuError {
  return new WakuError("unsupported", `waku-web does not support ${what}: ${advice}`);
}

/** A function that only throws. */
export function refusing(what: string, advice: string): (...args: unknown[]) => never {
  return () => {
    throw unsupported(what, advice);
  };
}

/** An object whose every member throws. Tools may still ask it for symbols, or whether it is a promise. */
function refusingModule(name: string, advice: string): Record<string, never> {
  const get = (_: object, key: string | symbol) => {
    if (typeof key === "symbol" || key === "then") return undefined;
    throw unsupported(`${name}.${key}`, advice);
  };
  return new Proxy({}, { get });
}

export const NO_LIBP2P = "there is no js-libp2p inside";

export const ReliableChannel = refusingModule(
  "ReliableChannel",
  "js-waku's own runs on this node, so install that with `npm install js-waku@npm:@waku/sdk` and import it " +
    'from "js-waku", or use the channels of "waku-web/full"',
);
export const utils = refusingModule("utils", 'import it from "@waku/utils"');
export const waku = refusingModule("waku", 'import it from "@waku/core"');
export const defaultLibp2p = refusing("defaultLibp2p", NO_LIBP2P);
export const createLibp2pAndUpdateOptions = refusing("createLibp2pAndUpdateOptions", NO_LIBP2P);
