// For all JavaScript and TypeScript in the repository. The tools are installed in clients/js.
import { createRequire } from "node:module";

const require = createRequire(new URL("clients/js/", import.meta.url));
const js = require("@eslint/js");
const hooks = require("eslint-plugin-react-hooks");
const globals = require("globals");
const typescript = require("typescript-eslint");

const DASHBOARD = "service/fanmill/web/dashboard/static";
const BUILT_SCRIPT = "service/fanmill/web/fanmill.js";
const PAGES = "tests/js/pages/**";

export default [
  { ignores: [".venv*/", "**/dist/", "**/.next/", `${DASHBOARD}/vendor/`, BUILT_SCRIPT] },
  { files: ["**/*.{js,jsx,mjs,ts,tsx}"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"] } },
  {
    files: ["clients/js/src/**"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/no-floating-promises": "error",
      "@typescript-eslint/no-misused-promises": "error",
    },
  },
  {
    files: ["clients/js/src/react.ts", "**/*.jsx"],
    plugins: { "react-hooks": hooks },
    rules: { "react-hooks/rules-of-hooks": "error", "react-hooks/exhaustive-deps": "error" },
  },
  {
    files: [`${DASHBOARD}/**`],
    languageOptions: {
      globals: { ...globals.browser, htmx: "readonly", Idiomorph: "readonly", uPlot: "readonly" },
    },
    rules: { "@typescript-eslint/no-unused-expressions": "off" },
  },
  { files: [PAGES, "examples/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["*.mjs", "tests/js/**", "tests/web/sign_on/**", "examples/**"],
    ignores: [PAGES],
    languageOptions: { globals: globals.node },
  },
];
