// The entry `waku-web/sdk`, which stands in for `@waku/sdk`. docs/browser.md lists the differences.

export * from "./sdk/absent.js";
export * from "./sdk/constants.js";
export { createDecoder, createEncoder, DecodedMessage, Decoder, Encoder } from "./sdk/codec.js";
export { Filter } from "./sdk/filter.js";
export type * from "./sdk/interfaces.js";
export { LightPush } from "./sdk/lightpush.js";
export { createLightNode, waitForRemotePeer, WakuNode } from "./sdk/node.js";
export type { WakuNode as IWaku, WakuNode as LightNode } from "./sdk/node.js";
export type { CreateNodeOptions } from "./sdk/options.js";
export { Store } from "./sdk/store.js";

export function utf8ToBytes(text: string): Uint8Array {
  return new TextEncoder().encode(text);
}

export function bytesToUtf8(bytes: Uint8Array): string {
  return new TextDecoder().decode(bytes);
}
