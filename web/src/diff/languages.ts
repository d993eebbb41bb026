import bash from "highlight.js/lib/languages/bash";
import c from "highlight.js/lib/languages/c";
import cpp from "highlight.js/lib/languages/cpp";
import csharp from "highlight.js/lib/languages/csharp";
import css from "highlight.js/lib/languages/css";
import dockerfile from "highlight.js/lib/languages/dockerfile";
import go from "highlight.js/lib/languages/go";
import ini from "highlight.js/lib/languages/ini";
import java from "highlight.js/lib/languages/java";
import javascript from "highlight.js/lib/languages/javascript";
import json from "highlight.js/lib/languages/json";
import kotlin from "highlight.js/lib/languages/kotlin";
import makefile from "highlight.js/lib/languages/makefile";
import markdown from "highlight.js/lib/languages/markdown";
import php from "highlight.js/lib/languages/php";
import python from "highlight.js/lib/languages/python";
import ruby from "highlight.js/lib/languages/ruby";
import rust from "highlight.js/lib/languages/rust";
import sql from "highlight.js/lib/languages/sql";
import swift from "highlight.js/lib/languages/swift";
import typescript from "highlight.js/lib/languages/typescript";
import xml from "highlight.js/lib/languages/xml";
import yaml from "highlight.js/lib/languages/yaml";
import { createLowlight } from "lowlight";

export const highlighter = createLowlight({
  bash,
  c,
  cpp,
  csharp,
  css,
  dockerfile,
  go,
  ini,
  java,
  javascript,
  json,
  kotlin,
  makefile,
  markdown,
  php,
  python,
  ruby,
  rust,
  sql,
  swift,
  typescript,
  xml,
  yaml,
});

/** Each language's file endings, or whole names for files without one. */
const ENDINGS = {
  bash: "sh bash zsh",
  c: "c h",
  cpp: "cc cpp cxx hpp",
  csharp: "cs",
  css: "css",
  dockerfile: "dockerfile",
  go: "go",
  ini: "toml ini cfg",
  java: "java",
  javascript: "js jsx mjs cjs",
  json: "json",
  kotlin: "kt kts",
  makefile: "makefile mk",
  markdown: "md",
  php: "php",
  python: "py pyi",
  ruby: "rb gemfile",
  rust: "rs",
  sql: "sql",
  swift: "swift",
  typescript: "ts tsx mts cts",
  xml: "html xml svg vue",
  yaml: "yml yaml",
};

export function languageOf(path: string): string | undefined {
  const ending = path.toLowerCase().split(/[./]/).at(-1) ?? "";
  return Object.entries(ENDINGS).find(([, endings]) => endings.split(" ").includes(ending))?.[0];
}
