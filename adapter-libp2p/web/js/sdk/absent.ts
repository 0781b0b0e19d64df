// The exports of `@waku/sdk` that are not here. Each can be imported, and says so when it is used.

import { NO_LIBP2P, refusing, refusingModule } from "./unsupported.js";

const USE_THEIR_CHANNEL =
  "js-waku's own runs on this node, so install that with `npm install js-waku@npm:@waku/sdk` and import it " +
  'from "js-waku", or use the channels of "waku-web/full"';
const USE_THEIR_CONSTANTS = 'no result here has one of these, but "@waku/interfaces" exports them';

export const ReliableChannel = refusingModule("ReliableChannel", USE_THEIR_CHANNEL);
export const ReliableChannelEvent = refusingModule("ReliableChannelEvent", USE_THEIR_CHANNEL);
export const FilterError = refusingModule("FilterError", USE_THEIR_CONSTANTS);
export const LightPushStatusCode = refusingModule("LightPushStatusCode", USE_THEIR_CONSTANTS);
export const StatusDescriptions = refusingModule("StatusDescriptions", USE_THEIR_CONSTANTS);
export const utils = refusingModule("utils", 'import it from "@waku/utils"');
export const waku = refusingModule("waku", 'import it from "@waku/core"');
export const defaultLibp2p = refusing("defaultLibp2p", NO_LIBP2P);
export const createLibp2pAndUpdateOptions = refusing("createLibp2pAndUpdateOptions", NO_LIBP2P);
