import { readdirSync, readFileSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";
import manifest from "./package.json" with { type: "json" };

/** The server embeds app.js alone, so the bundled packages' licences travel inside it. */
function licences(): Plugin {
  const notices = Object.entries(manifest.dependencies).map(([name, version]) => {
    const file = readdirSync(`node_modules/${name}`).find((entry) => /^licen[cs]e/i.test(entry));
    if (!file) throw new Error(`${name} has no licence file`);
    return `/*! ${name} ${version}\n\n${readFileSync(`node_modules/${name}/${file}`, "utf8").trim()}\n*/\n`;
  });
  return {
    name: "licences",
    enforce: "post",
    generateBundle(_, bundle) {
      for (const file of Object.values(bundle)) if (file.type === "chunk") file.code += `\n${notices.join("")}`;
    },
  };
}

export default defineConfig({
  base: "./",
  plugins: [licences()],
  build: {
    assetsInlineLimit: 0,
    modulePreload: false,
    cssTarget: ["chrome123", "firefox120", "safari17.5"],
    rolldownOptions: { output: { entryFileNames: "app.js", assetFileNames: "app[extname]" } },
  },
  server: { proxy: { "/api": process.env.FENCEPOST_URL ?? "http://127.0.0.1:7420" } },
});
