// Builds the two WebAssembly modules into js/wasm, and then the package into dist.

import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";

import { targetDirectory, toolchain } from "./toolchain.js";

const TARGET = "wasm32-unknown-unknown";
/** The name of each module, and its cargo feature. */
const MODULES = { lean: "bindings", full: "bindings-full" };

// These unstable options take a seventh off the size. A panic is then a bare trap, whose message
// and place show when a recording of the run is replayed.
const BUILD_STD = ["-Zbuild-std=std,panic_abort", "-Zbuild-std-features=optimize_for_size"];
const RUSTFLAGS = "-Zunstable-options -Cpanic=immediate-abort -Zlocation-detail=none";
/** One `memory.copy` is shorter than the loads and stores that LLVM would put in its place. */
const CODEGEN = ["memcpy", "memmove", "memset"].map((call) => `-Cllvm-args=-max-store-${call}=1`);
/** Large functions compress badly, and the copies of a generic one compress best side by side. */
const WASM_OPT = ["-Oz", "--one-caller-inline-max-function-size=20", "--reorder-functions-by-name", "--strip-debug"];

process.chdir(resolve(import.meta.dirname, ".."));
const env = toolchain();

/**
 * @param {string} program
 * @param {string[]} args
 * @param {NodeJS.ProcessEnv} [variables]
 */
function run(program, args, variables = {}) {
  execFileSync(program, args, { stdio: "inherit", env: { ...env, ...variables } });
}

/**
 * Runs a program of one of the package's development dependencies.
 * @param {string} path
 * @param {string[]} args
 */
function runInstalled(path, args) {
  run(process.execPath, [resolve("node_modules", path), ...args]);
}

/** @param {string[]} args */
function runTool(args) {
  const where = ["--manifest-path=tools/Cargo.toml", `--target-dir=${join(targetDirectory, "tools")}`];
  run("cargo", ["run", "--quiet", "--locked", ...where, "--", ...args]);
}

/**
 * @param {string} name
 * @param {string} feature
 */
function buildModule(name, feature) {
  const what = ["--locked", "--lib", "--crate-type=cdylib", `--features=${feature}`, "--profile=web"];
  const where = [`--target=${TARGET}`, `--target-dir=${targetDirectory}`];
  run("cargo", ["rustc", ...what, ...where, ...BUILD_STD, "--", ...CODEGEN], { RUSTC_BOOTSTRAP: "1", RUSTFLAGS });
  runTool(["bindgen", join(targetDirectory, TARGET, "web/waku_web.wasm"), "js/wasm", name]);

  const optimised = join(targetDirectory, `${name}.wasm`);
  runInstalled("binaryen/bin/wasm-opt", [`js/wasm/${name}_bg.wasm`, ...WASM_OPT, `--output=${optimised}`]);
  runTool(["gzip", optimised, `${optimised}.gz`]);
  for (const ending of ["wasm", "wasm.d.ts"]) rmSync(`js/wasm/${name}_bg.${ending}`);

  const gzipped = readFileSync(`${optimised}.gz`);
  writeFileSync(`js/wasm/${name}-module.js`, `export default "${gzipped.toString("base64")}";\n`);
  writeFileSync(`js/wasm/${name}-module.d.ts`, "declare const base64: string;\nexport default base64;\n");
  console.log(`${name}: ${String(Math.round(gzipped.length / 1000))} kB of gzipped WebAssembly`);
}

for (const directory of ["js/wasm", "dist"]) rmSync(directory, { recursive: true, force: true });
mkdirSync("js/wasm");
for (const [name, feature] of Object.entries(MODULES)) buildModule(name, feature);
runInstalled("typescript/bin/tsc", []);
cpSync("js/wasm", "dist/wasm", { recursive: true });
