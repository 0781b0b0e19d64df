// How the stand-in says that a part of js-waku is not here.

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
export function refusingModule(name: string, advice: string): Record<string, never> {
  const get = (_: object, key: string | symbol) => {
    if (typeof key === "symbol" || key === "then") return undefined;
    throw unsupported(`${name}.${key}`, advice);
  };
  return new Proxy({}, { get });
}

export const NO_LIBP2P = "there is no js-libp2p inside";
