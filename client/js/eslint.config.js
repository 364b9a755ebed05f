import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error", "no-var": "error", "no-cond-assign": ["error", "always"] } },
  // The package may use only what browsers and Node both have.
  { files: ["src/**"], languageOptions: { globals: globals["shared-node-browser"] } },
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
];
