// Loads a build of the Rust client.
//
// The module is held in a script, gzipped and in base64. Bundlers disagree on how to find a .wasm
// file, but all of them can import a script, and a server's compression takes the base64 back out.

import { WakuError } from "./error.js";

/** What the Rust client calls back. `src/bindings/hooks.rs` reads it. */
export interface Hooks {
  records: [Uint8Array, Uint8Array][];
  save: ((changes: [Uint8Array, Uint8Array | undefined][]) => Promise<void>) | undefined;
  resolve: ((name: string) => Promise<string[]>) | undefined;
  record: ((bytes: Uint8Array) => unknown) | undefined;
}

type Initialise = (options: { module_or_path: ArrayBuffer }) => Promise<unknown>;

/** Returns a function that loads the module at its first call. */
export function loader(initialise: Initialise, base64: string): () => Promise<void> {
  let loading: Promise<void> | undefined;
  return () => (loading ??= load(initialise, base64));
}

async function load(initialise: Initialise, base64: string): Promise<void> {
  try {
    const gzipped = new Blob([fromBase64(base64)]).stream();
    const bytes = await new Response(gzipped.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
    await initialise({ module_or_path: bytes });
  } catch (cause) {
    const advice = "a Content Security Policy must allow 'wasm-unsafe-eval'";
    throw new WakuError("unavailable", `the client's WebAssembly did not load (${advice}): ${String(cause)}`, {
      cause,
    });
  }
}

function fromBase64(base64: string): Uint8Array<ArrayBuffer> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}
