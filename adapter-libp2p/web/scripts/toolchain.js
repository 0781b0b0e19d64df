// Finds a Rust toolchain that can build the package, which needs the sources of the standard library.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";

/** conda-forge has a wasm32 standard library for no earlier version that can build the workspace. */
const CONDA_PACKAGES = ["rust=1.96.0", "rust-src=1.96.0", "rust-std-wasm32-unknown-unknown=1.96.0"];

/** Where all that cargo builds for the package goes. */
export const targetDirectory = resolve(process.env.CARGO_TARGET_DIR ?? resolve(import.meta.dirname, "../../../target"), "web");

/**
 * Returns the environment in which to run cargo. If the installed toolchain will not do and there
 * is micromamba, this installs another under the target directory.
 * @returns {NodeJS.ProcessEnv}
 */
export function toolchain() {
  const sysroot = spawnSync("rustc", ["--print", "sysroot"], { encoding: "utf8" });
  if (sysroot.status === 0 && hasSources(sysroot.stdout.trim())) return process.env;

  const prefix = join(targetDirectory, "toolchain");
  if (!hasSources(prefix)) {
    if (spawnSync("micromamba", ["--version"]).status !== 0) {
      console.error("This build needs Rust with its sources: run `rustup component add rust-src`.");
      process.exit(1);
    }
    console.log(`Installing Rust for wasm32 in ${prefix}`);
    const create = ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"];
    execFileSync("micromamba", [...create, ...CONDA_PACKAGES], { stdio: "inherit" });
  }
  return { ...process.env, PATH: join(prefix, "bin") + delimiter + (process.env.PATH ?? "") };
}

/**
 * @param {string} sysroot
 * @returns {boolean}
 */
function hasSources(sysroot) {
  return existsSync(join(sysroot, "lib/rustlib/src/rust/library/std"));
}
