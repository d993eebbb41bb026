import type { Mark } from "./marks";
import type { DiffFile, Line } from "./model";

/** A place in a diff. Without a line, it is the file's name. */
export interface Place {
  file: DiffFile;
  line?: Line;
  column?: number;
}

export const MOST_MATCHES = 10_000;

export const patternOf = (text: string) =>
  text ? new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu") : undefined;

/** Every match in names and lines, whether or not they are folded or in view. */
export function findAll(files: DiffFile[], pattern: RegExp): Place[] {
  const found: Place[] = [];
  for (const file of files) {
    for (const line of [undefined, ...file.lines]) {
      for (const { index } of (line?.text ?? file.path).matchAll(pattern)) {
        if (found.push({ file, line, column: index }) === MOST_MATCHES) return found;
      }
    }
  }
  return found;
}

/** Marks the matches in a text. `current` is the column of the one that the reader has gone to. */
export function matchMarks(text: string, pattern?: RegExp, current?: number): Mark[] {
  return [...(pattern ? text.matchAll(pattern) : [])].map(({ index, 0: match }) => ({
    from: index,
    to: index + match.length,
    name: index === current ? "match current" : "match",
  }));
}
