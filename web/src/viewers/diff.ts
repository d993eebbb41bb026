import { linesOf, pushLine, type Row } from "./rows";

export const looksLikeDiff = (text: string) => /^(diff --git |--- .*\n\+\+\+ .*\n@@ )/m.test(text.slice(0, 4096));

/**
 * Gives every line of a unified diff a row: an approver must see all of it. Hunks are followed by their counts, as
 * `git apply` does, so a removed line that starts with `--` is not taken for a header.
 */
export function parseDiff(diff: string) {
  const rows: Row[] = [];
  const totals = { added: 0, removed: 0 };
  let [before, after, beforeLeft, afterLeft] = [0, 0, 0, 0];

  for (const text of linesOf(diff)) {
    const sign = text.charAt(0);
    const hunk = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(text);
    let kind = text.startsWith("diff ") ? "file" : "meta";
    let numbers: Row["numbers"] = [undefined, undefined];
    if (hunk) {
      kind = "hunk";
      [before, beforeLeft, after, afterLeft] = [
        Number(hunk[1]),
        Number(hunk[2] ?? 1),
        Number(hunk[3]),
        Number(hunk[4] ?? 1),
      ];
    } else if (sign === "+" && afterLeft > 0) {
      [kind, numbers] = ["added", [undefined, after++]];
      afterLeft--;
      totals.added++;
    } else if (sign === "-" && beforeLeft > 0) {
      [kind, numbers] = ["removed", [before++, undefined]];
      beforeLeft--;
      totals.removed++;
    } else if ((sign === " " || sign === "") && beforeLeft > 0 && afterLeft > 0) {
      [kind, numbers] = ["context", [before++, after++]];
      beforeLeft--;
      afterLeft--;
    }
    pushLine(rows, { text, kind, numbers });
  }
  return { rows, ...totals };
}
