import js from "@eslint/js";
import globals from "globals";

const markup = "Names from a profile must stay text: build elements with `el`.";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["tests/**", "benches/**"], languageOptions: { globals: globals.node } },
  {
    files: ["crates/analysis/viewer/**"],
    rules: {
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: markup })),
      ],
    },
  },
];
