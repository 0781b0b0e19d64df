import { defineConfig, globalIgnores } from "eslint/config";
import typescript from "typescript-eslint";

// The runner waits for each test itself.
const allowForKnownSafeCalls = [{ from: "package", package: "node:test", name: "test" }];

export default defineConfig(globalIgnores(["dist", "js/wasm", "test/railgun"]), typescript.configs.strictTypeChecked, {
  languageOptions: { parserOptions: { project: ["tsconfig.json", "tsconfig.check.json"] } },
  rules: { "@typescript-eslint/no-floating-promises": ["error", { allowForKnownSafeCalls }] },
});
