// A headless Chromium that can reach nothing but loopback.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { type Browser, chromium } from "playwright-core";

export const OFFLINE_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"];

/** The browser that `CHROMIUM` names, or else one on the PATH. */
export function chromiumPath(): string {
  const directories = (process.env.PATH ?? "").split(delimiter);
  const onPath = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) => directories.map((it) => join(it, name)));
  const path = process.env.CHROMIUM ?? onPath.find((it) => existsSync(it));
  if (path === undefined) throw new Error("Chromium is not on the PATH: install it, or set CHROMIUM");
  return path;
}

export function launch(): Promise<Browser> {
  return chromium.launch({ executablePath: chromiumPath(), args: OFFLINE_FLAGS });
}
