// An application of Railgun's client. The test bundles it with `@waku/sdk` aliased to ours.

import { RailgunEngine } from "@railgun-community/engine";
import { WakuBroadcasterClient } from "@railgun-community/waku-broadcaster-client-web";

Object.assign(globalThis, { RailgunEngine, WakuBroadcasterClient });
