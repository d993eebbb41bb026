import type { Line } from "./model";

export type Layout = "unified" | "split";

/** One line across the whole width, or a line for each side. An unchanged line is on both. */
export type Row = { whole: Line } | { left?: Line; right?: Line };

export const linesIn = (row: Row): Line[] =>
  "whole" in row ? [row.whole] : [...new Set([row.left, row.right])].filter((line) => line !== undefined);

const isChange = (line?: Line) => line?.kind === "removed" || line?.kind === "added";

/** Sets each removed line beside the added line that most likely took its place. */
export function sideBySide(lines: Line[]): Row[] {
  const rows: Row[] = [];
  for (let at = 0; at < lines.length;) {
    const first = lines[at] as Line;
    if (!isChange(first)) {
      rows.push(first.kind === "context" ? { left: first, right: first } : { whole: first });
      at++;
      continue;
    }
    const start = at;
    while (isChange(lines[at])) at++;
    const removed = lines.slice(start, at).filter(({ kind }) => kind === "removed");
    const added = lines.slice(start, at).filter(({ kind }) => kind === "added");
    for (let index = 0; index < Math.max(removed.length, added.length); index++)
      rows.push({ left: removed[index], right: added[index] });
  }
  return rows;
}

/** Each changed line's counterpart on the other side. */
export function counterparts(rows: Row[]): Map<Line, Line> {
  const pairs = new Map<Line, Line>();
  for (const row of rows) {
    const [left, right] = linesIn(row);
    if (left && right) pairs.set(left, right).set(right, left);
  }
  return pairs;
}

const ROWS_IN_BLOCK = 100;
const CHARACTERS_IN_BLOCK = 20_000;

/** Cuts rows into blocks, each of which is quick to colour and to lay out. */
export function inBlocks(rows: Row[]): Row[][] {
  const blocks: Row[][] = [];
  let characters = Infinity;
  for (const row of rows) {
    if (characters > CHARACTERS_IN_BLOCK || blocks.at(-1)?.length === ROWS_IN_BLOCK) {
      blocks.push([]);
      characters = 0;
    }
    blocks.at(-1)?.push(row);
    for (const { text } of linesIn(row)) characters += text.length;
  }
  return blocks;
}
