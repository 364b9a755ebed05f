import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig(
  // client/js is a package with checks of its own.
  globalIgnores(["client/js/", ".tools/", "bin/", "dist/"]),
  js.configs.recommended,
  {
    languageOptions: { globals: globals["shared-node-browser"] },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": ["error", { destructuring: "all" }] },
  },
  { files: ["examples/**", "test/**"], languageOptions: { globals: { ...globals.browser, ...globals.node } } },
  {
    files: ["console/web/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Text must stay text: use h() from dom.js." })),
      ],
    },
  },
);
