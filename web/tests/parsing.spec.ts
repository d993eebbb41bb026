import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "@playwright/test";
import { between } from "../src/diff/between";
import type { DiffFile } from "../src/diff/model";
import { parseDiff } from "../src/diff/parse";
import { gitDiff } from "./support/diffs";

/** Lines and names that a careless parser would take for something else. */
const LINES = [
  "",
  " ",
  "-- a/x",
  "++ b/x",
  "@@ -1 +1 @@",
  "diff --git a/x b/x",
  "GIT binary patch",
  "\\ No newline",
  "lfs-object: A",
  "}",
];
const NAMES = ["plain", "with space", "a/b/c", "x b/y", "größe", 'quo"te', "back\\slash", "dev/null"];

function randomOf(seed: number) {
  let state = seed;
  return (below: number) => (state = (state * 48_271) % 2_147_483_647) % below;
}

type Texts = Record<string, string[]>;

/** Checks that the shown lines lead from one state to the other, each under its right number. */
function expectToLead(files: DiffFile[], before: Texts, after: Texts) {
  for (const [name, lines] of Object.entries(after)) {
    const shown = files.find(({ path }) => path === name)?.lines.filter(({ kind }) => kind !== "hunk") ?? [];
    const removed = new Set(shown.filter(({ kind }) => kind === "removed").map(({ old }) => old));
    const result = (before[name] ?? []).filter((_, index) => !removed.has(index + 1));
    for (const line of shown) if (line.kind === "added") result.splice((line.new ?? 0) - 1, 0, line.text);
    const misplaced = shown.filter(({ old, text }) => old !== undefined && before[name]?.[old - 1] !== text);
    expect(misplaced, name).toEqual([]);
    expect(result, name).toEqual(lines);
  }
}

test("git's diffs of random edits are read line for line, and so is what differs between two of them", async () => {
  const folder = mkdtempSync(join(tmpdir(), "fencepost-web-"));
  const asFiles = (texts: Texts) =>
    Object.fromEntries(Object.entries(texts).map(([name, lines]) => [name, lines.map((line) => `${line}\n`).join("")]));
  for (let seed = 1; seed <= 15; seed++) {
    const random = randomOf(seed * 7919);
    const line = () => (random(3) ? `line ${random(1000)}` : (LINES[random(LINES.length)] ?? ""));
    const some = (most: number) => Array.from({ length: random(most) }, line);
    const edit = (texts: Texts): Texts =>
      Object.fromEntries(
        Object.entries(texts).map(([name, lines]) => [
          name,
          [...lines.flatMap((kept) => (random(12) ? [kept] : some(3))), ...some(2)],
        ]),
      );
    const base = Object.fromEntries(NAMES.map((name) => [name, some(60)]));
    const first = edit(base);
    const second = edit(seed % 2 ? first : base);
    const earlier = parseDiff(await gitDiff(folder, asFiles(base), asFiles(first)));
    const later = parseDiff(await gitDiff(folder, asFiles(base), asFiles(second)));

    expect(NAMES, `seed ${seed}`).toEqual(expect.arrayContaining(earlier.files.map(({ path }) => path)));
    expectToLead(earlier.files, base, first);
    expectToLead(between(earlier, later), first, second);
  }
  rmSync(folder, { recursive: true });
});
