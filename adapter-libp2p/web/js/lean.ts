// The build without channels, ciphers and recording, which two entries share.

import { loader } from "./engine.js";
import base64 from "./wasm/lean-module.js";
import initialise from "./wasm/lean.js";

export * as wasm from "./wasm/lean.js";

export const load = loader(initialise, base64);
